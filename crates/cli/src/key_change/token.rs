//! One token's part in a key change: its money, and Permit2's allowance.

use alloy_primitives::{B256, keccak256};
use anyhow::{Context, bail};
use bursar_authority::key_change::KeyChange;
use bursar_chain::{Block, Chain, ChainError};
use bursar_host::Clock;
use bursar_money::Asset;
use bursar_scheme::eip3009::abi::authorizationStateCall;
use bursar_signer::Settings;
use jiff::Timestamp;

use crate::allow::submit_allowance;
use crate::submit::{GasPayers, Message};
use crate::terminal::say;

/// A sweep reverts if a payment has taken part of its money first, and is then made again for what is left.
const SWEEP_TRIES: usize = 3;
const MAX_SWEEPS: u32 = 1000;

pub(super) struct Token<'a> {
    pub asset: Asset,
    pub chain: Chain,
    pub old: &'a Settings,
    pub new: &'a Settings,
    pub change: KeyChange,
    pub gas_payers: &'a GasPayers<'a>,
}

/// How much a sweep takes from the old wallet.
#[derive(Clone, Copy)]
pub(super) enum Share {
    /// So much that the two wallets have the same to spend, since either may be paying.
    Half,
    /// All that no signed payment can still take.
    Unreserved,
    All,
}

/// The old wallet at one block.
struct OldFunds {
    block: Block,
    balance_units: u128,
    /// What signed payments can still take.
    reserved_units: u128,
    /// When the last of those expires.
    reserved_until: u64,
}

impl Token<'_> {
    async fn old_funds(&self) -> anyhow::Result<OldFunds> {
        let (mut held, block) = (self.change.held(&self.asset).await?, self.chain.head().await?);
        let account = bursar_chain::TokenAccount { token: self.asset.address, owner: self.old.payer() };
        held.retain(|it| it.valid_before > block.timestamp);
        let funds = self.chain.funds(account, &held, block).await?;
        held.retain(|it| !funds.spent.contains(&it.nonce));
        Ok(OldFunds {
            block,
            balance_units: funds.balance_units,
            reserved_units: held.iter().fold(0, |sum, it| it.max_units.saturating_add(sum)),
            reserved_until: held.iter().map(|it| it.valid_before).max().unwrap_or(0),
        })
    }

    /// Moves money to the new wallet, and waits until a block shows it.
    pub async fn sweep(&self, share: Share) -> anyhow::Result<()> {
        let Self { asset, chain, old, new, .. } = self;
        for _ in 0..SWEEP_TRIES {
            let OldFunds { block, balance_units, reserved_units, .. } = self.old_funds().await?;
            let unreserved = balance_units.saturating_sub(reserved_units);
            let units = match share {
                Share::Half => unreserved.saturating_sub(chain.balance(asset.address, new.payer(), &block).await?) / 2,
                Share::Unreserved => unreserved,
                Share::All => balance_units,
            };
            if units == 0 {
                return Ok(());
            }
            let nonce = self.unused_nonce(&block).await?;
            let own_gas = GasPayers { facilitator: None, wallets: vec![old] };
            let gas_payers = if nonce.is_some() { self.gas_payers } else { &own_gas };
            let signed =
                old.sign_sweep(new, asset, units, nonce.unwrap_or_default(), Clock::system().seconds()).await?;
            let (transaction, sender) = gas_payers.send(Message::Sweep(&signed), asset, chain).await?;
            if Message::Sweep(&signed).mined(transaction, chain).await?.0 {
                say!("   Moved {} on {} in {transaction}, with gas from {sender}.", asset.show(units), asset.network);
                return Ok(());
            }
        }
        bail!("the transfer reverted {SWEEP_TRIES} times")
    }

    /// Waits until each payment that the old key has signed is settled or has expired.
    pub async fn wait_for_payments(&self) -> anyhow::Result<()> {
        let mut funds = self.old_funds().await?;
        if funds.reserved_units > 0 {
            let (reserved, until) = (self.asset.show(funds.reserved_units), funds.reserved_until.try_into()?);
            let until = Timestamp::from_second(until)?;
            say!("   Signed payments can still take {reserved}. Waiting for them, until {until} at most.");
        }
        while funds.reserved_units > 0 {
            tokio::time::sleep(self.chain.poll_interval()).await;
            funds = self.old_funds().await?;
        }
        Ok(())
    }

    /// Gives the new wallet what is left of the old one's allowance, unless it has one of its own.
    pub async fn carry_allowance(&self) -> anyhow::Result<()> {
        let (left, given) = (self.allowance_of(self.old).await?, self.allowance_of(self.new).await?);
        if left == 0 || given > 0 { Ok(()) } else { self.set_allowance(self.new, left).await }
    }

    pub async fn revoke_old_allowance(&self) -> anyhow::Result<()> {
        if self.allowance_of(self.old).await? == 0 { Ok(()) } else { self.set_allowance(self.old, 0).await }
    }

    async fn allowance_of(&self, wallet: &Settings) -> Result<u128, ChainError> {
        self.chain.allowance(self.asset.address, wallet.payer(), &self.chain.head().await?).await
    }

    async fn set_allowance(&self, wallet: &Settings, units: u128) -> anyhow::Result<()> {
        let Self { asset, chain, gas_payers, .. } = self;
        let bounded = wallet.bound_allowance(asset, &format!("{units} units"))?;
        submit_allowance(wallet, bounded, asset, chain, gas_payers, |line| say!("   {line}")).await
    }

    /// The first of a fixed series that is unused at `block`. So a run that follows a crash repeats the nonce of a sweep
    /// that is still pending, and only one of the two can land. `None` if the token does not have EIP-3009.
    async fn unused_nonce(&self, block: &Block) -> anyhow::Result<Option<B256>> {
        let (authorizer, successor) = (self.old.payer(), self.new.payer());
        for index in 0..MAX_SWEEPS {
            let nonce = keccak256([b"bursar/sweep/v1", &successor[..], &index.to_be_bytes()].concat());
            match self.chain.view(block, self.asset.address, authorizationStateCall { authorizer, nonce }).await {
                Ok(true) => {}
                Ok(false) => return Ok(Some(nonce)),
                Err(ChainError::Rejected(_) | ChainError::Malformed(_)) => return Ok(None),
                Err(error) => return Err(error).context("cannot read the wallet's nonces"),
            }
        }
        Ok(None)
    }
}
