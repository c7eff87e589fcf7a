//! Asks the chain, once after each start, whether the wallets made payments that the ledger lacks.
//!
//! The signer's record shows that sooner, and is compared with every proposal. But it may have been restored too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bursar_chain::{Block, Chain, ChainError, Cursor, Finality, Scan};
use bursar_gate::Policy;
use bursar_host::Backoff;
use bursar_store::{Store, StoreError};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::ledger::evidence;
use crate::ledger::strays::{self, Suspicion};
use crate::ledger::wallets::{Wallet, WalletKey};
use crate::{Authority, ReconcileError};

/// A wallet that first appears this long after the start is new, and not one that the ledger has forgotten.
const NEW_AFTER_SECONDS: u64 = 86_400;
/// A provider that fails once, as at a block that has only just been made, is not yet one that serves no logs.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(400), Duration::from_secs(1));

/// What this process has compared with the chain.
pub struct Comparisons {
    started_at: u64,
    inherited: OnceCell<Inherited>,
    /// Set for each wallet before it first pays.
    done: Mutex<BTreeMap<WalletKey, Arc<OnceCell<()>>>>,
}

/// What the ledger held when this process first looked.
struct Inherited {
    /// The wallets whose history had been read.
    wallets: BTreeSet<i64>,
    /// When it had last recorded anything. A backup was taken no earlier.
    last_active: Option<u64>,
}

impl Comparisons {
    pub fn new(started_at: u64) -> Self {
        Self { started_at, inherited: OnceCell::new(), done: Mutex::default() }
    }
}

impl Authority {
    /// Succeeds once the chain's evidence is in the ledger, whichever way it points. `paying` pays nothing before.
    pub(crate) async fn compare_with_chain(&self, paying: WalletKey) -> Result<(), ReconcileError> {
        let compare = async || {
            let settings = self.settings.load_full();
            self.open_wallet(paying).await?;
            for wallet in self.store.read(Wallet::all).await? {
                let key = wallet.key;
                let is_spent =
                    settings.policy.assets().iter().any(|it| (it.network, it.address) == (key.network, key.asset));
                let suspicion = self.suspicion(&wallet, &settings.policy).await?;
                if let (true, Some(chain), Some(suspicion)) = (is_spent, self.chains.get(key.network), suspicion) {
                    look_for_strays(&self.store, chain, wallet, &suspicion, self.host.clock.now()).await?;
                }
            }
            Ok(())
        };
        let done = self.comparisons.done.lock().entry(paying).or_default().clone();
        done.get_or_try_init(compare).await.copied()
    }

    /// Which of a wallet's strays would show that the ledger is behind. None can, if it has no past in this ledger.
    pub(crate) async fn suspicion(&self, wallet: &Wallet, policy: &Policy) -> Result<Option<Suspicion>, StoreError> {
        let started_at = self.comparisons.started_at;
        let has_past = wallet.watched_since < started_at || self.inherited().await?.wallets.contains(&wallet.id);
        Ok(has_past.then(|| Suspicion::of_start_at(started_at, policy)))
    }

    /// A wallet that the ledger does not know may have paid since a backup, so it is watched from before any could be.
    pub(crate) async fn open_wallet(&self, key: WalletKey) -> Result<Wallet, StoreError> {
        let (now, last_active) = (self.host.clock.seconds(), self.inherited().await?.last_active);
        let since = last_active.filter(|_| now < self.comparisons.started_at + NEW_AFTER_SECONDS).unwrap_or(now);
        self.store.write(move |tx| Wallet::open(tx, key, since)).await
    }

    async fn inherited(&self) -> Result<&Inherited, StoreError> {
        let started_at = self.comparisons.started_at;
        let first_look = || {
            self.store.read(move |tx| {
                let wallets = Wallet::all(tx)?.into_iter().filter(|it| it.cursor.is_some()).map(|it| it.id).collect();
                Ok(Inherited { wallets, last_active: evidence::last_written_before(tx, started_at)? })
            })
        };
        self.comparisons.inherited.get_or_try_init(first_look).await
    }
}

/// Records a wallet's strays up to the newest block. It does not wait for finality, and settles nothing.
pub(crate) async fn look_for_strays(
    store: &Store,
    chain: &Chain,
    wallet: Wallet,
    suspicion: &Suspicion,
    now: Timestamp,
) -> Result<(), ReconcileError> {
    let head = chain.with_finality(Finality::Latest).head().await?;
    let mut cursor = match wallet.cursor {
        Some(cursor) => cursor,
        None => chain.block_before(wallet.watched_since, &head).await?.into(),
    };
    while cursor.number < head.number {
        let scan = match scan_patiently(chain, wallet.key, cursor, &head).await {
            Ok(scan) => scan,
            // With no logs to read, the balance must do: no more may be missing from it than the ledger holds.
            Err(no_logs) => {
                let least = wallet.balance.map_or(0, |it| it.tokens.final_units.saturating_sub(wallet.held_units));
                let is_explained = chain.balance(wallet.key.asset, wallet.key.payer, &head).await? >= least;
                return if is_explained { Ok(()) } else { Err(no_logs.into()) };
            }
        };
        let (outflows, suspicion) = (scan.outflows, suspicion.clone());
        if !outflows.is_empty() {
            store.write(move |tx| strays::note(tx, wallet.id, &outflows, Some(&suspicion), now)).await?;
        }
        cursor = scan.cursor;
    }
    Ok(())
}

async fn scan_patiently(chain: &Chain, wallet: WalletKey, after: Cursor, head: &Block) -> Result<Scan, ChainError> {
    BACKOFF.retry(3, || chain.scan(wallet.asset, wallet.payer, after, head), |_| true).await
}
