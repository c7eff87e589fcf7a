//! Failures on demand, for the simulation and for tests of failing closed.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{Access, StoreError};

/// How an operation is made to fail, as [`StoreError::Unavailable`], or is slowed down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing is applied.
    BeforeCommit,
    /// Everything is applied, and the acknowledgement is lost.
    AfterCommit,
    /// It succeeds, with this pause before it and again after it, in which other operations can overtake.
    Slow(Duration),
}

#[derive(Clone, Default)]
pub(crate) struct Faults(pub(crate) Option<Arc<dyn Fn(Access) -> Option<Fault> + Send + Sync>>);

impl Faults {
    pub(crate) async fn inject<T>(
        &self,
        access: Access,
        operation: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let injected = || Err(StoreError::unavailable("an injected fault"));
        match self.0.as_ref().and_then(|choose| choose(access)) {
            None => operation.await,
            Some(Fault::BeforeCommit) => injected(),
            Some(Fault::AfterCommit) => operation.await.and(injected()),
            Some(Fault::Slow(pause)) => {
                sleep(pause).await;
                let outcome = operation.await;
                sleep(pause).await;
                outcome
            }
        }
    }
}
