//! The ledger's part in replacing the payment key. Each step can be repeated, and none needs a key or a server.

use alloy_primitives::Address;
pub use bursar_audit::KeyChangeStep;
use bursar_money::Asset;
use bursar_receipt::ReceiptId;
use bursar_scheme::Obligation;
use bursar_store::{Store, StoreError, params};
use jiff::Timestamp;

use crate::Authority;
use crate::control::{ControlError, Person, checked_name};
pub use crate::ledger::key_changes::KeyChangeRow;
use crate::ledger::key_changes::{self, KeyChanges};
use crate::ledger::wallets::{Wallet, WalletKey};
use crate::ledger::{open_holds, receipt_id};

/// The replacement of one wallet by another, as one person carries it out.
#[derive(Clone)]
pub struct KeyChange {
    store: Store,
    /// The old and the new.
    payers: [Address; 2],
    by: String,
}

/// Every change, newest first.
pub async fn key_changes(store: &Store) -> Result<Vec<KeyChangeRow>, StoreError> {
    Ok(store.read(KeyChanges::load).await?.0)
}

/// How far the change between two wallets has got, if it has begun.
pub async fn state(store: &Store, from: Address, to: Address) -> Result<Option<KeyChangeStep>, StoreError> {
    Ok(store.read(KeyChanges::load).await?.current(from, to).map(|it| it.state))
}

/// Whether the ledger still permits purchases from a wallet that it knows, or has an unfinished change from it.
pub async fn is_open(store: &Store, payer: Address) -> Result<bool, StoreError> {
    let read = store.read(move |tx| {
        let is_in_use = Wallet::all(tx)?.iter().any(|it| it.key.payer == payer && !it.is_retired);
        Ok(is_in_use || KeyChanges::load(tx)?.0.iter().any(|it| it.from == payer && it.finished_at.is_none()))
    });
    read.await
}

/// Whether the ledger has stopped purchases from this wallet, because its key was replaced.
pub async fn is_retired(store: &Store, payer: Address) -> Result<bool, StoreError> {
    store.read(move |tx| Ok(Wallet::all(tx)?.iter().any(|it| it.key.payer == payer && it.is_retired))).await
}

/// Whether a payment from this wallet is held or settled, which shows that a signer has its key.
pub async fn has_paid(store: &Store, payer: Address) -> Result<bool, StoreError> {
    let sql = "SELECT id FROM authority_wallets w WHERE payer = $1
               AND (EXISTS (SELECT 1 FROM authority_holds WHERE wallet = w.id)
                    OR EXISTS (SELECT 1 FROM authority_postings WHERE wallet = w.id AND kind = 'capture'))
               LIMIT 1";
    store.read(move |tx| Ok(tx.query_opt(sql, params![payer])?.is_some())).await
}

impl KeyChange {
    /// From now on both wallets are watched in each of `assets`, and a transfer from the old to the new is a move.
    /// Each asset comes with the second to watch from, which must not be after its chain's newest block.
    pub async fn begin(
        store: Store,
        payers: [Address; 2],
        assets: Vec<(Asset, u64)>,
        by: &Person,
        now: Timestamp,
    ) -> Result<Self, ControlError> {
        let by = checked_name(&by.name)?;
        let name = by.clone();
        let write = store.write(move |tx| {
            for (asset, since) in assets {
                for payer in payers {
                    Wallet::open(tx, WalletKey { network: asset.network, asset: asset.address, payer }, since)?;
                }
            }
            key_changes::advance(tx, payers, KeyChangeStep::Begun, name, now)
        });
        write.await?;
        Ok(Self { store, payers, by })
    }

    /// Records a later step. Once the old wallet is retired, no new purchase is permitted from it.
    pub async fn advance(&self, step: KeyChangeStep, now: Timestamp) -> Result<(), StoreError> {
        let (payers, by) = (self.payers, self.by.clone());
        self.store.write(move |tx| key_changes::advance(tx, payers, step, by, now)).await
    }

    /// The old wallet's payments in this token that the ledger still holds.
    pub async fn held(&self, asset: &Asset) -> Result<Vec<Obligation>, StoreError> {
        let key = WalletKey { network: asset.network, asset: asset.address, payer: self.payers[0] };
        let read = self.store.read(move |tx| match Wallet::find(tx, key)? {
            Some(wallet) => open_holds::oldest(tx, wallet.id, u32::MAX as usize),
            None => Ok(Vec::new()),
        });
        Ok(read.await?.into_iter().map(|hold| hold.obligation).collect())
    }

    /// The newest of the old wallet's payments that the ledger still holds.
    pub async fn newest_hold(&self) -> Result<Option<ReceiptId>, StoreError> {
        let sql = "SELECT id FROM authority_holds WHERE wallet IN (SELECT id FROM authority_wallets WHERE payer = $1)
                   ORDER BY id DESC LIMIT 1";
        let payer = self.payers[0];
        self.store
            .read(move |tx| tx.query_opt(sql, params![payer])?.map(|row| receipt_id(&row, "id")).transpose())
            .await
    }
}

impl Authority {
    /// Records the change that the signer's two keys show, if the ledger knows the old wallet and not the change. A
    /// restored ledger would otherwise take the moves for thefts.
    pub async fn note_key_change(&self, from: Address, to: Address) -> Result<(), StoreError> {
        let now = self.host.clock.now();
        let write = self.store.write(move |tx| {
            // To begin a known change again, for a signer that has missed a later one, would put both keys back in use.
            if KeyChanges::load(tx)?.is_move(from, to) || !Wallet::all(tx)?.iter().any(|it| it.key.payer == from) {
                return Ok(());
            }
            key_changes::advance(tx, [from, to], KeyChangeStep::Begun, "The signer's configuration".into(), now)
        });
        write.await
    }
}
