//! What a facilitator last said that it settles.

use std::collections::{BTreeMap, BTreeSet};

use bursar_config::HttpUrl;
use bursar_money::{Address, Network};
use bursar_scheme::Instrument;
use bursar_wire::text::parse_address;
use bursar_wire::x402::{Kind, Supported, VERSION};

use crate::offer::{Offer, Scheme};

pub struct Support {
    pub facilitator: HttpUrl,
    /// The offers whose payee it does not serve, each with the reason.
    pub refused_payees: Vec<(Offer, String)>,
    pub said: Supported,
    /// For each network, the address that metered terms name as the only one that can settle them.
    upto_addresses: BTreeMap<Network, Address>,
}

impl Support {
    /// A facilitator with several addresses lists one at random, so the `previous` one is kept while it has it.
    pub fn new(facilitator: HttpUrl, said: Supported, offers: &[Offer], previous: Option<&Self>) -> Self {
        let upto_address = |network: Network| {
            let address = |kind: &Kind| kind.extra["facilitatorAddress"].as_str().and_then(parse_address);
            let listed: Vec<_> = kinds(&said, Scheme::Upto, network).filter_map(address).collect();
            let signers = said.signers.iter().filter(|(pattern, _)| covers(pattern, network));
            let mut signers = signers.flat_map(|(_, addresses)| addresses).filter_map(|text| parse_address(text));
            let kept = previous.and_then(|previous| previous.upto_addresses.get(&network));
            let kept = kept.filter(|kept| listed.contains(kept) || signers.any(|signer| signer == **kept));
            listed.first().map(|first| (network, *kept.unwrap_or(first)))
        };
        let upto_addresses = offers.iter().filter_map(|offer| upto_address(offer.asset.network)).collect();
        Self { facilitator, refused_payees: Vec::new(), said, upto_addresses }
    }

    /// The instrument by which it settles this offer under `scheme`, or why it does not.
    pub fn instrument(&self, offer: &Offer, scheme: Scheme) -> Result<Instrument, String> {
        let network = offer.asset.network;
        if kinds(&self.said, scheme, network).next().is_none() {
            return Err(format!("it does not settle x402 v2 `{scheme}` payments on {network}"));
        }
        if let Some((_, objection)) = self.refused_payees.iter().find(|(refused, _)| refused == offer) {
            return Err(objection.clone());
        }
        match scheme {
            Scheme::Exact => Ok(offer.instrument),
            Scheme::Upto => Instrument::named(Instrument::UPTO, None, self.upto_addresses.get(&network).copied())
                .map_err(|_| format!("it gives no `facilitatorAddress` for `upto` payments on {network}")),
        }
    }

    /// Why it does not settle some of these offers under some of these schemes, with no repeats.
    pub fn objections(&self, offers: &[Offer], schemes: &[Scheme]) -> BTreeSet<String> {
        let of_scheme = |&scheme: &Scheme| offers.iter().filter_map(move |offer| self.instrument(offer, scheme).err());
        schemes.iter().flat_map(of_scheme).collect()
    }
}

fn kinds(said: &Supported, scheme: Scheme, network: Network) -> impl Iterator<Item = &Kind> {
    let scheme = scheme.to_string();
    said.kinds
        .iter()
        .filter(move |it| it.x402_version == VERSION && it.scheme == scheme && covers(&it.network, network))
}

fn covers(pattern: &str, network: Network) -> bool {
    pattern == "eip155:*" || pattern == network.to_string()
}
