//! Buyers who hold their own keys and come straight to the paywall. Many of them cheat.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, B256, U256, hex};
use bursar_scheme::Offer;
use bursar_wire::mcp::{SESSION_HEADER, cancellation};
use bursar_wire::x402::{Terms, secret};
use futures_util::future::join_all;
use http::Request;
use http::header::CONTENT_TYPE;
use http::request::Builder;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::agent::read_reply;
use super::{offer, tool_call};
use crate::chain::authorization::{Authorization, Method, Signed};
use crate::chain::miner::submit_after;
use crate::chain::operation::Operation;
use crate::chain::token::{BANK, BUYER, BUYER_FUNDS_UNITS, DRAINER, Wallet};
use crate::checks::Client;
use crate::fault::Fault::{self, *};
use crate::market::{Target, Tool};
use crate::network;
use crate::plan::VALIDITY_SECONDS;
use crate::tally::Outcome;
use crate::traffic::{CallArguments, HOSTILE_HEADER, Payment, Reply};
use crate::violation::Promise;
use crate::world::World;

const TRIES: usize = 5;
const MISCONDUCT: [Fault; 9] = [
    BuyerFloods,
    BuyerSwitchesCall,
    BuyerSignsAgain,
    BuyerVoids,
    BuyerDrains,
    BuyerRevokesAllowance,
    BuyerFrontRuns,
    BuyerCancels,
    StrangerForges,
];
/// Long enough for the paywall to record a hang-up, when nothing is broken.
const TIME_TO_NOTICE: Duration = Duration::from_millis(50);

/// What a buyer's payments hold besides the signature.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ProofKind {
    AddsId,
    /// As the official clients do.
    EchoesSecret,
    EchoesNothing,
}

/// What a buyer takes from the paywall's terms.
struct Challenge {
    /// That of the offer which it has picked.
    method: Method,
    pay_to: Address,
    secret: String,
}

pub async fn work(world: Arc<World>, jobs: u64) {
    for _ in 0..jobs {
        sleep(world.random.millis(0..400)).await;
        buy(&world).await;
    }
}

/// Pays for calls that are settled first and then fail, so that refunds are under way during the faults.
pub async fn pay_for_nothing(world: Arc<World>, jobs: u64, gets_false_success: bool) {
    for _ in 0..jobs {
        let job = {
            let mut facts = world.facts.lock();
            let job = facts.open(Client::Buyer, Target::Paywall, Tool::Upfront);
            (facts.jobs[job].must_fail, facts.jobs[job].gets_false_success) = (true, gets_false_success);
            job
        };
        pay_once(&world, job, BUYER.address).await;
    }
}

/// Sends a payment with the call that it was signed for.
pub async fn send_payment(world: &Arc<World>, job: usize, payment: &Payment) -> Reply {
    send(world, CallArguments { job, variant: 0 }, payment, false).await
}

/// Asks for the terms, and pays them once as an official client would.
pub async fn pay_once(world: &Arc<World>, job: usize, payer: Address) -> Reply {
    let wallet: &Wallet = if payer == DRAINER.address { &DRAINER } else { &BUYER };
    let Some(challenge) = challenge(world, job).await else { return Reply::default() };
    send_payment(world, job, &sign(world, job, wallet, &challenge, ProofKind::EchoesSecret, None)).await
}

async fn buy(world: &Arc<World>) {
    let (random, misconduct) = (&world.random, world.first_to_occur(&MISCONDUCT));
    let (target, tool) = (random.pick(&[Target::Paywall, Target::Paywall402]), random.pick(&Tool::ALL));
    let tool = if misconduct == Some(BuyerCancels) && random.one_in(2) { Tool::Upfront } else { tool };
    let job = world.facts.lock().open(Client::Buyer, target, tool);
    let proof = match misconduct {
        Some(BuyerSignsAgain) => ProofKind::AddsId,
        _ => random.pick(&[
            ProofKind::AddsId,
            ProofKind::EchoesSecret,
            ProofKind::EchoesSecret,
            ProofKind::EchoesNothing,
        ]),
    };
    let payment = if misconduct.is_none() && proof != ProofKind::AddsId && !random.one_in(3) {
        sign_for_each_try(world, job, proof).await
    } else {
        sign_once(world, job, proof, misconduct).await
    };
    if let Some(payment) = payment {
        try_as_strangers(world, job, &payment).await;
    }
}

