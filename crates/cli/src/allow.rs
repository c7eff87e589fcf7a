//! `bursar wallet allow`: sets how much Permit2 may take from the wallet.

use std::path::Path;

use alloy_primitives::{B256, U64, keccak256};
use anyhow::{Context, bail, ensure};
use bursar_chain::{Block, Chain, ChainError, Finality, RpcCall};
use bursar_host::Clock;
use bursar_money::{Asset, AssetRef};
use bursar_scheme::permit2::abi::Token::noncesCall;
use bursar_signer::{GasTerms, SignedAllowance};
use bursar_store::Store;
use serde_json::json;

use crate::config::{Deployment, Loaded};
use crate::failure::mistake;
use crate::terminal::say;

/// How long past the permit's deadline to wait, since the node may lag and the chain's clock is not ours.
const WAIT_MARGIN_SECONDS: u64 = 30;

#[derive(clap::Subcommand)]
pub(crate) enum WalletAction {
    /// Sets how much Permit2 may take from the wallet, for `upto` and Permit2 payments. It needs the signer's key
    Allow {
        /// The new allowance, such as '$20' or '20 USDC'. It replaces the old one, and 0 revokes it
        amount: String,
        /// The token, as NETWORK/SYMBOL, if the signer lists several
        #[arg(long)]
        asset: Option<AssetRef>,
    },
}

impl WalletAction {
    pub(crate) async fn run(self, file: &Path) -> anyhow::Result<()> {
        let Self::Allow { amount, asset } = self;
        set_allowance(file, &amount, asset.as_ref(), |line| say!("{line}")).await
    }
}

/// Gives `tell` a line when the transaction is sent, and another when it is mined.
pub(crate) async fn set_allowance(
    file: &Path,
    amount: &str,
    asset: Option<&AssetRef>,
    tell: impl Fn(String),
) -> anyhow::Result<()> {
    let (loaded, clock) = (Loaded::read(file)?, Clock::system());
    // The whole file is checked as `serve` checks it, so that a devnet key is refused on a mainnet here too.
    let Deployment { signer, facilitator, chains, databases, .. } = Deployment::of(&loaded)?;
    let no_signer = || mistake(format!("{} has no `signer:` section; name the signer's file with -c", file.display()));
    let signer = signer.ok_or_else(no_signer)?;

    // 1. The signer checks the amount, before any node is asked.
    let (wallet, asset) = (signer.payer(), choose_asset(&signer, asset)?);
    let bounded = signer.bound_allowance(asset, amount).map_err(mistake)?;
    let no_rpc = || mistake(format!("{} needs an `rpc` under `networks:` in {}", asset.network, file.display()));
    let chain = chains.get(asset.network).ok_or_else(no_rpc)?.with_finality(Finality::Latest);

    // 2. It signs the permit.
    let head = chain.head().await.with_context(|| format!("cannot read {}", asset.network))?;
    let nonce = chain.view(&head, asset.address, noncesCall { owner: wallet }).await;
    let nonce = nonce.with_context(|| format!("cannot read the wallet's EIP-2612 nonce from {asset}"))?;
    let signed = signer.sign_allowance(bounded, nonce, clock.seconds()).await?;

    // 3. The facilitator's key submits it if there is one, and otherwise the wallet does.
    let (transaction, sender) = match facilitator.filter(|it| it.assets.iter().any(|it| it.network == asset.network)) {
        Some(facilitator) => {
            let journal = Store::open(&databases.location, &bursar_facilitator::SCHEMA).await?;
            let (allowance, signature) = (signed.allowance(), signed.signature());
            let relayed = facilitator.relay_allowance(asset.address, allowance, signature, &chain, &journal, &clock);
            (relayed.await.context("cannot relay the permit")?, format!("the relayer {}", facilitator.relayer()))
        }
        None => (send_from_wallet(&signer, &signed, asset, &chain).await?, "the wallet".into()),
    };
    tell(format!("Sent the transaction {transaction}, with gas from {sender}."));

    // 4. The chain says what the allowance now is.
    let (succeeded, block) = mined(&chain, transaction, signed.allowance().deadline, &clock).await?;
    let allowed = chain.allowance(asset.address, wallet, &block).await.context("cannot read the allowance back")?;
    tell(format!("Permit2 may take {} from {wallet} on {}.", asset.show(allowed), asset.network));
    // Anyone can submit a permit. If someone did so first, ours reverts and the allowance is set all the same.
    ensure!(succeeded || allowed == signed.allowance().units, "the transaction reverted; run this again");
    Ok(())
}

