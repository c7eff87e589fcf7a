//! Brings the ledger into line with the chain.
//!
//! Logs show settlements quickly, but may miss some. Reading a nonce's state at expiry misses none, and is the only way
//! that a hold is released. Every step can be repeated, so any number of instances may run this at once.

use std::time::Duration;

use bursar_chain::{Block, Chain, ChainError, Cursor, Finality};
use bursar_host::Backoff;
use bursar_money::Address;
use bursar_receipt::Payment;
use bursar_store::StoreError;
use tokio::time::{Instant, timeout};

use crate::ledger::holds::Changes;
use crate::ledger::resolve::{self, ScannedBlocks};
use crate::ledger::wallets::{Balance, Reading, Wallet, WalletKey};
use crate::ledger::{postings, transfers};
use crate::{Authority, ROLE, ReconcileError};

const STATE_READS_PER_COMMIT: usize = 500;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(15);
/// How long a purchase waits for its wallet's first balance, or for a fresh allowance.
const WALLET_READ_TIMEOUT: Duration = Duration::from_secs(5);

impl Authority {
    /// Reconciles every network once.
    pub async fn reconcile(&self) -> Result<(), ReconcileError> {
        let mut outcome = Ok(());
        for chain in self.chains.iter() {
            outcome = outcome.and(self.reconcile_network(chain).await);
        }
        outcome
    }

    /// Watches `payer` in each of the policy's assets from now on, rather than from its first purchase.
    pub async fn watch(&self, payer: Address) -> Result<(), StoreError> {
        for asset in self.settings.load_full().policy.assets() {
            self.open_wallet(WalletKey { network: asset.network, asset: asset.address, payer }).await?;
        }
        Ok(())
    }

    /// Tries once to read a wallet's balance before its first payment. Budgets do not depend on that, so it may fail.
    pub(crate) async fn read_first_balance(&self, chain: &Chain, key: WalletKey) {
        let read_balance = async {
            let wallet = self.open_wallet(key).await?;
            match wallet.balance {
                Some(_) => Ok(()),
                None => self.scan_wallet(chain, wallet, &chain.head().await?).await,
            }
        };
        let first_read = self.first_reads.lock().entry(key).or_default().clone();
        first_read.get_or_init(async || drop(timeout(WALLET_READ_TIMEOUT, read_balance).await)).await;
    }

    /// Reads the wallet again if its last known allowance is too low for the payment, since an operator may just have
    /// raised it.
    pub(crate) async fn refresh_allowance(&self, chain: &Chain, payment: &Payment) {
        if !payment.needs_allowance() {
            return;
        }
        let (key, asked_at) = (payment.into(), Instant::now());
        let refresh = async {
            let wallet = self.store.read(move |tx| Wallet::find(tx, key)).await?;
            let Some(wallet) = wallet.filter(|wallet| wallet.lacks_allowance(payment)) else { return Ok(()) };
            // Calls that wait here together share the next read.
            let mut read_at = self.allowance_read_at.lock().await;
            if read_at.get(&key).is_some_and(|at| *at > asked_at) {
                return Ok(());
            }
            read_at.insert(key, Instant::now());
            self.scan_wallet(chain, wallet, &chain.head().await?).await
        };
        // If the chain cannot be read, the last reading decides.
        drop(timeout(WALLET_READ_TIMEOUT, refresh).await);
    }

    pub(crate) async fn keep_reconciling(self, chain: Chain) {
        let mut backoff = Backoff::new(chain.poll_interval(), LONGEST_BACK_OFF.max(chain.poll_interval()));
        loop {
            match self.reconcile_network(&chain).await {
                Ok(()) => backoff.reset(),
                Err(error) => {
                    tracing::warn!(role = ROLE, network = %chain.network(), %error, "cannot reconcile; payments stay held");
                    self.host.metrics.event(ROLE, "reconcile_failed");
                }
            }
            backoff.wait().await;
        }
    }

    async fn reconcile_network(&self, chain: &Chain) -> Result<(), ReconcileError> {
        let mut wallets = self.store.read(Wallet::all).await?;
        wallets.retain(|wallet| wallet.key.network == chain.network());
        if wallets.is_empty() {
            return Ok(());
        }
        let (head, mut outcome) = (chain.head().await?, Ok(()));
        // Every step runs even if one fails: expired holds are released without logs, and one wallet does not block
        // another.
        for wallet in wallets {
            outcome = outcome.and(self.scan_wallet(chain, wallet, &head).await);
            outcome = outcome.and(self.resolve_due_holds(chain, wallet.id, head).await);
        }
        outcome
    }

