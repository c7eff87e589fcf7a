//! Finds test keys and placeholder payees that are configured on a mainnet, where they would lose real money.

use alloy_primitives::address;
use bursar_config::Problems;
use bursar_gate::Policy;
use bursar_money::{Address, Network};

use super::Config;

/// Whether an address is one digit over and over, as in examples, or nearly all zeros, as burn addresses are.
pub(crate) fn is_placeholder(address: Address) -> bool {
    address == Address::repeat_byte(address[0]) || address[..16] == [0; 16]
}

/// What the check needs from the files that the configuration names.
pub(super) struct Resolved<'a> {
    /// The address of `signer.key`.
    pub(super) payer: Option<Address>,
    /// The address of `facilitator.key`.
    pub(super) relayer: Option<Address>,
    /// The address of `paywall.refunds.key`.
    pub(super) refunder: Option<Address>,
    /// The authority's policy.
    pub(super) policy: Option<&'a Policy>,
}

/// The part of [`check`] that reads no key.
pub(crate) fn check_payees(config: &Config, policy: Option<&Policy>, problems: &mut Problems) {
    check(config, Resolved { payer: None, relayer: None, refunder: None, policy }, problems);
}

pub(super) fn check(config: &Config, resolved: Resolved, problems: &mut Problems) {
    let funded = config.devnet.iter().flat_map(|devnet| &devnet.accounts).map(|account| account.address.0);
    let mut found = Findings { funded: funded.collect(), problems };

    for (index, offer) in config.paywall.iter().flat_map(|paywall| &paywall.accepts).enumerate() {
        found.check_payee(format!("paywall.accepts[{index}].payTo"), offer.pay_to.0, first_mainnet([offer.network]));
    }
    if let Some((paywall, refunder)) = config.paywall.as_ref().zip(resolved.refunder) {
        let path = "paywall.refunds.key";
        found.check_key(path, Some(refunder), first_mainnet(paywall.accepts.iter().map(|offer| offer.network)));
        // Two senders would take each other's account nonces, and the authority would see transfers with no receipt.
        for (other, address) in [("signer.key", resolved.payer), ("facilitator.key", resolved.relayer)] {
            if address == Some(refunder) {
                found
                    .problems
                    .add(path, format!("this is also `{other}`; make another with `bursar keys new --wallet`"));
            }
        }
    }
    if let Some(signer) = &config.signer {
        let network = first_mainnet(signer.assets.iter().map(|asset| asset.network));
        for (index, payee) in signer.payees.iter().enumerate() {
            found.check_payee(format!("signer.payees[{index}]"), payee.0, network);
        }
        found.check_key("signer.key", resolved.payer, network);
    }
    if let Some(facilitator) = &config.facilitator {
        let network = first_mainnet(facilitator.assets.iter().map(|asset| asset.network));
        for (index, payee) in facilitator.payees.iter().flatten().enumerate() {
            found.check_payee(format!("facilitator.payees[{index}]"), payee.0, network);
        }
        found.check_key("facilitator.key", resolved.relayer, network);
    }
    if let Some(policy) = resolved.policy {
        let network = first_mainnet(policy.assets().iter().map(|asset| asset.network));
        policy.payees().for_each(|(_, payee)| found.check_payee("authority.policy".into(), payee, network));
    }
}

/// The first of these networks on which money is real.
fn first_mainnet(networks: impl IntoIterator<Item = Network>) -> Option<Network> {
    networks.into_iter().find(|network| !network.is_testnet())
}

struct Findings<'a> {
    /// The accounts that the `devnet:` section gives play money.
    funded: Vec<Address>,
    problems: &'a mut Problems,
}

impl Findings<'_> {
    fn check_payee(&mut self, path: String, payee: Address, mainnet: Option<Network>) {
        match mainnet {
            _ if payee.is_zero() => self.problems.add(path, "the zero address is a placeholder, and cannot be paid"),
            Some(network) if is_placeholder(payee) => {
                self.problems
                    .add(path, format!("{payee} is a placeholder payee: money sent to it on {network} is lost"));
            }
            Some(network) if PUBLISHED.contains(&payee) => {
                let risk = format!("anyone could take what it is paid on {network}");
                self.problems.add(path, format!("{payee} is a devnet account whose key is published: {risk}"));
            }
            _ => {}
        }
    }

    fn check_key(&mut self, path: &str, address: Option<Address>, mainnet: Option<Network>) {
        let Some((address, network)) = address.zip(mainnet) else { return };
        if PUBLISHED.contains(&address) || self.funded.contains(&address) {
            let remedy = "make new keys with `bursar init --network`";
            self.problems.add(path, format!("this is a devnet key, and {network} is a mainnet; {remedy}"));
        }
    }
}

/// The accounts of the mnemonic that anvil and Hardhat print at every start.
const PUBLISHED: [Address; 10] = [
    address!("0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"),
    address!("0x70997970C51812dc3A010C7d01b50e0d17dc79C8"),
    address!("0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC"),
    address!("0x90F79bf6EB2c4f870365E785982E1f101E93b906"),
    address!("0x15d34AAf54267DB7D7c367839AAf71A00a2C6A65"),
    address!("0x9965507D1a55bcC2695C58ba16FB37d819B0A4dc"),
    address!("0x976EA74026E726554dB657fA54763abd0C3a0aa9"),
    address!("0x14dC79964da2C08b23698B3D3cc7Ca32193d9955"),
    address!("0x23618e81E3f5cdF7f54C3d65f7FBc0aBf5B21E8f"),
    address!("0xa0Ee7A142d267C1f36714E4a8F75612F20a79720"),
];
