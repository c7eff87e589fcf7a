//! The `facilitator:` block.

use std::collections::BTreeMap;
use std::time::Duration;

use bursar_config::{HttpUrl, Problems, Secret, Span};
use bursar_credentials::BackendAuthConfig;
use bursar_host::{ClientTlsConfig, secret_header};
use bursar_money::{Amount, Asset};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Facilitator;
use super::cdp::CdpConfig;

const COINBASE_SITE: &str = "https://api.cdp.coinbase.com";
const COINBASE_MIN_AMOUNT: &str = "$0.001";

/// An x402 v2 facilitator.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FacilitatorConfig {
    /// The URL that `/verify`, `/settle` and `/supported` are under.
    pub url: HttpUrl,
    /// How long to wait for an answer. Default: 30s.
    pub timeout: Option<Span>,
    /// The least amount that it settles. Default: $0.001 for Coinbase's, and otherwise none.
    pub min_amount: Option<Amount>,
    /// The key to show it.
    pub backend_auth: Option<BackendAuthConfig>,
    /// Headers to send with every request. Their values are secrets.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// Signs each request, as Coinbase Developer Platform wants.
    pub cdp: Option<CdpConfig>,
    /// A private certificate authority, or a client certificate.
    pub tls: Option<ClientTlsConfig>,
}

impl FacilitatorConfig {
    /// The least that it is known to settle of `asset`, or 0.
    pub(crate) fn min_units(&self, asset: &Asset) -> Result<u128, String> {
        if let Some(amount) = &self.min_amount {
            return amount
                .units_of(asset)
                .map_err(|error| format!("`facilitator.minAmount` does not suit it: {error}"));
        }
        let is_coinbase = self.cdp.is_some() || self.url.site().starts_with(COINBASE_SITE);
        let known = COINBASE_MIN_AMOUNT.parse::<Amount>().ok().filter(|_| is_coinbase);
        // Its minimum for a token in another currency is not known.
        Ok(known.and_then(|amount| amount.units_of(asset).ok()).unwrap_or(0))
    }

    pub(crate) fn resolve(&self, problems: &mut Problems) -> Facilitator {
        let timeout = self.timeout.map_or(Duration::from_secs(30), Duration::from);
        if timeout.is_zero() {
            problems.add("timeout", "this must be longer than zero");
        }
        let mut headers = HeaderMap::new();
        problems.within("backendAuth", |problems| match &self.backend_auth {
            Some(key @ BackendAuthConfig::Key(_)) => {
                key.resolve(problems).unwrap_or_default().apply(&mut headers, None)
            }
            Some(_) => problems.add("", "a facilitator is never shown a buyer's token or an OAuth one; use `key`"),
            None => {}
        });
        for (name, value) in &self.headers {
            let header = secret_header(name, value).and_then(|(name, value)| match headers.insert(name, value) {
                Some(_) => Err("this header is given twice".into()),
                None => Ok(()),
            });
            problems.check(format!("headers.{name}"), header);
        }
        if self.cdp.is_some() && headers.contains_key(AUTHORIZATION) {
            problems.add("cdp", "this sets `Authorization`, and so does `headers` or `backendAuth`; keep one");
        }
        let cdp = problems.within("cdp", |problems| self.cdp.as_ref()?.resolve(problems));
        let tls = problems.within("tls", |problems| self.tls.as_ref()?.resolve(problems));
        Facilitator { url: self.url.clone(), headers, cdp, tls, timeout }
    }
}
