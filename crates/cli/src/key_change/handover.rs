//! The steps by which one wallet gives way to another, in the ledger and in every token.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use bursar_authority::key_change::{KeyChange, KeyChangeStep};
use bursar_host::Clock;
use bursar_signer::Settings;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::setup::Setup;
use super::token::{Share, Token};
use crate::submit::GasPayers;
use crate::terminal::say;

/// A signer notices new files within a second and a half, and a gateway trusts its last answer for two seconds more.
const SWITCH_TIME: Duration = Duration::from_secs(5);

pub(super) struct Handover<'a> {
    change: KeyChange,
    tokens: Vec<Token<'a>>,
}

impl<'a> Handover<'a> {
    /// The ledger hears of the change before any money moves, so that no move is taken for a theft.
    pub async fn begin(
        setup: &Setup,
        [old, new]: [&'a Settings; 2],
        gas_payers: &'a GasPayers<'a>,
    ) -> anyhow::Result<Self> {
        let (payers, (assets, unreachable)) = ([old.payer(), new.payer()], setup.tokens_of(old.payer()).await?);
        for token in unreachable {
            say!("   {} may also have {token}. To move it, declare it and its `rpc`, and use --resume.", payers[0]);
        }
        let watched = join_all(assets.iter().map(async |(asset, chain)| {
            let now = Clock::system().seconds();
            (asset.clone(), chain.head().await.map_or(now, |head| head.timestamp.min(now)))
        }));
        let watched = watched.await;
        let change = KeyChange::begin(setup.ledger.clone(), payers, watched, &setup.by, Timestamp::now()).await?;
        let token = |(asset, chain)| Token { asset, chain, old, new, change: change.clone(), gas_payers };
        Ok(Self { tokens: assets.into_iter().map(token).collect(), change })
    }

    pub async fn sweep(&self, share: Share) -> anyhow::Result<()> {
        self.for_each(async |token| token.sweep(share).await).await
    }

    /// An allowance holds nothing up, since one that was set elsewhere may be beyond what Bursar can sign.
    pub async fn carry_allowances(&self) {
        if let Err(error) = self.for_each(Token::carry_allowance).await {
            say!(
                "   Warning: the new wallet has not got Permit2's allowance. Set it with `bursar wallet allow`. {error}"
            );
        }
    }

    /// Waits until the old wallet has had no new purchase for as long as a signer takes to change keys.
    pub async fn wait_for_signers(&self) -> anyhow::Result<()> {
        let (began, mut newest, mut has_told) = (Instant::now(), self.change.newest_hold().await?, false);
        let mut last_purchase = began;
        while last_purchase.elapsed() < SWITCH_TIME {
            sleep(SWITCH_TIME / 50).await;
            let seen = self.change.newest_hold().await?;
            if seen > newest {
                (newest, last_purchase) = (seen, Instant::now());
            }
            if began.elapsed() > SWITCH_TIME * 3 && !std::mem::replace(&mut has_told, true) {
                say!("   A signer still pays from the old wallet. Waiting until every signer has the new key.");
            }
        }
        Ok(())
    }

    /// Has the authority permit no more from the old wallet.
    pub async fn retire(&self) -> anyhow::Result<()> {
        Ok(self.change.advance(KeyChangeStep::Retired, Timestamp::now()).await?)
    }

    /// Empties the old wallet. Unless that is urgent, its signed payments are first settled or have expired.
    pub async fn finish(&self, is_urgent: bool) -> anyhow::Result<()> {
        if !is_urgent {
            self.sweep(Share::Unreserved).await?;
            self.for_each(Token::wait_for_payments).await?;
        }
        self.sweep(Share::All).await?;
        if let Err(error) = self.for_each(Token::revoke_old_allowance).await {
            say!("   Warning: the old wallet, which is empty, still has Permit2's allowance. {error}");
        }
        Ok(self.change.advance(KeyChangeStep::Finished, Timestamp::now()).await?)
    }

    /// Takes a step for every token, even after it has failed for one. No network waits for another, but the tokens of
    /// one take turns, since their transactions may have one sender.
    async fn for_each(&self, step: impl AsyncFn(&Token<'a>) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let networks = BTreeSet::from_iter(self.tokens.iter().map(|token| token.asset.network));
        let by_network = join_all(networks.into_iter().map(async |network| {
            let mut outcomes = Vec::new();
            for token in self.tokens.iter().filter(|token| token.asset.network == network) {
                outcomes.push(step(token).await.map_err(|error| error.context(token.asset.to_string())));
            }
            outcomes
        }));
        all_succeeded(by_network.await.into_iter().flatten().collect())
    }
}

/// Fails with every error, each on a line.
pub(super) fn all_succeeded(outcomes: Vec<anyhow::Result<()>>) -> anyhow::Result<()> {
    let faults = Vec::from_iter(outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}
