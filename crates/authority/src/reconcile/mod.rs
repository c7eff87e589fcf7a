//! Brings the ledger into line with the chain.
//!
//! A look at a wallet has three parts, and each runs even if another fails: book its transfers, read the nonces of its
//! expired holds, and read its funds. Only a nonce's state releases a hold. Every step can be repeated, so any number
//! of instances may look at once.

mod changes;
mod funds;
mod pace;
mod transfers;
mod trouble;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use bursar_chain::{B256, Block, Chain, Fate};
use bursar_money::Address;
use bursar_store::{StoreError, Tx};

use self::pace::{Outlook, Pace};
use self::transfers::Quiet;
use self::trouble::Failures;
use crate::ledger::open_holds::{self, HoldTimes};
use crate::ledger::resolve;
use crate::ledger::wallets::{Wallet, WalletKey};
use crate::{Authority, ReconcileError};

const STATE_READS_PER_COMMIT: usize = 500;

/// What one network's loop remembers between its looks.
#[derive(Default)]
struct Memory {
    /// For each wallet, how far beyond its cursor nothing has happened. An idle wallet's progress is not stored.
    quiet: BTreeMap<i64, Quiet>,
    /// Counts the idle looks, which take the wallets in turn.
    idle_looks: usize,
}

/// How the parts of a look went. Each holds its first error.
struct Look {
    books: Result<(), ReconcileError>,
    funds: Result<(), ReconcileError>,
}

impl Authority {
    /// Reconciles every network once, and stores how far it has read.
    pub async fn reconcile(&self) -> Result<(), ReconcileError> {
        let mut look = Look::new();
        for chain in self.chains.iter() {
            let wallets = self.wallets_on(chain).await?;
            if wallets.is_empty() {
                continue;
            }
            match chain.head().await {
                Ok(head) => {
                    for (wallet, _) in wallets {
                        look.add(self.look_at(chain, wallet, &head, None).await);
                    }
                }
                Err(error) => look.add(Look::failed(error.into())),
            }
        }
        look.books.and(look.funds)
    }

    /// Watches `payer` in each of the policy's assets from now on, rather than from its first purchase.
    pub async fn watch(&self, payer: Address) -> Result<(), StoreError> {
        for asset in self.settings.load_full().policy.assets() {
            self.open_wallet(WalletKey { network: asset.network, asset: asset.address, payer }).await?;
        }
        Ok(())
    }

    pub(crate) async fn keep_reconciling(self, chain: Chain) {
        let (mut pace, mut memory) = (Pace::new(chain.poll_interval(), chain.finality()), Memory::default());
        let mut failures = Failures::new(&self.host, &chain);
        loop {
            if pace.is_time(self.purchases.get(&chain.network()).map_or(0, |count| count.load(Relaxed))) {
                let look = self.look_at_network(&chain, &mut pace, &mut memory).await;
                if let Some(look) = look.unwrap_or_else(|error| Some(Look::failed(error))) {
                    failures.note(look.books.as_ref().err(), look.funds.as_ref().err(), pace.standstill());
                    pace.looked(look.books.and(look.funds).is_ok());
                }
            }
            tokio::time::sleep(chain.poll_interval()).await;
        }
    }

    /// `None` if there is nothing to look at yet.
    async fn look_at_network(
        &self,
        chain: &Chain,
        pace: &mut Pace,
        memory: &mut Memory,
    ) -> Result<Option<Look>, ReconcileError> {
        let wallets = self.wallets_on(chain).await?;
        if wallets.is_empty() {
            return Ok(None);
        }
        let head = chain.head().await?;
        let outlook = |wallets: &[(Wallet, Option<HoldTimes>)]| {
            let holds = wallets.iter().filter_map(|(_, holds)| *holds).reduce(HoldTimes::merge);
            Outlook { head, holds, now: self.host.clock.seconds() }
        };
        let is_new = wallets.iter().any(|(wallet, _)| wallet.cursor.is_none());
        if !pace.is_worth_looking(outlook(&wallets)) && !is_new {
            return Ok(None);
        }

        // With nothing to wait for, one wallet is looked at each time, so that idling costs the same for any number.
        let is_busy = |(wallet, holds): &(Wallet, Option<HoldTimes>)| {
            wallet.cursor.is_none() || holds.is_some_and(|holds| holds.are_reached_by(&head))
        };
        let idle: Vec<_> = wallets.iter().filter(|it| !is_busy(it)).collect();
        let turn = pace.take_idle_turn().then(|| idle.get(memory.idle_looks % idle.len().max(1))).flatten();
        memory.idle_looks += usize::from(turn.is_some());

        let mut look = Look::new();
        for entry @ (wallet, _) in wallets.iter().filter(|it| is_busy(it)).chain(turn.copied()) {
            let quiet = memory.quiet.entry(wallet.id).or_default();
            quiet.expects_payments = is_busy(entry);
            look.add(self.look_at(chain, *wallet, &head, Some(quiet)).await);
        }
        pace.plan(outlook(&self.wallets_on(chain).await?));
        Ok(Some(look))
    }

