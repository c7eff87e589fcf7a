//! Work that outlives a request, and the order in which it ends.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The tasks of one host.
///
/// Shutdown has three steps: listeners drain, detached work finishes, and only then do background loops stop,
/// since a payment in flight may be waiting on one.
#[derive(Clone, Default)]
pub struct Tasks {
    draining: CancellationToken,
    killed: CancellationToken,
    detached: TaskTracker,
    background: TaskTracker,
}

impl Tasks {
    /// Runs a loop for as long as the host lives. At shutdown it is dropped at whichever `await` it has reached.
    pub fn background(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.background.spawn(self.until_killed(work));
    }

    /// Runs work to its end, even if the handle is dropped; shutdown waits for it. It yields `None` if it was killed.
    pub fn detach<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<Option<T>> {
        self.detached.spawn(crate::trace::follow(self.until_killed(work)))
    }

    /// Runs work after `delay`, or as soon as shutdown begins, which waits for it. It is part of no request's trace.
    pub fn defer(&self, delay: Duration, work: impl Future<Output = ()> + Send + 'static) {
        let draining = self.draining.clone();
        self.detached.spawn(self.until_killed(async move {
            draining.run_until_cancelled(tokio::time::sleep(delay)).await;
            work.await;
        }));
    }

    /// Whether shutdown has begun.
    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Resolves once shutdown has begun.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        self.draining.clone().cancelled_owned()
    }

    /// Drains for at most `grace`, then stops everything. Returns how many detached tasks had to be cut off.
    pub async fn shutdown(&self, grace: Duration) -> usize {
        self.draining.cancel();
        self.detached.close();
        let finished = tokio::time::timeout(grace, self.detached.wait()).await.is_ok();
        let cut_off = if finished { 0 } else { self.detached.len() };
        self.kill();
        self.background.close();
        tokio::join!(self.detached.wait(), self.background.wait());
        cut_off
    }

    /// Stops every task as a crash would: none is polled again, and none that is started later ever runs.
    pub fn kill(&self) {
        self.killed.cancel();
        self.draining.cancel();
    }

    fn until_killed<F: Future>(&self, work: F) -> impl Future<Output = Option<F::Output>> + use<F> {
        let killed = self.killed.clone();
        // Boxed, because a payment's future is large and would otherwise be copied at every layer of wrapping.
        let work = Box::pin(work);
        async move {
            tokio::select! {
                biased;
                () = killed.cancelled() => None,
                output = work => Some(output),
            }
        }
    }
}