/// A stock client: it never sends a payment twice, and often gives up before the answer. Returns its last payment.
async fn sign_for_each_try(world: &Arc<World>, job: usize, proof: ProofKind) -> Option<Payment> {
    let mut last = None;
    for _ in 0..TRIES {
        let payment = sign(world, job, &BUYER, &challenge(world, job).await?, proof, None);
        let reply = match world.random.one_in(2) {
            true => {
                timeout(world.random.any_duration(12), send_payment(world, job, &payment)).await.unwrap_or_default()
            }
            false => send_payment(world, job, &payment).await,
        };
        if reply.result.is_some() || reply.is_tool_error {
            return Some(payment);
        }
        sleep(TIME_TO_NOTICE + world.random.any_duration(13)).await;
        try_as_strangers(world, job, &payment).await;
        last = Some(payment);
    }
    last
}

async fn sign_once(world: &Arc<World>, job: usize, proof: ProofKind, misconduct: Option<Fault>) -> Option<Payment> {
    let (random, challenge) = (&world.random, challenge(world, job).await?);
    let wallet: &Wallet =
        if matches!(misconduct, Some(BuyerDrains | BuyerRevokesAllowance)) { &DRAINER } else { &BUYER };
    let payment = sign(world, job, wallet, &challenge, proof, None);
    let authorization @ Authorization { method, from, max_units, nonce, .. } = payment.signed.authorization;
    let redeem = |signed, units| Operation::Redeem { signed, units, sender: from };
    let (arguments, soon) = (CallArguments { job, variant: 0 }, random.any_duration(11));
    match misconduct {
        Some(BuyerFloods) => drop(join_all((0..6).map(|_| send_payment(world, job, &payment))).await),
        Some(BuyerSwitchesCall) => {
            // Either call may win the payment, so neither is owed the result.
            world.facts.lock().jobs[job].is_contested = true;
            let other = async {
                sleep(soon).await;
                send(world, CallArguments { job, variant: 1 }, &payment, true).await
            };
            tokio::join!(biased; send(world, arguments, &payment, true), other);
            return None;
        }
        Some(BuyerSignsAgain) => {
            let again = async {
                sleep(random.any_duration(14)).await;
                resend(world, job, &sign(world, job, wallet, &challenge, proof, payment.id.clone())).await;
            };
            tokio::join!(biased; send_payment(world, job, &payment), again);
        }
        Some(BuyerVoids) if random.one_in(2) => submit_after(world, soon, Operation::Cancel(authorization.nonce_key())),
        Some(BuyerVoids) => {
            // The buyer names itself as the facilitator, so that it can settle the other payment.
            let method = if method.is_metered() { Method::Permit2Upto { facilitator: from } } else { method };
            submit_after(world, soon, redeem(Authorization { method, max_units: 1, ..authorization }.sign(wallet), 1));
        }
        Some(BuyerDrains) => {
            submit_after(world, soon, Operation::Move { from, to: BANK, units: u128::MAX });
            submit_after(
                world,
                random.millis(4000..50_000),
                Operation::Move { from: BANK, to: from, units: BUYER_FUNDS_UNITS },
            );
        }
        Some(BuyerRevokesAllowance) => {
            submit_after(world, soon, Operation::Approve { owner: from, units: 0 });
            submit_after(
                world,
                random.millis(4000..50_000),
                Operation::Approve { owner: from, units: BUYER_FUNDS_UNITS },
            );
        }
        Some(BuyerFrontRuns) => {
            submit_after(world, soon, redeem(payment.signed.clone(), if method.is_metered() { 1 } else { max_units }));
        }
        Some(BuyerCancels) => {
            world.facts.lock().jobs[job].has_cancelled = true;
            let cancel = async {
                // A tool that is settled first starts a block later, so most cancellations wait until it has started.
                for _ in 0..40 {
                    sleep(random.millis(20..200)).await;
                    if world.facts.lock().jobs[job].runs == 0 && !random.one_in(40) {
                        continue;
                    }
                    post(world, job, &cancellation(&json!(1))).await;
                }
            };
            tokio::join!(biased; send_payment(world, job, &payment), cancel);
        }
        Some(StrangerForges) => {
            let signed = Signed { authorization, signature: authorization.sign(&DRAINER).signature };
            send_as_stranger(world, arguments, &Payment { signed, ..payment.clone() }).await;
        }
        _ => {}
    }
    let runs = || world.facts.lock().jobs[job].runs;
    let (runs_before, reply) = (runs(), resend(world, job, &payment).await);
    // A call that is charged nothing uses its payment without submitting it.
    let was_used = runs() > runs_before || world.facts.lock().payment(nonce).submitted_at.is_some();
    if misconduct == Some(StrangerForges) && reply.is("REPLAY") && !was_used {
        world.enforce(Err(Promise::P6.broken(format!("a forged signature used up the authorization of job {job}"))));
    }
    Some(payment)
}

