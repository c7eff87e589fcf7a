//! While something that a purchase needs is down, nothing is paid; once it is back, the same call succeeds.

use std::sync::Arc;

use bursar_testkit::database::Server as Postgres;
use tokio::task::block_in_place;

use super::agents::{Agents, Workload, price_units};
use super::fleet::{Fleet, ROLES};
use super::tool::Tool;
use crate::site::{VENDOR, refusal};

#[tokio::test(flavor = "multi_thread")]
async fn with_the_authority_or_the_signer_down_nothing_is_paid_and_service_resumes() {
    let tool = Tool::start().await;
    let mut fleet = Fleet::start(1, None, &tool, &Workload::of(100)).await;
    let (agents, mut earned_units) = (Arc::new(Agents::new(&fleet)), 0);
    for (job, down) in ["authority", "signer"].into_iter().enumerate() {
        fleet.kill(ROLES.iter().position(|role| *role == down).unwrap()).await;
        let refused = agents.call(job).await.unwrap();
        assert_eq!(refusal(&refused), Some("UNAVAILABLE"), "{refused}");
        assert!(refused["content"][0]["text"].as_str().unwrap().contains(down), "{refused}");
        assert_eq!((fleet.site.balance(VENDOR).await, tool.runs().len()), (earned_units, job));

        fleet.revive().await;
        assert!(agents.clone().pursue(job).await.result.is_some());
        earned_units += price_units(job);
        assert_eq!(fleet.site.balance(VENDOR).await, earned_units);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts a PostgreSQL server"]
async fn with_postgres_down_nothing_is_paid_and_service_resumes_with_no_restart() {
    let (tool, postgres) = (Tool::start().await, block_in_place(Postgres::start));
    let fleet = Fleet::start(1, Some(postgres.url()), &tool, &Workload::of(100)).await;
    let agents = Arc::new(Agents::new(&fleet));
    assert!(agents.clone().pursue(0).await.result.is_some());

    block_in_place(|| postgres.crash());
    let refused = agents.call(1).await.unwrap();
    assert_eq!(refusal(&refused), Some("UNAVAILABLE"), "{refused}");
    assert_eq!((fleet.site.balance(VENDOR).await, tool.runs()), (price_units(0), vec![0]));

    block_in_place(|| postgres.recover());
    assert!(agents.clone().pursue(1).await.result.is_some());
    assert_eq!(fleet.site.balance(VENDOR).await, price_units(0) + price_units(1));
}
