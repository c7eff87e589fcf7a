//! Pauses between the tries of something that keeps failing.

use std::time::Duration;

/// A pause that doubles each time it is taken, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    /// Pauses that start at `first` and never pass `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// The length of the next pause.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next.min(self.longest);
        self.next = pause.saturating_mul(2);
        pause
    }

    /// Sleeps for the next pause.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.pause()).await;
    }

    /// Starts again from the first pause, as after a success.
    pub fn reset(&mut self) {
        self.next = self.first;
    }

    /// Runs `attempt` at most `tries` times, until it succeeds or `is_transient` says that its error is permanent.
    pub async fn retry<T, E, F: Future<Output = Result<T, E>>>(
        mut self,
        tries: u32,
        mut attempt: impl FnMut() -> F,
        is_transient: impl Fn(&E) -> bool,
    ) -> Result<T, E> {
        for _ in 1..tries {
            match attempt().await {
                Err(error) if is_transient(&error) => {}
                outcome => return outcome,
            }
            self.wait().await;
        }
        attempt().await
    }
}
