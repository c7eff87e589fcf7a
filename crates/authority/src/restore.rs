//! Asks the chain, once after each start, whether the wallets made payments that the ledger lacks.
//!
//! The signer's record, which every proposal is checked against, shows that sooner. But it may have been restored too.

use bursar_chain::{Activity, Chain, ChainError, Finality};
use bursar_gate::Policy;
use bursar_host::TroubleKind;
use bursar_store::{Store, StoreError, Tx};
use jiff::Timestamp;

use crate::ledger::unknown_transfers::{self, LostPaymentFilter};
use crate::ledger::wallets::{Wallet, WalletKey};
use crate::ledger::{evidence, open_holds};
use crate::restore_checks::{LedgerAtStart, RestoreChecks};
use crate::{Authority, ReconcileError};

/// A wallet that first appears this long after the start is new, and not one that the ledger has forgotten.
const NEW_AFTER_SECONDS: u64 = 86_400;
/// Purchases wait for this check, so a longer backlog of logs is left to the balance and the receipts.
const MAX_LOG_QUERIES: u64 = 8;
const MAX_HINTS: usize = 100_000;

impl Authority {
    /// Records any transfers that the ledger lacks. The wallet `paying` pays nothing until this has succeeded once.
    pub(crate) async fn compare_with_chain(&self, paying: WalletKey) -> Result<(), ReconcileError> {
        let compare = async || {
            let settings = self.settings.load_full();
            self.open_wallet(paying).await?;
            for wallet in self.store.read(Wallet::all).await? {
                let key = wallet.key;
                let is_in_policy =
                    settings.policy.assets().iter().any(|it| (it.network, it.address) == (key.network, key.asset));
                let lost_filter = self.lost_filter(&wallet, &settings.policy).await?;
                if let (true, Some(chain), Some(lost_filter)) =
                    (is_in_policy, self.chains.get(key.network), lost_filter)
                {
                    scan_for_unknown_transfers(
                        &self.store,
                        chain,
                        wallet,
                        &lost_filter,
                        MAX_LOG_QUERIES,
                        self.host.clock.now(),
                    )
                    .await?;
                }
            }
            Ok(())
        };
        let done = self.restore_checks.done.lock().entry(paying).or_default().clone();
        done.get_or_try_init(compare).await.copied()
    }

    /// Whether every purchase is being refused, because the chain has not been readable since the start.
    pub(crate) fn awaits_chain(&self) -> bool {
        let RestoreChecks { ledger_at_start, done, .. } = &*self.restore_checks;
        let has_past = ledger_at_start.get().is_none_or(|ledger| !ledger.wallets.is_empty());
        let is_stalled = self.host.troubles.all().iter().any(|it| it.kind == TroubleKind::ReconcilerStalled);
        has_past && is_stalled && !done.lock().values().any(|check| check.initialized())
    }

    /// Which of a wallet's unknown transfers would show that the ledger is behind. `None` if the wallet is new since
    /// this process started.
    pub(crate) async fn lost_filter(
        &self,
        wallet: &Wallet,
        policy: &Policy,
    ) -> Result<Option<LostPaymentFilter>, StoreError> {
        let started_at = self.restore_checks.started_at;
        let has_past = wallet.watched_since < started_at || self.ledger_at_start().await?.wallets.contains(&wallet.id);
        Ok(has_past.then(|| LostPaymentFilter::of_start_at(started_at, policy)))
    }

    /// A restored ledger may have forgotten a wallet, so a new one is watched from the ledger's last activity before
    /// this start.
    pub(crate) async fn open_wallet(&self, key: WalletKey) -> Result<Wallet, StoreError> {
        let (now, last_active) = (self.host.clock.seconds(), self.ledger_at_start().await?.last_active);
        let since = last_active.filter(|_| now < self.restore_checks.started_at + NEW_AFTER_SECONDS).unwrap_or(now);
        self.store.write(move |tx| Wallet::open(tx, key, since)).await
    }

    async fn ledger_at_start(&self) -> Result<&LedgerAtStart, StoreError> {
        let started_at = self.restore_checks.started_at;
        let read_once = || {
            self.store.read(move |tx| {
                let wallets = Wallet::all(tx)?
                    .into_iter()
                    .filter(|it| it.cursor.is_some() || it.balance.is_some())
                    .map(|it| it.id)
                    .collect();
                Ok(LedgerAtStart { wallets, last_active: evidence::last_written_before(tx, started_at)? })
            })
        };
        self.restore_checks.ledger_at_start.get_or_try_init(read_once).await
    }
}

/// Records a wallet's unknown transfers up to the newest block. It does not wait for finality, and settles nothing.
pub(crate) async fn scan_for_unknown_transfers(
    store: &Store,
    chain: &Chain,
    wallet: Wallet,
    lost_filter: &LostPaymentFilter,
    max_log_queries: u64,
    now: Timestamp,
) -> Result<(), ReconcileError> {
    let head = chain.with_finality(Finality::Latest).head().await?;
    let read = move |tx: &mut Tx| open_holds::expectations(tx, wallet.id, u64::MAX, MAX_HINTS);
    let mut expected = store.read(read).await?;
    let mut after = match expected.wallet.read_through() {
        Some(after) => after,
        None => chain.block_before(wallet.watched_since, &head).await?.into(),
    };
    let start = after;
    while after.number < head.number {
        let activity = chain.activity(expected.query(after.number, after, max_log_queries), &head).await?;
        expected.move_past(&activity);
        let Activity { outflows, through, unfound_units, has_read_logs, .. } = activity;
        let lost_filter = lost_filter.clone();
        if !outflows.is_empty() {
            store.write(move |tx| unknown_transfers::record(tx, wallet.id, &outflows, Some(&lost_filter), now)).await?;
        }
        // Transfers that cannot be found may be lost payments. Reconciliation has more time to look for them.
        // That includes blocks for which the logs have run out and the node has pruned the opening balance.
        if unfound_units.map_or(!has_read_logs && after != start, |units| units != 0) {
            return Err(ChainError::NoHistory(through.number).into());
        }
        after = through.into();
    }
    Ok(())
}
