//! What a vendor says about signing in to it: its 401, and its protected resource metadata (RFC 9728).

use bursar_config::HttpUrl;
use bursar_host::{CallError, Client, Host};
use bursar_wire::excerpt;
use bytes::Bytes;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, Request};
use serde::Deserialize;

use crate::Target;
use crate::oauth::{ISSUER_TIMEOUT, Issuer, check_secure_url};

/// Where to sign in, and what to ask for.
pub struct SignInRequirements {
    pub issuer: Issuer,
    pub resource: String,
    pub scopes: Vec<String>,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

impl SignInRequirements {
    /// Asks the vendor. What the configuration sets overrides or limits its answer.
    pub async fn of(target: &Target, ping: Request<Bytes>, host: &Host) -> Result<Self, String> {
        let (login, vendor, client) = (&target.login, &target.url, target.vendor_client(host));
        check_secure_url(vendor, vendor)?;
        let answer = client.send(ping, ISSUER_TIMEOUT).await;
        let challenge =
            answer.map_err(|error| format!("cannot reach {}: {error}", vendor.site()))?.into_parts().0.headers;
        let metadata = ResourceMetadata::find(vendor, parameter(&challenge, "resource_metadata"), &client).await?;

        let issuer = match (&metadata, &login.issuer) {
            (Some(metadata), configured) => metadata.issuer(configured.as_ref(), vendor)?,
            (None, Some(configured)) => configured.clone(),
            (None, None) => {
                let site = vendor.site();
                return Err(format!("{site} does not say where to sign in; if it uses OAuth, name its `login.issuer`"));
            }
        };
        let resource = match (&login.resource, &metadata) {
            (Some(configured), _) => configured.clone(),
            (None, Some(metadata)) => metadata.checked_resource(vendor)?,
            (None, None) => vendor.site() + vendor.path().trim_end_matches('/'),
        };
        let challenged = || Some(parameter(&challenge, "scope")?.split_whitespace().map(String::from).collect());
        let scopes = login.scopes.clone().or_else(challenged).or_else(|| metadata?.scopes_supported);
        Ok(Self { issuer, resource, scopes: scopes.unwrap_or_default() })
    }
}

impl ResourceMetadata {
    async fn find(vendor: &HttpUrl, named: Option<String>, client: &Client) -> Result<Option<Self>, String> {
        let unreadable = |place: &str, error| format!("cannot read the vendor's metadata at {place}: {error}");
        if let Some(place) = named {
            let url: HttpUrl = place.parse().map_err(|why| format!("the vendor's `resource_metadata`: {why}"))?;
            check_secure_url(&url, vendor)?;
            return client
                .get_json(url.as_str(), None, ISSUER_TIMEOUT)
                .await
                .map_err(|error| unreadable(url.as_str(), error));
        }
        for path in [vendor.path().trim_end_matches('/'), ""] {
            let place = format!("{}/.well-known/oauth-protected-resource{path}", vendor.site());
            match client.get_json(&place, None, ISSUER_TIMEOUT).await {
                Err(CallError::Status(..) | CallError::Json(_)) => {}
                found => return found.map_err(|error| unreadable(&place, error)),
            }
        }
        Ok(None)
    }

    fn issuer(&self, configured: Option<&Issuer>, vendor: &HttpUrl) -> Result<Issuer, String> {
        let named = self.authorization_servers.as_deref().unwrap_or_default();
        match (configured, named.first()) {
            (Some(ours), _) if named.is_empty() || named.iter().any(|name| name == ours.as_str()) => Ok(ours.clone()),
            (Some(ours), _) => {
                let theirs = excerpt(&format!("{named:?}"), 300).into_owned();
                Err(format!("the vendor signs in with {theirs}, and `login.issuer` is {ours}; nothing was sent there"))
            }
            (None, Some(first)) => {
                let issuer: Issuer =
                    first.parse().map_err(|why| format!("the vendor's issuer cannot be used: {why}"))?;
                check_secure_url(issuer.url(), vendor).map(|()| issuer)
            }
            (None, None) => Err("the vendor's metadata names no issuer".into()),
        }
    }

    /// The `resource` must cover the vendor's own URL. Otherwise it could ask for a token that is for another vendor.
    fn checked_resource(&self, vendor: &HttpUrl) -> Result<String, String> {
        let covers = |resource: HttpUrl| {
            let rest = vendor.path().strip_prefix(resource.path().trim_end_matches('/'));
            resource.origin() == vendor.origin() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        if self.resource.parse().is_ok_and(covers) {
            return Ok(self.resource.clone());
        }
        let name = excerpt(&self.resource, 200);
        Err(format!(
            "the vendor asks for a token for {name:?}, which is not its URL; if that is right, set `login.resource`"
        ))
    }
}

/// A parameter of the `Bearer` challenge.
fn parameter(headers: &HeaderMap, name: &str) -> Option<String> {
    let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    let challenges = values.flat_map(|value| http_auth::ChallengeParser::new(value).map_while(Result::ok));
    let mut parameters = challenges.filter(|it| it.scheme.eq_ignore_ascii_case("bearer")).flat_map(|it| it.params);
    parameters.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
}