    /// Reads a wallet's logs up to `head`, and then its balance.
    async fn scan_wallet(&self, chain: &Chain, wallet: Wallet, head: &Block) -> Result<(), ReconcileError> {
        let (mut from, WalletKey { network, asset, payer }) = (wallet.cursor, wallet.key);
        let settings = self.settings.load_full();
        let low = settings.notifications.low_wallet(network, asset);
        let lost_filter = self.lost_filter(&wallet, &settings.policy).await?;
        loop {
            let after = match from {
                // This node lags behind one that was read before, and knows nothing new.
                Some(cursor) if cursor.number > head.number => return Ok(()),
                Some(cursor) => cursor,
                None => chain.block_before(wallet.watched_since, head).await?.into(),
            };
            let scan = chain.scan(asset, payer, after, head).await?;
            let (to, is_done) = (scan.cursor, scan.cursor.number >= head.number);
            let is_rewound = !is_done && to.number <= after.number;
            let undone_after =
                if is_rewound { Some(self.last_canonical_capture(chain, wallet.id, to).await?) } else { None };
            let balance = if is_done { Some(balance(chain, wallet.key, head).await?) } else { None };
            if from == Some(to) && balance == wallet.balance {
                return Ok(());
            }

            // If the outflows alone explain the new balance, nothing came in, and the request for deposits is skipped.
            let is_explained = from == wallet.cursor
                && balance.is_some_and(|it| transfers::account_for_balance(&wallet, &scan.outflows, it));
            let inflows = if is_explained {
                Vec::new()
            } else {
                chain.inflows(asset, payer, after.number + 1, to.number).await?
            };

            let (outflows, head, low) = (scan.outflows, balance.map(|it| (head.timestamp, it)), low.clone());
            let (after_number, lost_filter) = (after.number, lost_filter.clone());
            let scanned = ScannedBlocks {
                from,
                after: after_number,
                to,
                outflows,
                inflows,
                undone_after,
                head,
                low,
                lost_filter,
            };
            let now = self.host.clock.now();
            let Some(changes) = self.store.write(move |tx| resolve::apply_logs(tx, wallet.id, &scanned, now)).await?
            else {
                return Ok(());
            };
            if is_rewound {
                tracing::warn!(role = ROLE, network = %chain.network(), block = after.number, "the chain was reorganised");
                self.host.metrics.event(ROLE, "reorg");
            }
            self.log_changes(&changes, chain);
            if is_done {
                return Ok(());
            }
            from = Some(to);
        }
    }

    /// Reads the state of every reservation that has expired by `head`, or that a log says was cancelled.
    async fn resolve_due_holds(&self, chain: &Chain, wallet: i64, head: Block) -> Result<(), ReconcileError> {
        loop {
            let due =
                self.store.read(move |tx| resolve::due(tx, wallet, head.timestamp, STATE_READS_PER_COMMIT)).await?;
            if due.is_empty() {
                return Ok(());
            }
            let fates = chain.fates_at(&due, &head).await?;
            let fates: Vec<_> = due.iter().map(|authorization| authorization.nonce).zip(fates).collect();
            let now = self.host.clock.now();
            let changes = self.store.write(move |tx| resolve::apply_fates(tx, wallet, &fates, head, now)).await?;
            self.log_changes(&changes, chain);
        }
    }

    /// After a reorganisation: the highest block up to which recorded captures are still on the chain. Those up to
    /// `confirmed` are known to be.
    async fn last_canonical_capture(
        &self,
        chain: &Chain,
        wallet: i64,
        confirmed: Cursor,
    ) -> Result<u64, ReconcileError> {
        let mut before = i64::MAX.unsigned_abs();
        while let Some(block) =
            self.store.read(move |tx| postings::last_capture(tx, wallet, confirmed.number, before)).await?
        {
            if chain.block(block.number).await?.hash == block.hash {
                return Ok(block.number);
            }
            before = block.number;
        }
        Ok(confirmed.number)
    }

    fn log_changes(&self, changes: &Changes, chain: &Chain) {
        let network = chain.network();
        for (receipt, state) in &changes.moved {
            tracing::debug!(role = ROLE, %network, %receipt, %state, "reconciled");
        }
        for receipt in &changes.untraced {
            tracing::warn!(role = ROLE, %network, %receipt, "a nonce was spent with no transfer that can be tied to it; its maximum stays in the budget");
            self.host.metrics.event(ROLE, "untraced_payment");
        }
        for alert in &changes.alerts {
            let (pay_to, units) = alert.transfer.unzip();
            tracing::error!(
                role = ROLE,
                alert = %alert.kind,
                %network,
                transaction = %alert.transaction,
                pay_to = pay_to.map(tracing::field::display),
                units,
                receipt = alert.receipt.map(tracing::field::display),
                "money left the wallet otherwise than the ledger expected",
            );
            self.host.metrics.event(ROLE, alert.kind.into());
        }
    }
}

async fn balance(
    chain: &Chain,
    WalletKey { asset, payer, .. }: WalletKey,
    head: &Block,
) -> Result<Balance, ChainError> {
    let final_units = chain.balance(asset, payer, head).await?;
    let newest = match chain.finality() {
        Finality::Latest => *head,
        Finality::Safe | Finality::Finalized => chain.with_finality(Finality::Latest).head().await?,
    };
    let latest_units = if newest == *head { final_units } else { chain.balance(asset, payer, &newest).await? };
    let allowed = chain.allowance(asset, payer, &newest).await?;
    // With nothing allowed now, nothing is left, whatever was allowed before.
    let final_allowed =
        if newest == *head || allowed == 0 { allowed } else { chain.allowance(asset, payer, head).await? };
    let allowance = Some(Reading { final_units: final_allowed, latest_units: allowed });
    Ok(Balance { tokens: Reading { final_units, latest_units }, allowance, at: newest.timestamp })
}
