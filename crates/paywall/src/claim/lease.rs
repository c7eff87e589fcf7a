//! One request's right to change a claim.

use std::time::Duration;

use bursar_store::StoreError;
use bytes::Bytes;
use tokio::time::Instant;

use super::results::{self, Expected, Reading};
use super::{Claim, Claims, Event, Order, Progress, State};
use crate::refusal::Refusal;

/// How long a result that is already paid for is kept in memory while the store does not take it.
const MAX_OUTAGE: Duration = Duration::from_secs(60);
/// How long such a result is kept from its buyer, if the store takes smaller writes.
const MAX_DELAY: Duration = Duration::from_secs(5);

/// A claim as its owner last wrote it. If anyone else has written it since, every further write is refused.
pub struct Lease<'a> {
    claims: &'a Claims,
    claim: Claim,
    owner: i64,
}

impl<'a> Lease<'a> {
    /// The lease that comes with a new claim.
    pub fn of_new(claims: &'a Claims, claim: Claim) -> Self {
        Self { claims, owner: claim.owner, claim }
    }

    /// For a claim that this request does not hold. Its first write takes the claim, unless another request has written first.
    pub fn unheld(claims: &'a Claims, claim: Claim) -> Self {
        Self { claims, owner: claims.new_owner(), claim }
    }

    pub fn claim(&self) -> &Claim {
        &self.claim
    }

    /// Whether the last write was this request's.
    pub fn is_held(&self) -> bool {
        self.claim.owner == self.owner
    }

    pub async fn record(&mut self, event: Event) -> Result<(), Refusal> {
        self.write(event, None).await
    }

    /// Stores the tool's result in the same transaction.
    pub async fn record_with(&mut self, event: Event, result: Bytes) -> Result<(), Refusal> {
        self.write(event, Some(result)).await
    }

    /// The next write also records that this facilitator reported success.
    pub fn note_reported_by(&mut self, facilitator: String) {
        self.claim.progress.reported_by = Some(facilitator);
    }

    /// Takes a waiting sale for its buyer. The fresh payment of a `collector` is used up by that. False if either has changed.
    ///
    /// If its tool has yet to run, `admit` is asked in the same transaction, so that two sales cannot take the same room.
    pub async fn take_waiting(
        &mut self,
        collector: Option<Order>,
        admit: impl Fn(&Reading) -> Result<(), Refusal> + Clone + Send + Sync + 'static,
    ) -> Result<bool, Refusal> {
        let (owner, claim) = (self.owner, self.claim.clone());
        let Some(next) = self.next(Event::Returned) else { return Ok(false) };
        let written = next.clone();
        let taken = self.claims.write(move |tables| {
            // An earlier try of this write may have landed, so the state is read again.
            if written.state == State::Serving
                && tables.by_id(claim.id)?.is_some_and(|it| it.progress.state == State::Paid)
            {
                let payer = Some(claim.order.obligation.payer);
                if let Err(refusal) = admit(&results::read_usage(tables.tx, payer, Expected::RunningBefore(i64::MAX))?)
                {
                    return Ok(Err(refusal));
                }
            }
            match &collector {
                Some(collector) => tables.collect(&claim, &written, owner, collector).map(Ok),
                None => tables.advance(&claim, &written, owner, None).map(Ok),
            }
        });
        let is_taken = taken.await??;
        if is_taken {
            self.adopt(next);
        }
        Ok(is_taken)
    }

    /// Reads the claim again. If the store is down, the last reading stays.
    pub async fn refresh(&mut self) {
        let id = self.claim.id;
        if let Ok(Some(claim)) = self.claims.read(move |tables| tables.by_id(id)).await {
            self.claim = claim;
        }
    }

