//! Brings a ledger that was restored from a backup up to date, from the signer's record and from the chain.
//!
//! Every step can be repeated, and may run beside a server. The ledger permits nothing until the last one.

use std::collections::BTreeMap;

use bursar_chain::Chains;
use bursar_gate::Policy;
use bursar_money::{Assets, Currency, Value};
use bursar_receipt::{Payment, ReceiptId, SignedPayment, Terms};
use bursar_scheme::Instrument;
use bursar_store::{Store, StoreError};
use jiff::Timestamp;

use crate::ReconcileError;
use crate::control::{ControlError, Person, checked_name};
use crate::ledger::unknown_transfers::{self, LostPaymentFilter};
use crate::ledger::wallets::Wallet;
use crate::ledger::{evidence, lost, restores, seconds};
use crate::restore::scan_for_unknown_transfers;

const PAYMENTS_PER_COMMIT: usize = 200;

/// A recovery under way.
pub struct Recovery {
    store: Store,
    policy: Policy,
    assets: Assets,
    by: String,
    now: Timestamp,
    booked: Booked,
}

/// How many lost payments were booked and what they are worth, by the agent's subject if it is known, and currency.
pub type Booked = BTreeMap<(Option<String>, Currency), (u64, Value)>;

impl Recovery {
    /// Records the policy, whose file reads as `text`, since the lost payments may have been decided under it.
    pub async fn begin(
        store: Store,
        (policy, text): (Policy, String),
        assets: Assets,
        by: &Person,
        now: Timestamp,
    ) -> Result<Self, ControlError> {
        let (by, version) = (checked_name(&by.name)?, policy.version().to_owned());
        store.write(move |tx| evidence::record_policy(tx, version, text, now)).await?;
        Ok(Self { store, policy, assets, by, now, booked: Booked::new() })
    }

    /// Books those of these payments that the ledger lacks.
    pub async fn book(&mut self, payments: Vec<SignedPayment>) -> Result<(), ControlError> {
        let payments = self.store.read(move |tx| lost::among(tx, payments)).await?;
        for batch in payments.chunks(PAYMENTS_PER_COMMIT) {
            let valued = batch.iter().map(|it| Ok((it.clone(), self.value_of(&it.payment)?)));
            let (valued, by, now) = (valued.collect::<Result<Vec<_>, ControlError>>()?, self.by.clone(), self.now);
            let write = self.store.write(move |tx| {
                restores::mark_behind(tx, "`bursar recover` found payments that are not in the ledger".into(), now)?;
                valued.iter().try_for_each(|(payment, value)| lost::book(tx, payment, *value, &by, now))?;
                Ok(valued)
            });
            for (payment, value) in write.await? {
                let agent = payment.purchase.map(|(agent, ..)| agent.sub);
                let (count, sum) =
                    self.booked.entry((agent, value.currency)).or_insert((0, Value { micros: 0, ..value }));
                (*count, sum.micros) = (*count + 1, sum.micros.saturating_add(value.micros));
            }
        }
        Ok(())
    }

    /// The transfers, up to the newest block, that Bursar could have signed before a restore and that the ledger lacks.
    /// A transfer that was made while the ledger was current cannot be Bursar's, and keeps its alert.
    pub async fn find_on_chain(&self, chains: &Chains) -> Result<Vec<SignedPayment>, ReconcileError> {
        let wallets = self.store.read(Wallet::all).await?;
        let lost_filter = LostPaymentFilter::of_start_at(seconds(self.now), &self.policy);
        for wallet in &wallets {
            if let Some(chain) = chains.get(wallet.key.network) {
                scan_for_unknown_transfers(&self.store, chain, *wallet, &lost_filter, u64::MAX, self.now).await?;
            }
        }
        let mut payments = Vec::new();
        for transfer in self.store.read(unknown_transfers::possibly_lost).await? {
            let Some(Wallet { key, .. }) = wallets.iter().find(|it| it.id == transfer.wallet) else { continue };
            // The chain has already shown the transfer, and its log will settle it. The instrument is not known.
            let (network, asset, instrument) = (key.network, key.asset, Some(Instrument::Eip3009));
            let terms = Terms {
                instrument,
                network,
                asset,
                pay_to: transfer.pay_to,
                amount: transfer.units,
                max_timeout_seconds: 0,
            };
            let payment =
                Payment::for_terms(&terms, key.payer, transfer.block.timestamp + self.policy.max_validity().as_secs());
            let random = *transfer.nonce.first_chunk().expect("a nonce has 32 bytes");
            let receipt_id = ReceiptId::new(transfer.block.timestamp * 1000, random);
            payments.push(SignedPayment { receipt_id, nonce: transfer.nonce, payment, purchase: None });
        }
        Ok(payments)
    }

    /// Lets the ledger permit again. Returns what was booked, or `None` if the ledger was not behind.
    pub async fn finish(self) -> Result<Option<Booked>, StoreError> {
        let Self { store, by, now, booked, .. } = self;
        let resume = store.write(move |tx| restores::is_behind(tx)?.then(|| restores::resume(tx, by, now)).transpose());
        Ok(resume.await?.map(|()| booked))
    }

    fn value_of(&self, Payment { network, asset, amount, .. }: &Payment) -> Result<Value, ControlError> {
        let unknown = || format!("A lost payment is in the token {asset} on {network}. Declare it under `assets`.");
        Ok(self.assets.find(*network, *asset).ok_or_else(|| ControlError::Invalid(unknown()))?.value_of(*amount))
    }
}
