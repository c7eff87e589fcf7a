//! Honouring terms that were handed out before `payTo` changed, by this instance or by another.

use std::borrow::Cow;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bursar_scheme::PaymentPayload;
use bursar_store::{StoreError, params};
use tokio::time::timeout;

use crate::claim::Table;
use crate::{Offer, Shop};

/// How often a paywall that is handing out terms records their payees.
const NOTE_EVERY_MS: u64 = 15_000;
/// How long after that record a payee is honoured: at least a minute after the last terms that named it.
const HONOURED_FOR_MS: u64 = NOTE_EVERY_MS + 60_000;
/// Terms are handed out even while the store is down.
const PATIENCE: Duration = Duration::from_secs(1);

/// When the payees of one configuration were last recorded.
#[derive(Default)]
pub struct LastNoted(AtomicI64);

impl Shop {
    pub(crate) async fn note_terms_handed_out(&self) {
        let (now_ms, LastNoted(noted_ms)) = (self.host.clock.millis(), &self.payees_noted);
        if noted_ms
            .fetch_update(Relaxed, Relaxed, |ms| (now_ms.abs_diff(ms) >= NOTE_EVERY_MS).then_some(now_ms))
            .is_err()
        {
            return;
        }
        let (public_url, offers) = (self.settings.public_url.clone(), self.settings.offers.clone());
        let note = move |table: &mut Table| {
            let sql = "INSERT INTO paywall_payees (public_url, network, asset, pay_to, offered_at_ms)
                       VALUES ($1, $2, $3, $4, $5)
                       ON CONFLICT (public_url, network, asset, pay_to) DO UPDATE SET offered_at_ms = $5";
            offers.iter().try_for_each(|Offer { asset, pay_to }| {
                let values = params![public_url, asset.network.to_string(), asset.address, *pay_to, now_ms];
                table.tx.execute(sql, values).map(drop)
            })
        };
        if !matches!(timeout(PATIENCE, self.claims.write(note)).await, Ok(Ok(()))) {
            tracing::warn!("cannot record the payees of the terms that are being handed out");
        }
    }

    /// The offers to hold a payment against: the configured ones, but with the payment's payee if recent terms named it.
    pub(crate) async fn offers_for(&self, payment: &PaymentPayload) -> Result<Cow<'_, [Offer]>, StoreError> {
        let (mut offers, pay_to) = (Cow::from(&self.settings.offers), payment.authorization.pay_to());
        let token = (payment.accepted.network(), payment.accepted.asset());
        let index = offers.iter().position(|Offer { asset, .. }| (Some(asset.network), Some(asset.address)) == token);
        let Some(index) = index.filter(|index| offers[*index].pay_to != pay_to) else { return Ok(offers) };

        let sql = "SELECT offered_at_ms FROM paywall_payees
                   WHERE public_url = $1 AND network = $2 AND asset = $3 AND pay_to = $4";
        let asset = &offers[index].asset;
        let values = params![self.settings.public_url, asset.network.to_string(), asset.address, pay_to];
        let offered_at_ms =
            self.claims.read(move |table| table.tx.query_opt(sql, values)?.map(|row| row.get(0)).transpose());
        if offered_at_ms.await?.is_some_and(|ms: i64| self.host.clock.millis().abs_diff(ms) <= HONOURED_FOR_MS) {
            offers.to_mut()[index].pay_to = pay_to;
        }
        Ok(offers)
    }

    /// Whether this paywall's terms have ever named another payee than they do now.
    pub(crate) async fn has_former_payees(&self) -> Result<bool, StoreError> {
        let (sql, values) =
            ("SELECT pay_to FROM paywall_payees WHERE public_url = $1", params![self.settings.public_url]);
        let payees = self.claims.read(move |table| table.tx.query(sql, values)?.iter().map(|row| row.get(0)).collect());
        let payees: Vec<bursar_money::Address> = payees.await?;
        Ok(payees.iter().any(|payee| self.settings.offers.iter().all(|offer| offer.pay_to != *payee)))
    }
}
