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

use crate::cast::{liar, tools, vendor};
use crate::checks;
use crate::cluster::{Process, Role, Server, Step};
use crate::fault::Fault;
use crate::letter::{Letter, Site};
use crate::world::World;

pub type Answer = Result<Response<Bytes>, SendError>;
type Line = oneshot::Sender<Response<Bytes>>;

/// A role's way onto the network.
pub struct Wire(pub Arc<Process>);

#[async_trait]
impl Transport for Wire {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        self.0.step(Step::BeforeSend).await;
        let answer = post(&self.0.world, request);
        self.0.step(Step::AfterSend).await;
        Ok(answer.await?.map(Body::from))
    }
}

/// Sends a request at once. It arrives even if its sender dies, and dropping the future hangs up.
pub fn post(world: &Arc<World>, request: Request<Bytes>) -> impl Future<Output = Answer> + use<> {
    let letter = Arc::new(Letter::read(request));
    let is_down = matches!(letter.to, Site::Role(role) if world.cluster.server(role, 0).is_none());
    let is_refused = is_down || world.strikes(Fault::Refused);
    let (line, answer) = oneshot::channel();
    if !is_refused {
        world.note(letter.request.body(), format_args!("sent to {letter}"));
        world.judge(checks::sent(world, &letter));
        dispatch(world, letter, line);
    }
    // How long it takes to learn that the connection is dead.
    let notice = world.dice.any_span(if is_refused { 3 } else { 15 });
    async move {
        let Ok(answer) = answer.await else {
            sleep(notice).await;
            let failed = if is_refused { SendError::NotSent } else { SendError::MaybeSent };
            return Err(failed("the simulated connection failed".into()));
        };
        Ok(answer)
    }
}

fn dispatch(world: &Arc<World>, letter: Arc<Letter>, line: Line) {
    // A tool that the network ran twice, or an agent's call that it made twice, would be blamed on the roles.
    let may_double = !matches!(letter.to, Site::Tools | Site::Role(Role::Gateway));
    if may_double && world.strikes(Fault::RequestDoubled) {
        let (ghost, unheard) = oneshot::channel();
        tokio::spawn(carry(world.clone(), letter.clone(), world.dice.any_span(15), ghost));
        tokio::spawn(unheard);
    }
    let delay = match world.first_of(&[Fault::RequestLost, Fault::RequestDelayed]) {
        Some(Fault::RequestLost) => return,
        Some(_) => world.dice.millis(500..45_000),
        None => world.dice.millis(1..6),
    };
    tokio::spawn(carry(world.clone(), letter, delay, line));
}

async fn carry(world: Arc<World>, letter: Arc<Letter>, delay: Duration, line: Line) {
    sleep(delay).await;
    let answer = match letter.to {
        Site::Tools => tools::serve(&world, &letter).await,
        Site::Vendor => vendor::serve(&world, &letter).await,
        Site::Role(role @ Role::Facilitator) => {
            let Some(lie) = liar::intercept(&world, &letter) else { return deliver(&world, role, letter, line) };
            if lie.goes_on {
                let (ghost, unheard) = oneshot::channel();
                deliver(&world, role, letter.clone(), ghost);
                tokio::spawn(unheard);
            }
            lie.answer
        }
        Site::Role(role) => return deliver(&world, role, letter, line),
    };
    if let Some(answer) = answer {
        send_back(&world, &letter, answer, line);
    }
}

/// Hands a request to an instance, as a task of that instance's, which ends when it dies or the connection does.
fn deliver(world: &Arc<World>, role: Role, letter: Arc<Letter>, mut line: Line) {
    let Some(Server { process, router, .. }) = world.cluster.server(role, world.dice.number()) else { return };
    let (world, tasks) = (world.clone(), process.tasks.clone());
    let cut = world.strikes(Fault::ConnectionCut).then(|| world.dice.any_span(12));
    tasks.detach(async move {
        process.step(Step::OnRequest).await;
        let arrival = checks::arrived(&world);
        let serve = async {
            let Ok(response) = router.oneshot(letter.copy()).await;
            let (head, body) = response.into_parts();
            Some(Response::from_parts(head, to_bytes(body, usize::MAX).await.ok()?))
        };
        let broken = async {
            match cut {
                Some(after) => sleep(after).await,
                None => {
                    line.closed().await;
                    sleep(world.dice.millis(1..6)).await;
                }
            }
        };
        let answer = tokio::select! {
            biased;
            answer = serve => answer,
            () = broken => None,
        };
        let Some(answer) = answer else { return };
        process.step(Step::BeforeAnswer).await;
        world.judge(checks::answered(&world, &letter, arrival, &answer));
        send_back(&world, &letter, answer, line);
        process.step(Step::AfterAnswer).await;
    });
}

fn send_back(world: &World, letter: &Letter, answer: Response<Bytes>, line: Line) {
    let (status, body) = (answer.status(), answer.body());
    world.note((status, body), format_args!("answer of {letter}: {status} {}", Excerpt(body)));
    if !world.strikes(Fault::AnswerLost) {
        drop(line.send(answer));
    }
}

struct Excerpt<'a>(&'a [u8]);

impl std::fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0[..self.0.len().min(400)].escape_ascii().fmt(f)
    }
}
