//! Asks the chain, once after each start, whether the wallets made payments that the ledger lacks.
//!
//! The signer's record shows that sooner, and is compared with every proposal. But it may have been restored too.

use std::collections::BTreeSet;

use bursar_chain::{Chain, Finality};
use bursar_gate::Policy;
use bursar_store::{Store, StoreError};
use jiff::Timestamp;
use tokio::sync::OnceCell;

use crate::{
    Authority, ReconcileError,
    ledger::{
        strays::{self, Suspicion},
        wallets::Wallet,
    },
};

/// How far the chain's clock may be ahead of the authority's.
const CLOCK_SKEW_SECONDS: u64 = 60;

/// What the ledger held when this process first looked.
#[derive(Default)]
pub struct Inherited {
    /// When that was, and the wallets whose history had been read.
    wallets: OnceCell<(u64, BTreeSet<i64>)>,
    /// Set once those wallets have been compared with the chain.
    compared: OnceCell<()>,
}

impl Authority {
    /// Succeeds once the chain's evidence is in the ledger, whichever way it points. Nothing is permitted before.
    pub(crate) async fn compare_with_chain(&self) -> Result<(), ReconcileError> {
        let compare = async || {
            let settings = self.settings.load_full();
            for wallet in self.store.read(Wallet::all).await? {
                let key = wallet.key;
                let is_spent =
                    settings.policy.assets().iter().any(|it| (it.network, it.address) == (key.network, key.asset));
                let suspicion = self.suspicion(wallet.id, &settings.policy).await?;
                if let (true, Some(chain), Some(suspicion)) = (is_spent, self.chains.get(key.network), suspicion) {
                    look_for_strays(&self.store, chain, wallet, Some(suspicion), self.host.clock.now()).await?;
                }
            }
            Ok(())
        };
        self.inherited.compared.get_or_try_init(compare).await.copied()
    }

    /// Which of a wallet's strays would show that the ledger is behind. None can, if this process was first to read it.
    pub(crate) async fn suspicion(&self, wallet: i64, policy: &Policy) -> Result<Option<Suspicion>, StoreError> {
        let first_look = async || {
            let read_before = self.store.read(Wallet::all).await?.into_iter().filter(|it| it.cursor.is_some());
            Ok::<_, StoreError>((self.host.clock.seconds(), read_before.map(|it| it.id).collect()))
        };
        let (started_at, wallets) = self.inherited.wallets.get_or_try_init(first_look).await?;
        Ok(wallets.contains(&wallet).then(|| Suspicion {
            payees: policy.payees().map(|(_, payee)| payee).collect(),
            until: started_at + policy.max_validity().as_secs() + CLOCK_SKEW_SECONDS,
        }))
    }
}

/// Records a wallet's strays up to the newest block. It does not wait for finality, and settles nothing.
pub(crate) async fn look_for_strays(
    store: &Store,
    chain: &Chain,
    wallet: Wallet,
    suspicion: Option<Suspicion>,
    now: Timestamp,
) -> Result<(), ReconcileError> {
    let (Some(mut cursor), key) = (wallet.cursor, wallet.key) else { return Ok(()) };
    let head = chain.with_finality(Finality::Latest).head().await?;
    while cursor.number < head.number {
        let scan = match chain.scan(key.asset, key.payer, cursor, &head).await {
            Ok(scan) => scan,
            // With no logs to read, the balance must do: no more may be missing from it than the ledger holds.
            Err(no_logs) => {
                let least = wallet.balance.map_or(0, |it| it.final_units.saturating_sub(wallet.held_units));
                let is_explained = chain.balance(key.asset, key.payer, &head).await? >= least;
                return if is_explained { Ok(()) } else { Err(no_logs.into()) };
            }
        };
        let (outflows, suspicion) = (scan.outflows, suspicion.clone());
        if !outflows.is_empty() {
            store.write(move |tx| strays::note(tx, wallet.id, &outflows, suspicion.as_ref(), now)).await?;
        }
        cursor = scan.cursor;
    }
    Ok(())
}