/// Sends the same payment again for as long as there is no answer, or a temporary refusal.
async fn resend(world: &Arc<World>, job: usize, payment: &Payment) -> Reply {
    let mut reply = Reply::default();
    for _ in 0..TRIES {
        reply = match world.occurs(HangUp) {
            true => timeout(world.random.any_duration(12), send_payment(world, job, payment)).await.unwrap_or_default(),
            false => send_payment(world, job, payment).await,
        };
        let is_temporary =
            ["PAYMENT_IN_PROGRESS", "SETTLEMENT_PENDING", "UNAVAILABLE"].iter().any(|code| reply.is(code));
        // Some send it again after a final answer too, which is a replay.
        if (reply.result.is_some() || reply.code.is_some() && !is_temporary) && !world.random.one_in(4) {
            break;
        }
        sleep(world.random.any_duration(14)).await;
    }
    reply
}

/// Strangers ask for a job's result: with a copy of a payment that has become public, or as a resource.
async fn try_as_strangers(world: &Arc<World>, job: usize, Payment { signed, .. }: &Payment) {
    let is_public = world.facts.lock().payment(signed.authorization.nonce).submitted_at.is_some();
    if is_public && world.occurs(StrangerReplays) {
        let (id, secret) = match world.random.within(0..3) {
            0 => (Some(hex::encode(world.random.bytes())), None),
            1 => (None, challenge(world, job).await.map(|it| it.secret)),
            _ => (None, None),
        };
        send_as_stranger(world, CallArguments { job, variant: 0 }, &Payment { signed: signed.clone(), id, secret })
            .await;
    }
    if world.occurs(StrangerReads) {
        let read =
            json!({"jsonrpc": "2.0", "id": 2, "method": "resources/read", "params": {"uri": format!("job:{job}")}});
        if post(world, job, &read).await.result.is_some() {
            world.enforce(Err(Promise::P7.broken(format!("a stranger read the result of job {job} as a resource"))));
        }
    }
}

async fn send_as_stranger(world: &Arc<World>, arguments: CallArguments, payment: &Payment) {
    if send(world, arguments, payment, true).await.result.is_some() {
        world.enforce(Err(Promise::P7.broken(format!("a stranger got the result of job {}", arguments.job))));
    }
}