    /// With `quiet`, nothing is stored unless something has happened.
    async fn look_at(&self, chain: &Chain, wallet: Wallet, head: &Block, quiet: Option<&mut Quiet>) -> Look {
        let is_thorough = quiet.is_none();
        let booked = self.book_transfers(chain, wallet, head, quiet).await;
        let resolved = self.resolve_due_holds(chain, wallet.id, *head).await;
        let has_changed = is_thorough || [&booked, &resolved].iter().any(|it| matches!(it, Ok(true)));
        let funds = self.follow_funds(chain, wallet, head, has_changed).await;
        Look { books: booked.and(resolved).map(drop), funds }
    }

    /// Reads the state of every hold that has expired by `head`, or that a log says was cancelled. Says whether there
    /// were any.
    async fn resolve_due_holds(&self, chain: &Chain, wallet: i64, head: Block) -> Result<bool, ReconcileError> {
        let mut outcome = Ok(false);
        loop {
            let due = move |tx: &mut Tx| open_holds::due(tx, wallet, head.timestamp, STATE_READS_PER_COMMIT);
            let due = self.store.read(due).await?;
            if due.is_empty() {
                return outcome;
            }
            // The unspent ones are released first, so that they never wait on the search for another's transaction.
            let states = chain.spent(Vec::from_iter(due.iter().map(|hold| &hold.obligation)), &head).await?;
            let (spent, unspent): (Vec<_>, Vec<_>) = due.into_iter().zip(states).partition(|(_, is_spent)| *is_spent);
            let fates = unspent.iter().map(|(hold, _)| (hold.nonce, hold.fate_if_unspent(&head))).collect();
            self.apply_fates(chain, wallet, fates, head).await?;

            let spent: Vec<_> = spent.into_iter().map(|(hold, _)| hold).collect();
            let traced = chain.fates_at(&spent, &head).await;
            outcome = outcome.and(traced.as_ref().map(|_| true).map_err(|error| error.clone().into()));
            let fates = traced.unwrap_or_else(|_| vec![Fate::Open; spent.len()]);
            self.apply_fates(chain, wallet, spent.iter().map(|hold| hold.nonce).zip(fates).collect(), head).await?;
        }
    }

    async fn apply_fates(
        &self,
        chain: &Chain,
        wallet: i64,
        fates: Vec<(B256, Fate)>,
        head: Block,
    ) -> Result<(), StoreError> {
        if !fates.is_empty() {
            let now = self.host.clock.now();
            let changes = self.store.write(move |tx| resolve::apply_fates(tx, wallet, &fates, head, now)).await?;
            self.log_changes(&changes, chain);
        }
        Ok(())
    }

    async fn wallets_on(&self, chain: &Chain) -> Result<Vec<(Wallet, Option<HoldTimes>)>, StoreError> {
        let network = chain.network();
        let read = self.store.read(move |tx| {
            let wallets = Wallet::all(tx)?.into_iter().filter(|wallet| wallet.key.network == network);
            wallets.map(|wallet| Ok((wallet, open_holds::times(tx, wallet.id)?))).collect()
        });
        read.await
    }
}

impl Look {
    fn new() -> Self {
        Self { books: Ok(()), funds: Ok(()) }
    }

    fn failed(error: ReconcileError) -> Self {
        Self { books: Err(error.clone()), funds: Err(error) }
    }

    fn add(&mut self, other: Self) {
        self.books = self.books.clone().and(other.books);
        self.funds = self.funds.clone().and(other.funds);
    }
}
