//! Writes of one kind, applied many at a time.

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{QUEUE_LIMIT, Store, StoreError, Tx, store::wait_for_reply, worker::Acknowledge};

/// Gathers operations while the writer is busy, and hands them to one closure. See [`Store::group`].
pub struct Group<Op, Out> {
    store: Store,
    shared: Arc<Shared<Op, Out>>,
}

type Apply<Op, Out> = Box<dyn Fn(&mut Tx, &[Op]) -> Result<Vec<Out>, StoreError> + Send + Sync>;
type Caller<Out> = oneshot::Sender<Result<Out, StoreError>>;

struct Shared<Op, Out> {
    apply: Apply<Op, Out>,
    /// The first operation to be added queues one job, which takes all that are waiting when it runs.
    waiting: Mutex<Vec<(Op, Caller<Out>)>>,
}

impl Store {
    /// A kind of write that is applied many at a time, so that a hot row is read and updated once for all of them.
    ///
    /// `apply` returns one output for each operation, in order. It must have no effects outside the transaction,
    /// because if it fails it is run again on each operation alone.
    pub fn group<Op: Send + 'static, Out: Send + 'static>(
        &self,
        apply: impl Fn(&mut Tx, &[Op]) -> Result<Vec<Out>, StoreError> + Send + Sync + 'static,
    ) -> Group<Op, Out> {
        Group { store: self.clone(), shared: Arc::new(Shared { apply: Box::new(apply), waiting: Mutex::default() }) }
    }
}

impl<Op: Send + 'static, Out: Send + 'static> Group<Op, Out> {
    /// Applies `op`, with the guarantees of [`Store::write`].
    pub async fn submit(&self, op: Op) -> Result<Out, StoreError> {
        let (caller, reply) = oneshot::channel();
        let applied = async {
            self.enqueue(op, caller)?;
            wait_for_reply(reply).await
        };
        self.store.await_write(applied).await
    }

    fn enqueue(&self, op: Op, caller: Caller<Out>) -> Result<(), StoreError> {
        let writer = self.store.writer()?;
        let mut waiting = self.shared.waiting.lock();
        if waiting.len() == QUEUE_LIMIT {
            return Err(StoreError::Overloaded);
        }
        waiting.push((op, caller));
        if waiting.len() > 1 {
            return Ok(());
        }
        drop(waiting);

        let shared = self.shared.clone();
        if let Err(refusal) = writer.enqueue(Box::new(move |tx| shared.run(tx))) {
            for (_, caller) in self.shared.take() {
                drop(caller.send(Err(refusal.clone())));
            }
        }
        Ok(())
    }
}

impl<Op, Out: 'static> Shared<Op, Out> {
    fn take(&self) -> Vec<(Op, Caller<Out>)> {
        mem::take(&mut self.waiting.lock())
    }

    fn run(&self, tx: &mut Tx) -> Acknowledge {
        let (ops, callers): (Vec<_>, Vec<_>) = self.take().into_iter().unzip();
        let outcomes: Vec<_> = match self.apply(tx, &ops) {
            Ok(outputs) => outputs.into_iter().map(Ok).collect(),
            Err(failure) if ops.len() == 1 || matches!(failure, StoreError::Unavailable(_)) => {
                ops.iter().map(|_| Err(failure.clone())).collect()
            }
            // One operation may be to blame, and must not take the rest with it.
            Err(_) => ops.chunks(1).map(|op| self.apply(tx, op).map(|mut output| output.remove(0))).collect(),
        };
        Box::new(|committed| {
            let count = callers.len();
            for (caller, outcome) in callers.into_iter().zip(outcomes) {
                drop(caller.send(committed.clone().and(outcome)));
            }
            count
        })
    }

    fn apply(&self, tx: &mut Tx, ops: &[Op]) -> Result<Vec<Out>, StoreError> {
        tx.isolated(|tx| {
            let outputs = (self.apply)(tx, ops)?;
            assert_eq!(outputs.len(), ops.len(), "a group gives one output for each operation");
            Ok(outputs)
        })
    }
}

impl<Op, Out> Clone for Group<Op, Out> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), shared: self.shared.clone() }
    }
}
