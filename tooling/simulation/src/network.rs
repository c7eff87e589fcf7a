//! Carries requests and answers, loses some, doubles some, and shows all of them to the checks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::body::{Body, to_bytes};
use bursar_host::{SendError, Transport};
use bytes::Bytes;
use http::{Request, Response};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tower::ServiceExt;

use crate::actors::{lying_facilitator, tools, vendor};
use crate::checks;
use crate::cluster::{Process, Server, crash};
use crate::fault::Fault;
use crate::role::{Role, Step};
use crate::traffic::{Endpoint, ObservedRequest};
use crate::world::World;

pub type Answer = Result<Response<Bytes>, SendError>;
type AnswerSender = oneshot::Sender<Response<Bytes>>;

/// The transport of one process's HTTP client.
pub struct HttpTransport {
    pub world: Arc<World>,
    pub process: Arc<Process>,
}

#[async_trait]
impl Transport for HttpTransport {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        crash::step(&self.world, &self.process, Step::BeforeSend).await;
        let answer = post(&self.world, request);
        crash::step(&self.world, &self.process, Step::AfterSend).await;
        Ok(answer.await?.map(Body::from))
    }
}

/// Sends a request at once. It arrives even if its sender dies, and dropping the future hangs up.
pub fn post(world: &Arc<World>, request: Request<Bytes>) -> impl Future<Output = Answer> + use<> {
    let observed = Arc::new(ObservedRequest::read(request));
    let is_down = matches!(observed.to, Endpoint::Role(role) if world.cluster.server(role, 0).is_none());
    let is_refused = is_down || world.occurs(Fault::Refused);
    let (sender, answer) = oneshot::channel();
    if !is_refused {
        world.trace(observed.request.body(), format_args!("sent to {observed}"));
        world.enforce(checks::on_request(world, &observed));
        dispatch(world, observed, sender);
    }
    // How long it takes to learn that the connection is dead.
    let notice = world.random.any_duration(if is_refused { 3 } else { 15 });
    async move {
        let Ok(answer) = answer.await else {
            sleep(notice).await;
            let failed = if is_refused { SendError::NotSent } else { SendError::MaybeSent };
            return Err(failed("the simulated connection failed".into()));
        };
        Ok(answer)
    }
}

fn dispatch(world: &Arc<World>, observed: Arc<ObservedRequest>, sender: AnswerSender) {
    // Doubling a request to a tool or to a gateway would cause a second run or purchase that no role could prevent.
    let may_double = !matches!(observed.to, Endpoint::Tools | Endpoint::Role(Role::Gateway));
    if may_double && world.occurs(Fault::RequestDoubled) {
        let (duplicate, ignored) = oneshot::channel();
        tokio::spawn(carry(world.clone(), observed.clone(), world.random.any_duration(15), duplicate));
        tokio::spawn(ignored);
    }
    let delay = match world.first_to_occur(&[Fault::RequestLost, Fault::RequestDelayed]) {
        Some(Fault::RequestLost) => return,
        Some(_) => world.random.millis(500..45_000),
        None => world.random.millis(1..6),
    };
    tokio::spawn(carry(world.clone(), observed, delay, sender));
}

async fn carry(world: Arc<World>, observed: Arc<ObservedRequest>, delay: Duration, sender: AnswerSender) {
    sleep(delay).await;
    let answer = match observed.to {
        Endpoint::Tools => tools::serve(&world, &observed).await,
        Endpoint::Vendor => vendor::serve(&world, &observed).await,
        Endpoint::Role(role @ Role::Facilitator) => {
            let Some(false_answer) = lying_facilitator::intercept(&world, &observed) else {
                return deliver(&world, role, observed, sender);
            };
            if false_answer.is_forwarded {
                let (duplicate, ignored) = oneshot::channel();
                deliver(&world, role, observed.clone(), duplicate);
                tokio::spawn(ignored);
            }
            false_answer.answer
        }
        Endpoint::Role(role) => return deliver(&world, role, observed, sender),
    };
    if let Some(answer) = answer {
        send_back(&world, &observed, answer, sender);
    }
}

/// Serves a request in a task of one instance. The task ends if the instance dies or the connection closes.
fn deliver(world: &Arc<World>, role: Role, observed: Arc<ObservedRequest>, mut sender: AnswerSender) {
    let Some(Server { process, router, .. }) = world.cluster.server(role, world.random.number()) else { return };
    let (world, tasks) = (world.clone(), process.tasks.clone());
    let cut = world.occurs(Fault::ConnectionCut).then(|| world.random.any_duration(12));
    tasks.detach(async move {
        crash::step(&world, &process, Step::OnRequest).await;
        let arrival = checks::on_arrival(&world);
        let serve = async {
            let Ok(response) = router.oneshot(observed.copy()).await;
            let (head, body) = response.into_parts();
            Some(Response::from_parts(head, to_bytes(body, usize::MAX).await.ok()?))
        };
        let broken = async {
            match cut {
                Some(after) => sleep(after).await,
                None => {
                    sender.closed().await;
                    sleep(world.random.millis(1..6)).await;
                }
            }
        };
        let answer = tokio::select! {
            biased;
            answer = serve => answer,
            () = broken => None,
        };
        let Some(answer) = answer else { return };
        crash::step(&world, &process, Step::BeforeAnswer).await;
        world.enforce(checks::on_answer(&world, &observed, arrival, &answer));
        send_back(&world, &observed, answer, sender);
        crash::step(&world, &process, Step::AfterAnswer).await;
    });
}

fn send_back(world: &World, observed: &ObservedRequest, answer: Response<Bytes>, sender: AnswerSender) {
    let (status, body) = (answer.status(), answer.body());
    world.trace((status, body), format_args!("answer of {observed}: {status} {}", Excerpt(body)));
    if !world.occurs(Fault::AnswerLost) {
        drop(sender.send(answer));
    }
}

struct Excerpt<'a>(&'a [u8]);

impl std::fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0[..self.0.len().min(400)].escape_ascii().fmt(f)
    }
}
