//! Makes tool calls, either as fast as they are answered or at a fixed rate, and counts what came back.

mod args;
mod caller;
mod tally;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub use self::args::Args;
use self::caller::Caller;
use self::tally::Tally;

pub async fn run(args: Args) -> anyhow::Result<()> {
    anyhow::ensure!(args.url.as_str().starts_with("http://127.0.0.1:"), "load goes to 127.0.0.1 only");
    let caller = Arc::new(Caller::new(&args).await?);
    let (started, mut tally) = (Instant::now(), Tally::default());
    let (done, mut outcomes) = mpsc::unbounded_channel();
    let mut tasks = JoinSet::new();
    if let Some(rate) = args.rate {
        let (runtime, gap) = (tokio::runtime::Handle::current(), Duration::from_secs(1) / rate);
        // A thread of its own, since the runtime's timer is a millisecond coarse.
        tasks.spawn_blocking(move || {
            for (number, due) in (0..args.calls).zip(std::iter::successors(Some(started), |due| Some(*due + gap))) {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                let (caller, done) = (caller.clone(), done.clone());
                // Timed from when it was due, so that a stall delays every call behind it.
                runtime.spawn(async move { done.send((caller.call(number).await, due.elapsed())) });
            }
        });
    } else {
        let next = Arc::new(AtomicU64::new(0));
        for done in std::iter::repeat_n(done, args.connections as usize) {
            let (caller, next) = (caller.clone(), next.clone());
            tasks.spawn(async move {
                while let Some(number) = Some(next.fetch_add(1, Relaxed)).filter(|number| *number < args.calls) {
                    let began = Instant::now();
                    let _ = done.send((caller.call(number).await, began.elapsed()));
                }
            });
        }
    }
    while let Some((outcome, took)) = outcomes.recv().await {
        tally.add(outcome, took);
    }
    println!("{}", tally.figures(started.elapsed()));
    Ok(())
}