    /// Stores a result that is already paid for. If the store takes only small writes, as on a full disk, the claim
    /// stays `Serving` and the result is to be sent all the same.
    pub async fn store_or_begin_sending(&mut self, result: Bytes) -> Result<(), Refusal> {
        let mut written = self.keep_writing(Event::Served, Some(result.clone()), MAX_DELAY).await;
        if written.is_err() {
            written = self.keep_writing(Event::SendingUnstored, None, MAX_OUTAGE).await;
            // Perhaps the store was down, and has just come back.
            if matches!(written, Ok(true)) && self.claim.progress.state == State::Serving {
                written = self.try_write(Event::Served, Some(result)).await.or(written);
            }
        }
        written?.then_some(()).ok_or_else(|| self.claim.refusal())
    }

    /// Ends a sale whose result was sent without being stored. One that did not arrive is stored yet, or is lost.
    pub async fn end_unstored(&mut self, result: Bytes, was_delivered: bool) -> Result<(), Refusal> {
        let written = self.keep_writing(Event::Served, (!was_delivered).then_some(result), MAX_OUTAGE).await;
        if written.is_err() && !was_delivered {
            self.record(Event::Failed("the buyer had gone, and the result could not be stored".into())).await?;
        }
        written?.then_some(()).ok_or_else(|| self.claim.refusal())
    }

    /// Tries for as long as `patience` while the store is unavailable. False if the claim has moved on.
    async fn keep_writing(
        &mut self,
        event: Event,
        result: Option<Bytes>,
        patience: Duration,
    ) -> Result<bool, StoreError> {
        let (deadline, renewal) = (Instant::now() + patience, self.claims.timing.lease / 3);
        let mut renew_at = Instant::now() + renewal;
        loop {
            match self.try_write(event.clone(), result.clone()).await {
                Err(StoreError::Unavailable(_)) if Instant::now() < deadline => {}
                written => return written,
            }
            if Instant::now() >= renew_at {
                self.renew().await;
                renew_at = Instant::now() + renewal;
            }
        }
    }

    /// Runs `work`, and keeps the lease from lapsing meanwhile.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            output = work => output,
            never = self.keep_renewing() => match never {},
        }
    }

    async fn keep_renewing(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(self.claims.timing.lease / 3).await;
            self.renew().await;
        }
    }

    /// The fence, not the lease, is what keeps two owners apart, so the work can go on if this fails.
    async fn renew(&self) {
        let (id, owner) = (self.claim.id, self.owner);
        if let Err(error) = self.claims.write(move |tables| tables.renew(id, owner)).await {
            tracing::warn!(%error, sale = id, "cannot renew a lease");
        }
    }

    async fn write(&mut self, event: Event, result: Option<Bytes>) -> Result<(), Refusal> {
        self.try_write(event, result).await?.then_some(()).ok_or_else(|| self.claim.refusal())
    }

    /// False if the claim has moved on.
    async fn try_write(&mut self, event: Event, result: Option<Bytes>) -> Result<bool, StoreError> {
        let (claims, owner, claim) = (self.claims, self.owner, self.claim.clone());
        let _turn = match &result {
            Some(result) => Some(self.during(claims.turn_to_store(result.len())).await),
            None => None,
        };
        let Some(next) = self.next(event.clone()) else { return Ok(false) };
        let (written, stored) = (next.clone(), result.clone());
        if claims.write(move |tables| tables.advance(&claim, &written, owner, stored)).await? {
            self.adopt(next);
            return Ok(true);
        }
        if self.claim.progress.state != State::Serving || !self.is_held() {
            return Ok(false);
        }
        // The lease lapsed while the tool ran.
        let id = self.claim.id;
        let Some(claim) = claims.write(move |tables| tables.resume_unserved(id, event, owner, result)).await? else {
            return Ok(false);
        };
        self.claim = claim;
        Ok(self.is_held())
    }

    fn next(&self, event: Event) -> Option<Progress> {
        let Claim { id, order, progress, .. } = &self.claim;
        let next = progress.after(event, order, self.claims.host.clock.millis(), &self.claims.timing);
        if next.is_none() {
            tracing::error!(sale = id, state = ?progress.state, "an event does not fit its claim");
        }
        next
    }

    fn adopt(&mut self, written: Progress) {
        (self.claim.progress, self.claim.owner) = (written, self.owner);
        self.claim.fence += 1;
    }
}