fn choose_asset<'a>(signer: &'a bursar_signer::Settings, named: Option<&AssetRef>) -> anyhow::Result<&'a Asset> {
    let is_named = |asset: &&Asset| {
        named.is_none_or(|it| it.network == asset.network && it.symbol.eq_ignore_ascii_case(&asset.symbol))
    };
    match Vec::from_iter(signer.assets().filter(is_named))[..] {
        [only] => Ok(only),
        _ => {
            let listed: Vec<_> = signer.assets().map(Asset::to_string).collect();
            Err(mistake(format!("choose one of the signer's assets with --asset: {}", listed.join(", "))))
        }
    }
}

async fn send_from_wallet(
    signer: &bursar_signer::Settings,
    signed: &SignedAllowance,
    asset: &Asset,
    chain: &Chain,
) -> anyhow::Result<B256> {
    let (wallet, calldata) = (signer.payer(), signed.allowance().calldata(signed.signature()));
    let market = chain.gas_market(wallet).await?;
    let calls = [
        RpcCall::new("eth_getTransactionCount", json!([wallet, "pending"])),
        // With no sender, since some nodes refuse to estimate for one that has no ether.
        RpcCall::new("eth_estimateGas", json!([{"to": asset.address, "data": calldata}, "latest"])),
    ];
    let [nonce, gas] = chain.batch_array(calls).await?;
    let gas: u64 = gas.read::<U64>().context("the token does not accept the permit")?.to();
    // The signer has a cap of its own.
    let (fees, gas_limit) = (market.fees(u128::MAX), gas.saturating_add(gas / 4));
    let terms = GasTerms { nonce: nonce.read::<U64>()?.to(), gas_limit, max_fee_wei: fees.max_fee, tip_wei: fees.tip };
    let cost_wei = market.max_cost_wei(fees, gas_limit, calldata.len());
    ensure!(
        cost_wei <= market.balance_wei,
        "the wallet needs ether for gas: send at least {cost_wei} wei to {wallet} on {}, or add a `facilitator:` \
         section for that network, whose key then pays",
        asset.network
    );

    let raw = signer.sign_permit_transaction(signed, terms).await?;
    match chain.ask::<B256>(RpcCall::new("eth_sendRawTransaction", json!([raw]))).await {
        Err(ChainError::Rejected(rejection)) => bail!("the node refuses the transaction: {rejection}"),
        // After any other error the node may have it, so the receipt decides.
        _ => Ok(keccak256(&raw)),
    }
}

/// Whether the transaction succeeded, and its block. It waits for as long as the permit is valid.
async fn mined(chain: &Chain, transaction: B256, deadline: u64, clock: &Clock) -> anyhow::Result<(bool, Block)> {
    let look = async || match chain.receipts(&[transaction]).await?.pop().flatten() {
        Some(receipt) => chain.block(receipt.block_number).await.map(|block| Some((receipt.status == 1, block))),
        None => Ok(None),
    };
    loop {
        let is_last_try = clock.seconds() > deadline + WAIT_MARGIN_SECONDS;
        match look().await {
            Ok(Some(mined)) => return Ok(mined),
            Ok(None) if is_last_try => bail!("the node shows no receipt, and the permit has expired; run this again"),
            Err(error) if is_last_try => bail!("cannot tell whether the allowance was set: {error}"),
            _ => tokio::time::sleep(chain.poll_interval()).await,
        }
    }
}
