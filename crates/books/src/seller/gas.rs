//! The gas that the seller's own facilitator paid to settle a period's sales.

use std::ops::Range;

use bursar_facilitator::report::{GasSpent, gas_spent};
use bursar_paywall::report::Payee;
use bursar_store::{Store, StoreError};
use jiff::Timestamp;

use super::draft::Draft;
use super::item::Item;
use super::sources::Sources;
use crate::decimal::signed;

const NOT_OURS: &str = "The facilitator that settled these sales is someone else's, or has no record of their gas in this \
                        database. Its gas and its fees are not in this statement.";

/// The facilitator's database, which may be beside the paywall's although its section is in another file.
pub(super) async fn find_journal(sources: &Sources) -> Result<Option<Store>, StoreError> {
    let (None, Some(location)) = (&sources.journal, &sources.location) else { return Ok(sources.journal.clone()) };
    match Store::open_read_only(location, &bursar_facilitator::SCHEMA).await {
        Err(StoreError::Missing { .. }) => Ok(None),
        opened => opened.map(Some),
    }
}

/// `transfers` is how many of the period's sales moved any tokens.
pub(super) async fn add(
    draft: &mut Draft,
    journal: &Result<Option<Store>, StoreError>,
    Payee { network, asset, pay_to }: Payee,
    period: &Range<Timestamp>,
    transfers: u64,
) -> Result<(), StoreError> {
    let spent = match journal {
        Ok(Some(journal)) => Some(gas_spent(journal, network, asset, pay_to, period.clone()).await?),
        Ok(None) => None,
        Err(error) => {
            draft.open.push(format!("Gas is left out, since the facilitator's journal cannot be read: {error}."));
            return Ok(());
        }
    };
    let has_settled_any = |spent: &GasSpent| transfers == 0 || *spent != GasSpent::default();
    let Some(GasSpent { wei, settled, pending, is_cut }) = spent.filter(has_settled_any) else {
        draft.notes.extend((transfers > 0).then(|| NOT_OURS.into()));
        draft.has_gas = draft.units(Item::RefundGas) > 0;
        return Ok(());
    };
    if is_cut {
        let note = "Gas is left out, since it is kept by the quarter hour and the period begins or ends within one.";
        draft.notes.push(note.into());
        return Ok(());
    }
    if pending > 0 {
        draft.open.push(format!("Settlements whose gas is not yet known: {pending}."));
    }
    if settled + pending < transfers {
        draft.notes.push(format!(
            "The relayer's gas is on record for {settled} of {transfers} paid sales. The others were settled by someone \
             else's facilitator, after the period's end, or by a release that kept no gas."
        ));
    }
    draft.add(Item::SettlementGas, settled, signed(wei));
    draft.has_gas = true;
    Ok(())
}
