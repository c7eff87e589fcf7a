//! Matches a period's transfers with its sales, and names whatever is left on either side.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bursar_chain::B256;
use bursar_money::Address;
use bursar_paywall::report::{Booking, Standing};
use jiff::Timestamp;

use super::draft::{Draft, Posting};
use super::item::Item;
use super::receipts::{Balances, InflowKey, ReadError, Reader, Receipts};
use super::sources::{LONGEST_LEAD, LONGEST_SETTLEMENT, block_time, shifted};
use crate::decimal::signed;

const RECEIPTS_AT_ONCE: usize = 500;

/// The matching for one payee.
pub(super) struct Matching<'a> {
    receipts: &'a Receipts,
    period: &'a Range<Timestamp>,
    /// The transfers that no sale has taken yet, each with its block's timestamp.
    unmatched: BTreeMap<&'a InflowKey, u64>,
    /// The period's confirmed sales that have no transfer among the receipts.
    unseen: Vec<Booking>,
    /// The same of the sales near the period that the last release booked.
    unchecked_nearby: Vec<Booking>,
    /// The payers who have a payment near the period whose transaction may not be known yet.
    undecided_payers: BTreeSet<Address>,
    /// The untraced payments near the period, by payer and units.
    untraced: BTreeMap<(Address, u128), Vec<i64>>,
}

impl<'a> Matching<'a> {
    pub fn new(receipts: &'a Receipts, period: &'a Range<Timestamp>) -> Self {
        let unmatched = receipts.inflows.iter().map(|(key, timestamp)| (key, *timestamp)).collect();
        Self {
            receipts,
            period,
            unmatched,
            unseen: Vec::new(),
            unchecked_nearby: Vec::new(),
            undecided_payers: BTreeSet::new(),
            untraced: BTreeMap::new(),
        }
    }

    /// Takes a booking of the period, or one near it.
    pub fn add(&mut self, booking: &Booking, draft: &mut Draft) {
        let is_of_period = self.period.contains(&booking.at);
        match booking.standing {
            Standing::Confirmed | Standing::Unconfirmed if booking.units == 0 => {}
            Standing::Confirmed | Standing::Unconfirmed => match self.take_transfer(booking) {
                Some(_) if is_of_period => {}
                Some(timestamp) => self.list_nearby(booking, timestamp, draft),
                None if booking.standing == Standing::Unconfirmed => {
                    // The facilitator may have named another transaction than the one that paid.
                    self.undecided_payers.insert(booking.payer);
                    if is_of_period {
                        draft.list(Item::Unconfirmed, booking.into());
                    }
                }
                None if is_of_period => self.unseen.push(*booking),
                None => self.unchecked_nearby.extend(booking.is_of_version_1.then_some(*booking)),
            },
            Standing::Undecided => drop(self.undecided_payers.insert(booking.payer)),
            Standing::Untraced => self.untraced.entry((booking.payer, booking.units)).or_default().push(booking.sale),
            Standing::NeverArrived => {}
        }
    }

    /// Adds what is left over, and the chain's own totals. It asks where the transfers at the period's edges landed.
    pub async fn finish(mut self, reader: Reader<'_>, draft: &mut Draft) -> Result<(), ReadError> {
        let Receipts { through, is_complete, inflows, outflows, balances, lacks_logs, .. } = self.receipts;
        let blocks = self.blocks_of_unseen(reader).await?;
        self.list_unseen(&blocks, draft);
        for (&&(transaction, sender, units, _), &timestamp) in &self.unmatched {
            let (item, sale) = match self.untraced.get_mut(&(sender, units)).and_then(Vec::pop) {
                Some(sale) => (Item::UntracedReceipts, Some(sale)),
                None if self.undecided_payers.contains(&sender) => (Item::UndecidedReceipts, None),
                None => (Item::OtherReceipts, None),
            };
            let time = block_time(timestamp);
            draft.list(item, Posting { time, units, sale, counterparty: sender, transaction: Some(transaction) });
        }

        inflows.keys().for_each(|(_, _, units, _)| draft.add(Item::Received, 1, signed(*units)));
        (draft.has_receipts, draft.read_through) = (true, Some(block_time(through.timestamp)));
        match *balances {
            Balances::Known { opening, closing } => {
                outflows.iter().for_each(|outflow| draft.list(Item::Sent, *outflow));
                let moved = draft.units(Item::Received).saturating_add(draft.units(Item::Sent));
                draft.add(Item::Opening, 0, signed(opening));
                draft.add(Item::Unfound, 0, (signed(closing) - signed(opening)).saturating_sub(moved));
                draft.add(Item::Closing, 0, signed(closing));
                draft.has_balances = true;
            }
            Balances::Pruned => draft.notes.push(
                "The RPC provider no longer has this period's balances, so the receipts come from its logs alone."
                    .into(),
            ),
            Balances::Unread => {}
        }
        if *lacks_logs {
            draft.notes.push(
                "The RPC provider did not serve this period's logs, so transfers come from receipts and balances. Two that \
                 are no sales, one in and one out, can be missed if they cancel each other."
                    .into(),
            );
        }
        if !is_complete {
            draft.open.push(format!("The chain is final only up to {}.", block_time(through.timestamp)));
        }
        Ok(())
    }

    /// The timestamp of a transfer that is this sale's, which no other sale can then take.
    fn take_transfer(&mut self, sale: &Booking) -> Option<u64> {
        transfers_of(self.receipts, sale).find_map(|key| self.unmatched.remove(key))
    }

