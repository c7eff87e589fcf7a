//! Checks each network: first its providers, and then the tokens, the payer and the payees on it.

use std::collections::BTreeSet;

use anyhow::{anyhow, ensure};
use bursar_chain::{AccountCode, Chain, ChainError, Finality, LogService};
use bursar_host::Host;
use bursar_money::{Address, Asset};

use super::findings::Findings;
use crate::config::Deployment;

/// Many blocks of any built-in network, and about as long as a payment is valid.
const MOST_CLOCK_GAP_SECONDS: u64 = 120;

/// An address that pays or is paid in one token, and the key of the configuration that names it.
struct Party<'a> {
    key: String,
    address: Address,
    asset: &'a Asset,
}

pub(super) async fn check_networks(deployment: &Deployment, host: &Host, found: &mut Findings) {
    let (payers, payees) = (payers(deployment).await, payees(deployment));
    for chain in deployment.chains.iter() {
        let key = format!("networks.{}.rpc", chain.network());
        if !check_providers(chain, deployment, &key, found).await {
            continue;
        }
        let checked = async {
            // The devnet mines no block while nothing happens.
            if deployment.devnet.is_none() {
                note_clock_gap(chain, &key, host, found).await?;
            }
            for asset in assets_in_use(deployment).filter(|asset| asset.network == chain.network()) {
                check_token(chain, asset, found).await?;
                find_gas_cost(deployment, chain, asset, found).await;
                for payer in payers.iter().filter(|payer| payer.asset == asset) {
                    check_payer(chain, payer, found).await?;
                }
                for payee in payees.iter().filter(|payee| payee.asset == asset) {
                    check_payee(chain, payee, found).await?;
                }
            }
            anyhow::Ok(())
        };
        let checked = checked.await;
        found.faults.check(key, checked);
    }
}

/// Tries each RPC URL alone, and says whether any works.
async fn check_providers(chain: &Chain, deployment: &Deployment, key: &str, found: &mut Findings) -> bool {
    let (providers, mut works) = (chain.providers(), false);
    let is_buying = deployment.authority.is_some();
    for (index, provider) in providers.iter().enumerate() {
        let key = if providers.len() == 1 { key.to_owned() } else { format!("{key}[{index}]") };
        let checked = async {
            check_provider(provider).await?;
            let Some(asset) = assets_in_use(deployment).find(|asset| asset.network == chain.network()) else {
                return Ok(None);
            };
            anyhow::Ok(Some(provider.check_logs(asset.address, &provider.head().await?).await?))
        };
        let Some(logs) = found.faults.check(&key, checked.await) else { continue };
        works = true;
        let limit = match logs {
            Some(LogService::Narrow) => "serves logs for less than a minute of blocks at once",
            Some(LogService::Refused) => "serves no logs",
            Some(LogService::Served) | None => continue,
        };
        let blind = if is_buying { ". A deposit and an equal withdrawal between two looks would not show" } else { "" };
        found.notes.add(key, format!("it {limit}, so Bursar reads receipts and state instead{blind}"));
    }
    works
}

/// What each RPC URL must serve.
async fn check_provider(provider: &Chain) -> anyhow::Result<()> {
    provider.check_id().await?;
    provider.check_state().await?;
    provider.check_receipts().await.map_err(|error| anyhow!("{error}; use one that serves `eth_getTransactionReceipt`"))
}

async fn note_clock_gap(chain: &Chain, key: &str, host: &Host, found: &mut Findings) -> Result<(), ChainError> {
    let gap = chain.with_finality(Finality::Latest).head().await?.timestamp.abs_diff(host.clock.seconds());
    if gap > MOST_CLOCK_GAP_SECONDS {
        let cause = "if the node is not behind, set this machine's clock, or payments will be refused for their times";
        found.notes.add(key, format!("the time of its newest block is {gap} s from this machine's; {cause}"));
    }
    Ok(())
}

async fn check_token(chain: &Chain, asset: &Asset, found: &mut Findings) -> anyhow::Result<()> {
    let Asset { network, address, name, version, .. } = asset;
    let matches = chain.token_matches(asset).await?;
    ensure!(matches, "the token at {address} is not {asset}: it does not sign as {name:?}, version {version:?}");
    if chain.is_paused(*address).await? {
        let fault = format!("{asset} is paused, so every transfer fails; wait for its issuer, or use another token");
        found.faults.add(format!("networks.{network}"), fault);
    }
    Ok(())
}

/// Shows a seller, or whoever settles for one, what the gas for one sale costs.
async fn find_gas_cost(deployment: &Deployment, chain: &Chain, asset: &Asset, found: &mut Findings) {
    let is_sold = deployment.paywall.iter().flat_map(|paywall| &paywall.offers).any(|offer| offer.asset == *asset);
    if is_sold || deployment.facilitator.as_ref().is_some_and(|it| it.assets.contains(asset)) {
        found.gas_costs.extend(bursar_facilitator::describe_gas_cost(chain, asset).await);
    }
}