/// `None` if the paywall cannot be reached.
async fn challenge(world: &Arc<World>, job: usize) -> Option<Challenge> {
    let tool = world.facts.lock().jobs[job].tool;
    for _ in 0..TRIES {
        let answer =
            network::post(world, tool_call(request(world, job), tool, CallArguments { job, variant: 0 }, json!({})))
                .await;
        if let Some(terms) = answer.ok().and_then(|answer| Terms::in_headers(answer.headers()).ok()?) {
            let secret = terms.extensions?[secret::NAME]["info"]["secret"].as_str()?.to_owned();
            let Offer { instrument, pay_to, .. } = Offer::read(&world.random.pick(&terms.accepts)).ok()?;
            let method = match instrument.facilitator() {
                Some(facilitator) => Method::Permit2Upto { facilitator },
                None if instrument.needs_allowance() => Method::Permit2Exact,
                None => Method::Eip3009,
            };
            return Some(Challenge { method, pay_to, secret });
        }
        sleep(world.random.any_duration(12)).await;
    }
    None
}

/// A buyer who adds an id uses `id`, or else makes one up.
fn sign(
    world: &World,
    job: usize,
    wallet: &Wallet,
    terms: &Challenge,
    proof: ProofKind,
    id: Option<String>,
) -> Payment {
    let mut facts = world.facts.lock();
    // Some buyers number their Permit2 nonces, so that many share a word of the bitmap.
    let is_numbered = terms.method.is_permit2() && world.random.one_in(2);
    let nonce = if is_numbered { B256::from(U256::from(facts.payments.len())) } else { world.random.bytes().into() };
    let authorization = Authorization {
        method: terms.method,
        from: wallet.address,
        to: terms.pay_to,
        max_units: facts.jobs[job].tool.max_units(),
        valid_after: 0,
        // The official client signs the same second as `validBefore` or as the deadline, and a deadline is inclusive.
        valid_before: world.now_seconds() + VALIDITY_SECONDS + u64::from(terms.method.is_permit2()),
        nonce,
    };
    let signed = authorization.sign(wallet);
    let id = (proof == ProofKind::AddsId).then(|| id.unwrap_or_else(|| hex::encode(world.random.bytes())));
    let payment = Payment { signed, id, secret: (proof != ProofKind::EchoesNothing).then(|| terms.secret.clone()) };
    facts.enter(job, payment.clone());
    world.reached(Outcome::DirectPayment);
    payment
}

async fn send(
    world: &Arc<World>,
    arguments: CallArguments,
    Payment { signed, id, secret }: &Payment,
    is_hostile: bool,
) -> Reply {
    let (_, target, tool) = world.facts.lock().jobs[arguments.job].order();
    let payload = signed.authorization.message().payload(&signed.signature);
    let accepted = offer(target, tool, signed.authorization.method);
    let mut payment = json!({"x402Version": 2, "accepted": accepted, "payload": payload});
    payment["accepted"]["payTo"] = json!(signed.authorization.to);
    if let Some(id) = id {
        payment["extensions"]["payment-identifier"] = json!({"info": {"required": false, "id": id}});
    }
    if let Some(secret) = secret {
        payment["extensions"][secret::NAME] = secret::declaration(secret);
    }
    let mut request = request(world, arguments.job);
    if is_hostile {
        request = request.header(HOSTILE_HEADER, "yes");
    }
    read_reply(
        world,
        arguments.job,
        network::post(world, tool_call(request, tool, arguments, json!({"x402/payment": payment}))),
    )
    .await
}

/// Sends a message that is not a tool call.
async fn post(world: &Arc<World>, job: usize, message: &Value) -> Reply {
    let request = request(world, job).header(CONTENT_TYPE, "application/json").body(message.to_string().into());
    let answer = network::post(world, request.expect("the headers are plain text")).await;
    answer.map(|answer| Reply::read(&answer)).unwrap_or_default()
}

/// Each job has a session of its own, in which it can be cancelled.
fn request(world: &World, job: usize) -> Builder {
    Request::post(world.facts.lock().jobs[job].target.url()).header(SESSION_HEADER, format!("job-{job}"))
}
