//! A payee that leaves `payees`: the sales that were made under it can finish, and no others begin.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use bursar_facilitator::Settings;
use bursar_host::{Clock, Host};
use bursar_money::Address;
use bursar_testkit::wallet::{Signed, Transfer};
use jiff::{SignedDuration, Timestamp};

use crate::world::World;

const UNLISTED: &str = "invalid_payment_requirements";

/// A host, and by how many seconds its clock is ahead.
fn host_with_lead() -> (Host, Arc<AtomicI64>) {
    let lead = Arc::<AtomicI64>::default();
    let seconds = lead.clone();
    let clock = Clock::new(move || Timestamp::now() + SignedDuration::from_secs(seconds.load(SeqCst)));
    (Host { clock, ..Host::system() }, lead)
}

fn with_another_payee(world: &World) -> Settings {
    let mut settings = world.settings("");
    settings.payees = Some(vec![Address::repeat_byte(0x77)]);
    settings
}

fn sign(world: &World) -> Signed {
    world.payer.sign(Transfer { valid_before: world.devnet.time() + 7200, ..world.transfer(5) })
}

#[tokio::test]
async fn sales_under_a_payee_that_a_reload_removes_are_finished_and_then_it_is_refused() {
    let (world, (host, lead)) = (World::new().await, host_with_lead());
    let facilitator = world.start_on("", world.store.clone(), host).await;
    let (in_flight, from_old_terms) = (sign(&world), sign(&world));
    assert_eq!(facilitator.verify(&in_flight).await["isValid"], true);

    facilitator.role.reload(with_another_payee(&world));
    assert_eq!(facilitator.verify(&from_old_terms).await["isValid"], true);
    lead.store(300, SeqCst);
    assert_eq!(facilitator.verify(&from_old_terms).await["invalidReason"], UNLISTED);
    world.assert_paid(&in_flight, &facilitator.settle(&in_flight).await).await;

    lead.store(800, SeqCst);
    assert_eq!(facilitator.settle(&from_old_terms).await["errorReason"], UNLISTED);
    world.assert_paid(&in_flight, &facilitator.settle(&in_flight).await).await;
    assert_eq!(world.earned(), 5);
}

#[tokio::test]
async fn after_a_restart_the_journal_says_which_payee_was_served_until_now() {
    let (world, (host, lead)) = (World::new().await, host_with_lead());
    world.start("").await.settle(&sign(&world)).await;

    let restarted = world.start_with(with_another_payee(&world), world.store.clone(), host).await;

    let in_flight = sign(&world);
    world.assert_paid(&in_flight, &restarted.settle(&in_flight).await).await;
    let to_a_stranger = world.payer.sign(Transfer { to: Address::repeat_byte(0x78), ..world.transfer(5) });
    assert_eq!(restarted.settle(&to_a_stranger).await["errorReason"], UNLISTED);
    lead.store(800, SeqCst);
    assert_eq!(restarted.settle(&sign(&world)).await["errorReason"], UNLISTED);
    assert_eq!(world.earned(), 10);
}
