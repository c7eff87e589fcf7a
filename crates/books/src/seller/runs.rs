//! Makes statements in the background, since reading a month of a chain can take longer than any request may.
//!
//! A request starts a run or joins one, and waits a moment. If the run is not done by then, the request gets the books'
//! figures and how far the chain has been read. Nothing is read unless someone keeps asking.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bursar_chain::Chains;
use bursar_host::Tasks;
use bursar_paywall::report::Payee;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::making::{KeptReceipts, Maker};
use super::sources::{Scope, Sources};
use super::statement::SellerStatement;
use crate::BooksError;

/// How long a request waits for the chain.
const PATIENCE: Duration = Duration::from_secs(3);
/// For how long the result of a run that nobody waited for is given to the next request.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// A run that nobody has asked about for this long stops, and keeps what it has read.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);
/// The periods that are remembered. Another takes the place of one that nobody waits for, or else waits for a place.
const MAX_PERIODS: usize = 4;
/// The transfers that a listener holds for one period. Each takes about 200 bytes.
const MAX_TRANSFERS: usize = 500_000;

/// The statements that are being made, and what has been read for them.
pub struct StatementRuns {
    tasks: Tasks,
    /// What to read in place of the books' own chains.
    chains: Option<Chains>,
    max_transfers: usize,
    /// The one that was asked for last comes first.
    periods: Mutex<VecDeque<(Scope, Run)>>,
}

#[derive(Clone)]
struct Run {
    /// The run stops when the last of these is dropped.
    stage: watch::Receiver<Stage>,
    asked_at: Arc<Mutex<Instant>>,
}

#[derive(Clone)]
enum Stage {
    ReadingBooks,
    ReadingChain { by_the_books: Arc<Vec<SellerStatement>>, percent: u8 },
    Done(Arc<Outcome>),
}

struct Outcome {
    statements: Result<Vec<SellerStatement>, BooksError>,
    /// When it was done. `None` once a request has had it.
    unseen_since: Mutex<Option<Instant>>,
    /// For the next run to go on from.
    receipts: Mutex<KeptReceipts>,
}

impl Default for StatementRuns {
    /// For a command, which holds as many transfers as there are.
    fn default() -> Self {
        Self { tasks: Tasks::default(), chains: None, max_transfers: usize::MAX, periods: Mutex::default() }
    }
}

impl StatementRuns {
    /// For a process that serves. `chains` should be [paced](Chains::paced), since any viewer can have them read.
    pub fn in_server(tasks: Tasks, chains: Chains) -> Self {
        Self { tasks, chains: Some(chains), max_transfers: MAX_TRANSFERS, ..Self::default() }
    }

    /// The statements by the books alone.
    pub(crate) async fn offline(sources: Sources, scope: Scope) -> Result<Vec<SellerStatement>, BooksError> {
        Maker { sources, scope, max_transfers: 0 }.without_chain("The chain was not asked.").await
    }

    pub(crate) async fn read(&self, sources: Sources, scope: Scope) -> Result<Vec<SellerStatement>, BooksError> {
        let sources = Sources { chains: self.chains.clone().unwrap_or(sources.chains), ..sources };
        let maker = Arc::new(Maker { sources, scope, max_transfers: self.max_transfers });
        let Some(Run { stage: mut run, .. }) = self.join_or_start(&maker) else {
            sleep(PATIENCE).await;
            let why = "The chain is being read for other periods, and this one waits for its turn.";
            return Ok(with_progress(&maker.without_chain(why).await?, 0));
        };
        let stopped = |_| unfinished();
        drop(run.wait_for(|stage| !matches!(stage, Stage::ReadingBooks)).await.map_err(stopped)?);
        if let Ok(done) = timeout(PATIENCE, run.wait_for(|stage| matches!(stage, Stage::Done(_)))).await {
            drop(done.map_err(stopped)?);
        }
        let stage = run.borrow().clone();
        match stage {
            Stage::Done(outcome) => {
                *outcome.unseen_since.lock() = None;
                outcome.statements.clone()
            }
            Stage::ReadingChain { by_the_books, percent } => Ok(with_progress(&by_the_books, percent)),
            Stage::ReadingBooks => unreachable!("a run never goes back to its first stage"),
        }
    }