    /// Lists a sale of another period whose transfer is in this one.
    fn list_nearby(&self, sale: &Booking, timestamp: u64, draft: &mut Draft) {
        let item = if sale.at < self.period.start { Item::EarlierSales } else { Item::LaterSales };
        draft.list(item, Posting { time: block_time(timestamp), ..sale.into() });
    }

    /// The last release stored whatever hash its facilitator named, or none. So a sale of its own may have any transfer
    /// that is left over, if the payer, the amount and the time fit.
    fn list_unseen(&mut self, blocks: &BTreeMap<B256, u64>, draft: &mut Draft) {
        let Receipts { before, through, is_complete, balances, .. } = self.receipts;
        let mut left_over = BTreeMap::<_, BTreeSet<_>>::new();
        for (&key, &timestamp) in &self.unmatched {
            left_over.entry((key.1, key.2)).or_default().insert((timestamp, key));
        }
        let mut take_alike = |sale: &Booking| {
            let alike = left_over.get_mut(&(sale.payer, sale.units))?;
            let times = shifted(sale.at, -LONGEST_LEAD)..block_time(sale.valid_before);
            let found = *alike.iter().find(|(timestamp, _)| times.contains(&block_time(*timestamp)))?;
            alike.take(&found)
        };
        for sale in std::mem::take(&mut self.unseen) {
            let block = sale.transaction.and_then(|transaction| blocks.get(&transaction));
            let item = match block {
                Some(&number) if number <= before.number && self.is_near_start(&sale) => Item::LandedEarlier,
                Some(&number) if number > through.number && self.is_near_end(&sale) => {
                    // Until the period is complete, it was confirmed after the chain had been read.
                    if *is_complete { Item::LandedLater } else { Item::Unconfirmed }
                }
                _ if !sale.is_of_version_1 => Item::Missing,
                _ => match take_alike(&sale) {
                    Some((_, key)) => {
                        self.unmatched.remove(key);
                        continue;
                    }
                    // Its transaction succeeded, and no balance shows that the provider has not lost its log.
                    None if block.is_some() && !matches!(balances, Balances::Known { .. }) => Item::Missing,
                    None => Item::UncheckedSales,
                },
            };
            draft.list(item, (&sale).into());
        }
        for sale in std::mem::take(&mut self.unchecked_nearby) {
            if let Some((timestamp, key)) = take_alike(&sale) {
                self.unmatched.remove(key);
                self.list_nearby(&Booking { transaction: Some(key.0), ..sale }, timestamp, draft);
            }
        }
        if draft.count(Item::UncheckedSales) > 0 {
            draft.notes.push(
                "The last release booked sales on its facilitator's word. Those with no transfer found may never have \
                 been paid, and are still in the sales and the net."
                    .into(),
            );
        }
    }

    fn is_near_start(&self, sale: &Booking) -> bool {
        sale.at < shifted(self.period.start, LONGEST_LEAD)
    }

    fn is_near_end(&self, sale: &Booking) -> bool {
        sale.valid_before >= self.receipts.through.timestamp
    }

    /// The heights of the transactions of the unseen sales that are near an edge or were never checked. For one that
    /// only the transfers beyond an edge show, it is that of the nearest block on that side.
    async fn blocks_of_unseen(&self, reader: Reader<'_>) -> Result<BTreeMap<B256, u64>, ReadError> {
        let is_wanted = |sale: &&Booking| self.is_near_start(sale) || self.is_near_end(sale) || sale.is_of_version_1;
        let transactions = BTreeSet::from_iter(self.unseen.iter().filter(is_wanted).filter_map(|it| it.transaction));
        let (transactions, mut blocks) = (Vec::from_iter(transactions), BTreeMap::new());
        for transactions in transactions.chunks(RECEIPTS_AT_ONCE) {
            let receipts = reader.chain.receipts(transactions).await?.into_iter().flatten();
            blocks.extend(receipts.filter(|it| it.status == 1).map(|it| (it.transaction_hash, it.block_number)));
        }

        // A node may keep old logs, and no longer find a receipt by its hash.
        let lacks_receipt = |sale: &&Booking| sale.transaction.is_some_and(|it| !blocks.contains_key(&it));
        let (sought, &Range { start, end }) = (Vec::from_iter(self.unseen.iter().filter(lacks_receipt)), self.period);
        let earliest = sought.iter().map(|sale| shifted(sale.at, -LONGEST_LEAD)).fold(start, Timestamp::min);
        let latest = sought.iter().map(|sale| block_time(sale.valid_before)).fold(end, Timestamp::max);
        let latest = if self.receipts.is_complete { latest.min(shifted(end, LONGEST_SETTLEMENT)) } else { end };
        let sides = [(earliest..start, self.receipts.before.number), (end..latest, self.receipts.through.number + 1)];
        for (period, number) in sides.into_iter().filter(|(period, _)| !period.is_empty()) {
            let mut beyond = None;
            let beyond = Reader { period: &period, ..reader }.read(&mut beyond, drop).await?;
            let found = sought.iter().filter(|sale| transfers_of(beyond, sale).next().is_some());
            blocks.extend(found.filter_map(|sale| Some((sale.transaction?, number))));
        }
        Ok(blocks)
    }
}

/// The transfers with this sale's transaction, payer and amount.
fn transfers_of<'r>(receipts: &'r Receipts, sale: &Booking) -> impl Iterator<Item = &'r InflowKey> + use<'r> {
    let keys = sale.transaction.map(|it| (it, sale.payer, sale.units, 0)..=(it, sale.payer, sale.units, u64::MAX));
    keys.into_iter().flat_map(|keys| receipts.inflows.range(keys)).map(|(key, _)| key)
}
