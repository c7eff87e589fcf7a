//! Makes the statements of one period: first from the books, and then with the chain.

use std::collections::BTreeMap;

use bursar_paywall::report::{self as sales, Booking, Payee, Standing};
use jiff::Timestamp;

use super::draft::Draft;
use super::item::Item;
use super::matching::Matching;
use super::receipts::{ReadError, Reader, Receipts};
use super::sources::{Scope, Sources};
use super::statement::SellerStatement;
use super::{gas, refunds};
use crate::BooksError;
use crate::decimal::signed;

/// What has been read from the chain for each payee.
pub(super) type KeptReceipts = BTreeMap<Payee, Option<Receipts>>;

pub(super) struct Maker {
    pub sources: Sources,
    pub scope: Scope,
    pub max_transfers: usize,
}

impl Maker {
    /// The statements by the books alone. `why` is the sentence that says why the chain is not in them.
    pub async fn without_chain(&self, why: &str) -> Result<Vec<SellerStatement>, BooksError> {
        let (now, mut drafts) = (self.sources.clock.now(), BTreeMap::new());
        self.read_books(&mut drafts, &mut BTreeMap::new()).await?;
        drafts.values_mut().for_each(|draft| draft.open.push(why.into()));
        Ok(self.finish(drafts, now))
    }

    /// The whole statements, of these payees and of any that has had a sale since. `report` is told the hundredths of the
    /// chain that have been read.
    pub async fn with_chain(
        &self,
        payees: &[Payee],
        kept: &mut KeptReceipts,
        report: impl Fn(u8) + Sync,
    ) -> Result<Vec<SellerStatement>, BooksError> {
        let (sources, period) = (&self.sources, &self.scope.period);
        let (now, mut drafts) = (sources.clock.now(), BTreeMap::<Payee, Draft>::new());

        // 1. Read the chain. The books come second, so that they have every sale whose transfer it shows.
        let mut failures = BTreeMap::new();
        for (done, &payee) in (0..).zip(payees) {
            let others = kept.iter().filter(|(other, _)| **other != payee).filter_map(|(_, it)| it.as_ref());
            let max_transfers = self.max_transfers.saturating_sub(others.map(Receipts::len).sum());
            let report = |percent: u64| report(((done * 100 + percent) / payees.len() as u64) as u8);
            let outcome = match sources.chains.get(payee.network) {
                Some(chain) => {
                    let reader = Reader { sources, chain, payee, period, max_transfers };
                    reader.read(kept.entry(payee).or_default(), report).await.map(drop)
                }
                None => Err(ReadError::NoProvider),
            };
            failures.extend(outcome.err().map(|error| (payee, error)));
        }

        // 2. Read the books, and match each sale with its transfer.
        let read = kept.iter().filter(|(payee, _)| payees.contains(payee) && !failures.contains_key(payee));
        let mut matchings: BTreeMap<_, _> =
            read.filter_map(|(payee, receipts)| Some((*payee, Matching::new(receipts.as_ref()?, period)))).collect();
        self.read_books(&mut drafts, &mut matchings).await?;

        // 3. Name what is left over.
        for (payee, draft) in &mut drafts {
            let outcome = match matchings.remove(payee).zip(sources.chains.get(payee.network)) {
                Some((matching, chain)) => {
                    let reader = Reader { sources, chain, payee: *payee, period, max_transfers: self.max_transfers };
                    matching.finish(reader, draft).await
                }
                None => Err(failures.remove(payee).unwrap_or(ReadError::NotReached)),
            };
            draft.open.extend(outcome.err().map(|error| error.to_string()));
        }
        Ok(self.finish(drafts, now))
    }

    async fn read_books(
        &self,
        drafts: &mut BTreeMap<Payee, Draft>,
        matchings: &mut BTreeMap<Payee, Matching<'_>>,
    ) -> Result<(), BooksError> {
        let (sources, period) = (&self.sources, &self.scope.period);
        let offered = sales::offered_payees(&sources.sales, period.clone()).await?;
        drafts.extend(offered.iter().chain(matchings.keys()).map(|payee| (*payee, Draft::default())));

        let mut transfers = BTreeMap::<Payee, u64>::new();
        let add = |booking: Booking| {
            if booking.at >= period.end && !drafts.contains_key(&booking.payee) {
                return;
            }
            let draft = drafts.entry(booking.payee).or_default();
            if period.contains(&booking.at) && add_booking(draft, &booking) {
                *transfers.entry(booking.payee).or_default() += 1;
            }
            if let Some(matching) = matchings.get_mut(&booking.payee) {
                matching.add(&booking, draft);
            }
        };
        sources.each_booking(period, add).await?;
        for refund in sales::booked_refunds(&sources.sales, period.clone()).await? {
            refunds::add(drafts.entry(refund.payee).or_default(), &refund, period);
        }
        // A payee that was configured after a period adds nothing to that period's statement.
        if drafts.is_empty() || sources.clock.now() < period.end {
            sources.payees.iter().for_each(|payee| _ = drafts.entry(*payee).or_default());
        }
        // The horizon only moves forward, so no deletion can slip in before it is read.
        if let Some(horizon) = sales::horizon(&sources.sales).await?.filter(|horizon| period.start < *horizon) {
            return Err(BooksError::Invalid(format!(
                "the sales from before {horizon} are past retention, so no statement can be made for that time; \
                 `bursar revenue` still has their sums"
            )));
        }

        let journal = gas::find_journal(sources).await;
        for (payee, draft) in drafts {
            gas::add(draft, &journal, *payee, period, transfers.get(payee).copied().unwrap_or(0)).await?;
        }
        Ok(())
    }

    fn finish(&self, drafts: BTreeMap<Payee, Draft>, now: Timestamp) -> Vec<SellerStatement> {
        drafts.into_iter().map(|(payee, draft)| draft.finish(payee, &self.scope, &self.sources.assets, now)).collect()
    }
}

/// Adds a booking of the period, and says whether it is a sale that moved tokens.
fn add_booking(draft: &mut Draft, booking: &Booking) -> bool {
    let item = match booking.standing {
        Standing::Confirmed | Standing::Unconfirmed => {
            draft.add(Item::Sales, 1, signed(booking.units));
            draft.unconfirmed_sales += u64::from(booking.standing == Standing::Unconfirmed);
            return booking.units > 0;
        }
        Standing::Undecided => Item::Undecided,
        Standing::NeverArrived => Item::NeverArrived,
        Standing::Untraced => Item::Untraced,
    };
    draft.list(item, booking.into());
    false
}
