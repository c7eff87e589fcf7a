//! Reads what a wallet has at the newest block, so that a top-up or a withdrawal shows before it is final.

use std::time::Duration;

use bursar_chain::{Block, Chain, Finality};
use bursar_receipt::Payment;
use tokio::time::{Instant, sleep_until, timeout};

use crate::ledger::wallets::{Wallet, WalletKey};
use crate::ledger::{balances, open_holds};
use crate::{Authority, ReconcileError};

/// How long a purchase waits for its wallet to be read.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// The most rest between two reads for purchases that the wallet seems unable to pay for.
const LONGEST_REST: Duration = Duration::from_secs(1);
/// The most holds whose nonces are read for a purchase. Any others count as unspent.
const MAX_NONCES: usize = 30_000;
/// The most whose nonces are read unasked: one call's worth, or a few where each costs a call.
const ROUTINE_NONCES: usize = 298;
const ROUTINE_NONCES_WITHOUT_MULTICALL: usize = 4;

impl Authority {
    /// Tries once to read a wallet before its first payment. Budgets do not depend on that, so it may fail.
    pub(crate) async fn read_first_funds(&self, chain: &Chain, key: WalletKey) {
        let read = async {
            let wallet = self.open_wallet(key).await?;
            if wallet.balance.is_none() {
                self.read_funds(chain, wallet, None, MAX_NONCES).await?;
            }
            // The books must open at a block before that payment, even if our clock is ahead of the chain's.
            if wallet.cursor.is_none() {
                self.book_transfers(chain, wallet, &chain.head().await?, None).await?;
            }
            Ok::<_, ReconcileError>(())
        };
        let first_read = self.first_reads.lock().entry(key).or_default().clone();
        first_read.get_or_init(async || drop(timeout(READ_TIMEOUT, read).await)).await;
    }

    /// Reads the wallet again for a payment that it seems unable to make. If the chain cannot be read, the last
    /// reading decides.
    pub(crate) async fn refresh_funds(&self, payment: &Payment) {
        let Some(chain) = self.chains.get(payment.network) else { return };
        let (key, asked_at) = (payment.into(), Instant::now());
        let last_refresh = self.refreshes.lock().entry(key).or_default().clone();
        let refresh = async {
            // Calls that wait here together share the next read.
            let mut began_at = last_refresh.lock().await;
            if let Some(began_at) = *began_at {
                if began_at > asked_at {
                    return Ok(());
                }
                sleep_until(began_at + chain.poll_interval().min(LONGEST_REST)).await;
            }
            *began_at = Some(Instant::now());
            let Some(wallet) = self.store.read(move |tx| Wallet::find(tx, key)).await? else { return Ok(()) };
            // An agent may loop on an empty wallet. If no hold is left to settle, the balance alone shows any change.
            let settled = wallet.balance.filter(|it| it.tokens.spent_units == wallet.held_units);
            if let Some(balance) = settled.filter(|_| !payment.needs_allowance())
                && chain.newest_balance(wallet.account()).await? == balance.tokens.units
            {
                return Ok(());
            }
            self.read_funds(chain, wallet, None, MAX_NONCES).await
        };
        drop(timeout(READ_TIMEOUT, refresh).await);
    }

    /// Reads the wallet's funds if its books or its balance have changed.
    pub(super) async fn follow_funds(
        &self,
        chain: &Chain,
        wallet: Wallet,
        head: &Block,
        have_books_changed: bool,
    ) -> Result<(), ReconcileError> {
        let settings = self.settings.load();
        let low = settings.notifications.low_wallet(wallet.key.network, wallet.key.asset).map(|(_, units)| units);
        drop(settings);
        let known = wallet.balance.filter(|it| it.allowance.is_some()).map(|it| it.tokens.units);
        // The mark for a low wallet may have changed since the balance did.
        let known = known.filter(|units| low.is_some_and(|low| *units < low) == wallet.is_low);
        if let Some(units) = known.filter(|_| !have_books_changed)
            && chain.newest_balance(wallet.account()).await? == units
        {
            return Ok(());
        }
        if chain.finality() == Finality::Latest {
            // Every hold that is spent at this block has just been captured.
            return self.read_funds(chain, wallet, Some(*head), 0).await;
        }
        let nonces = if chain.has_multicall() { ROUTINE_NONCES } else { ROUTINE_NONCES_WITHOUT_MULTICALL };
        self.read_funds(chain, wallet, None, nonces).await
    }

    /// Reads and stores the funds at `block`, or else at the newest, with the nonces of up to so many holds.
    async fn read_funds(
        &self,
        chain: &Chain,
        wallet: Wallet,
        block: Option<Block>,
        max_nonces: usize,
    ) -> Result<(), ReconcileError> {
        let (id, WalletKey { network, asset, .. }) = (wallet.id, wallet.key);
        let block = match block {
            Some(block) => block,
            None => chain.with_finality(Finality::Latest).head().await?,
        };
        let holds = self.store.read(move |tx| open_holds::oldest(tx, id, max_nonces)).await?;
        let has_all = holds.len() < max_nonces;
        let obligations: Vec<_> = holds.iter().map(|hold| hold.obligation).collect();
        let funds = chain.funds(wallet.account(), &obligations, block).await?;
        let (low, now) = (self.settings.load().notifications.low_wallet(network, asset), self.host.clock.seconds());
        Ok(self.store.write(move |tx| balances::record(tx, id, &funds, has_all, low.as_ref(), now)).await?)
    }
}