async fn check_payer(chain: &Chain, payer: &Party<'_>, found: &mut Findings) -> Result<(), ChainError> {
    let (&Party { ref key, address, asset }, network) = (payer, chain.network());
    let head = chain.with_finality(Finality::Latest).head().await?;
    if chain.is_blacklisted(asset.address, address).await? {
        let remedy = "ask its issuer, or use another wallet";
        found.faults.add(key, format!("{asset} has blacklisted the wallet {address}, so it cannot pay; {remedy}"));
    } else if chain.balance(asset.address, address, &head).await? == 0 {
        found.faults.add(key, format!("the wallet {address} holds no {asset}; send it some"));
    }
    let (code, remedy) = match chain.code_at(address).await? {
        AccountCode::None => return Ok(()),
        AccountCode::Delegated(to) => (
            format!("delegates to the contract {to} (EIP-7702)"),
            "remove the delegation, or use a new key. If you did not set it, someone else has the key",
        ),
        AccountCode::Contract => ("has code".into(), "use a new key"),
    };
    let effect = "so tokens ask that code about a signature (ERC-1271) and may refuse the signer's";
    found.faults.add(key, format!("on {network} the wallet {address} {code}, {effect}; {remedy}"));
    Ok(())
}

async fn check_payee(chain: &Chain, payee: &Party<'_>, found: &mut Findings) -> Result<(), ChainError> {
    let Party { key, address, asset } = payee;
    if chain.is_blacklisted(asset.address, *address).await? {
        found
            .faults
            .add(key, format!("{asset} has blacklisted the payee {address}, so it cannot be paid; name another"));
    }
    Ok(())
}

/// The signer's wallet. Where the signer runs elsewhere, it is the one that the ledger knows.
async fn payers(deployment: &Deployment) -> Vec<Party<'_>> {
    if let Some(signer) = &deployment.signer {
        return signer
            .assets()
            .map(|asset| Party { key: "signer.key".into(), address: signer.payer(), asset })
            .collect();
    }
    let Some(authority) = &deployment.authority else { return Vec::new() };
    // A ledger that cannot be read has been reported.
    let Ok(ledger) = deployment.databases.read(&bursar_authority::SCHEMA).await else { return Vec::new() };
    let wallets = bursar_authority::report::wallets(&ledger).await.unwrap_or_default();
    // Of several, all but one are probably retired.
    let [address] = Vec::from_iter(BTreeSet::from_iter(wallets.iter().map(|wallet| wallet.payer)))[..] else {
        return Vec::new();
    };
    authority.policy.assets().iter().map(|asset| Party { key: "authority".into(), address, asset }).collect()
}

/// A buyer's payees are the policy's. A seller's are the paywall's, or the facilitator's in a file with no paywall.
fn payees(deployment: &Deployment) -> Vec<Party<'_>> {
    let mut payees = Vec::new();
    if let Some(policy) = deployment.policy() {
        let key = if deployment.authority.is_some() { "authority.policy" } else { "gateway.payments.policy" };
        let addresses = BTreeSet::from_iter(policy.payees().map(|(_, address)| address));
        payees.extend(each_in_each(key, addresses, policy.assets()));
    }
    if let Some(paywall) = &deployment.paywall {
        for (index, offer) in paywall.offers.iter().enumerate() {
            payees.push(Party {
                key: format!("paywall.accepts[{index}].payTo"),
                address: offer.pay_to,
                asset: &offer.asset,
            });
        }
    } else if let Some(facilitator) = &deployment.facilitator {
        payees.extend(each_in_each(
            "facilitator.payees",
            facilitator.payees.iter().flatten().copied(),
            &facilitator.assets,
        ));
    }
    payees
}

fn each_in_each<'a>(key: &str, addresses: impl IntoIterator<Item = Address>, assets: &'a [Asset]) -> Vec<Party<'a>> {
    let in_each_asset = |address| assets.iter().map(move |asset| Party { key: key.into(), address, asset });
    addresses.into_iter().flat_map(in_each_asset).collect()
}

fn assets_in_use(deployment: &Deployment) -> impl Iterator<Item = &Asset> {
    let sold = deployment.paywall.iter().flat_map(|paywall| &paywall.offers).map(|offer| &offer.asset);
    let settled = deployment.facilitator.iter().flat_map(|facilitator| &facilitator.assets);
    let budgeted = deployment.policy().into_iter().flat_map(|policy| policy.assets());
    let signed = deployment.signer.iter().flat_map(|signer| signer.assets());
    let used: Vec<&Asset> = sold.chain(settled).chain(budgeted).chain(signed).collect();
    deployment.assets.iter().filter(move |asset| used.contains(asset))
}
