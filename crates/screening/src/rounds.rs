//! Collects questions for the chain, and asks them together at a steady pace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bursar_chain::{Chain, Question};
use bursar_config::Rate;
use bursar_host::Tasks;
use bursar_money::Network;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};

use crate::failures::Group;

/// However low the rate is, no payer waits longer for a round.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for 1,500 balances, which take five calls.
const MAX_ROUND_BYTES: usize = 1_500 * 224;
/// So that a few long signatures cannot fill a round.
const MAX_QUESTION_BYTES: usize = 4 << 10;

/// Each group has rounds of its own, since a wallet's code can use up the gas of the call that it is in.
pub struct Rounds {
    next: Arc<Mutex<BTreeMap<(Network, Group), Round>>>,
    tasks: Tasks,
}

#[derive(Default)]
struct Round {
    not_before: Option<Instant>,
    waiting: Vec<(Question, oneshot::Sender<Option<bool>>)>,
    bytes: usize,
}

impl Rounds {
    pub fn new(tasks: Tasks) -> Self {
        Self { next: Arc::default(), tasks }
    }

    /// `None` if the round is full, or there is no chain that says.
    pub async fn ask(&self, chain: Option<&Chain>, group: Group, question: Question, rate: Rate) -> Option<bool> {
        let chain = chain.filter(|chain| chain.has_multicall())?;
        let (reply, answer) = oneshot::channel();
        {
            let mut rounds = self.next.lock();
            let (round, bytes) = (rounds.entry((chain.network(), group)).or_default(), question.bytes());
            if bytes > MAX_QUESTION_BYTES || round.bytes + bytes > MAX_ROUND_BYTES {
                return None;
            }
            if round.waiting.is_empty() {
                self.schedule(chain.clone(), group, round.not_before, rate.interval().min(LONGEST_PAUSE));
            }
            round.waiting.push((question, reply));
            round.bytes += bytes;
        }
        answer.await.ok().flatten()
    }

    fn schedule(&self, chain: Chain, group: Group, not_before: Option<Instant>, pause: Duration) {
        let rounds = self.next.clone();
        self.tasks.background(async move {
            sleep_until(not_before.unwrap_or_else(Instant::now)).await;
            let next = Round { not_before: Some(Instant::now() + pause), ..Round::default() };
            let round = rounds.lock().insert((chain.network(), group), next).unwrap_or_default();
            let (questions, replies): (Vec<_>, Vec<_>) = round.waiting.into_iter().unzip();
            let answers = timeout(READ_TIMEOUT, chain.answer_together(&questions)).await.unwrap_or_default();
            for (reply, answer) in replies.into_iter().zip(answers) {
                let _ = reply.send(answer);
            }
        });
    }
}