    /// `None` if there is no place for another period.
    fn join_or_start(&self, maker: &Arc<Maker>) -> Option<Run> {
        let mut periods = self.periods.lock();
        let earlier =
            periods.iter().position(|(scope, _)| *scope == maker.scope).and_then(|index| periods.remove(index));
        if periods.len() == MAX_PERIODS {
            let index = periods.iter().rposition(|(_, run)| !run.is_awaited())?;
            periods.remove(index);
        }
        let stage = earlier.as_ref().map(|(_, run)| run.stage.borrow().clone());
        let run = match earlier.zip(stage) {
            Some(((_, run), Stage::Done(outcome))) if outcome.is_current() => run,
            Some((_, Stage::Done(outcome))) => self.start(maker.clone(), std::mem::take(&mut outcome.receipts.lock())),
            Some(((_, run), _)) if run.is_awaited() => run,
            _ => self.start(maker.clone(), KeptReceipts::new()),
        };
        *run.asked_at.lock() = Instant::now();
        periods.push_front((maker.scope.clone(), run.clone()));
        Some(run)
    }

    fn start(&self, maker: Arc<Maker>, mut receipts: KeptReceipts) -> Run {
        let (sender, stage) = watch::channel(Stage::ReadingBooks);
        let asked_at = Arc::new(Mutex::new(Instant::now()));
        let run = Run { stage, asked_at: asked_at.clone() };
        self.tasks.background(async move {
            let made = tokio::select! {
                biased;
                () = sender.closed() => return,
                made = make(&maker, &mut receipts, &sender, &asked_at) => made,
            };
            let unseen_since = Mutex::new(made.is_some().then(Instant::now));
            let statements = made.unwrap_or_else(|| Err(unfinished()));
            if is_closed(&statements) {
                receipts.clear();
            }
            let receipts = Mutex::new(receipts);
            sender.send_replace(Stage::Done(Arc::new(Outcome { statements, unseen_since, receipts })));
        });
        run
    }
}

impl Run {
    /// Whether it is under way, or has a result that someone may yet come for.
    fn is_awaited(&self) -> bool {
        let stage = self.stage.borrow().clone();
        if let Stage::Done(outcome) = stage { outcome.is_unseen() } else { self.stage.has_changed().is_ok() }
    }
}

impl Outcome {
    fn is_current(&self) -> bool {
        is_closed(&self.statements) || self.is_unseen()
    }

    fn is_unseen(&self) -> bool {
        self.unseen_since.lock().is_some_and(|since| since.elapsed() < FRESH_FOR)
    }
}

fn unfinished() -> BooksError {
    BooksError::Unavailable("the statement was not finished; ask again".into())
}

fn with_progress(statements: &[SellerStatement], percent: u8) -> Vec<SellerStatement> {
    statements.iter().map(|it| SellerStatement { read_percent: Some(percent), ..it.clone() }).collect()
}

fn is_closed(statements: &Result<Vec<SellerStatement>, BooksError>) -> bool {
    statements.as_ref().is_ok_and(|all| !all.is_empty() && all.iter().all(|statement| statement.is_closed))
}

/// `None` if it was abandoned.
async fn make(
    maker: &Maker,
    receipts: &mut KeptReceipts,
    sender: &watch::Sender<Stage>,
    asked_at: &Mutex<Instant>,
) -> Option<Result<Vec<SellerStatement>, BooksError>> {
    let by_the_books = match maker.without_chain("The chain is still being read.").await {
        Ok(statements) => Arc::new(statements),
        failure => return Some(failure),
    };
    let payee = |it: &SellerStatement| Payee { network: it.network, asset: it.asset, pay_to: it.pay_to };
    let payees: Vec<_> = by_the_books.iter().map(payee).collect();
    let report =
        |percent| drop(sender.send_replace(Stage::ReadingChain { by_the_books: by_the_books.clone(), percent }));
    report(0);
    tokio::select! {
        biased;
        () = until_abandoned(asked_at) => None,
        statements = maker.with_chain(&payees, receipts, report) => Some(statements),
    }
}

/// It counts from now at the earliest, since the first request has waited for the books until now.
async fn until_abandoned(asked_at: &Mutex<Instant>) {
    let mut deadline = Instant::now() + ABANDONED_AFTER;
    while Instant::now() < deadline {
        sleep_until(deadline).await;
        deadline = *asked_at.lock() + ABANDONED_AFTER;
    }
}
