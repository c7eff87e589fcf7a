//! Keys that an issuer publishes: finding them, keeping them, and following their rotation.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bursar_config::HttpUrl;
use bursar_host::{CallError, Client, ClientTls, Host};
use bursar_wire::excerpt;
use http::StatusCode;
use serde::Deserialize;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

use crate::key_set::KeySet;

/// Older keys are still used, while newer ones are fetched in the background.
const REFRESH_AFTER: Duration = Duration::from_secs(5 * 60);

/// Older keys are not used: a key that the issuer has withdrawn must not live on through an outage.
const MAX_AGE: Duration = Duration::from_secs(60 * 60);

/// The least time between fetches, so that made-up key ids cannot make us flood the issuer.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);

const TIMEOUT: Duration = Duration::from_secs(5);

/// Where an issuer's keys are.
pub(crate) enum KeyLocation {
    Jwks(HttpUrl),
    /// Found from the issuer's metadata. The fields are its name as written, and that name as a URL.
    Discovery(String, HttpUrl),
}

/// The keys that one role has fetched, by where they are. They outlive a reload, during which an issuer may be down.
#[derive(Clone, Default)]
struct KeyCaches(Arc<parking_lot::Mutex<BTreeMap<String, Arc<KeyCache>>>>);

/// One issuer's published keys.
pub(crate) struct RemoteKeys {
    location: KeyLocation,
    tls: Option<ClientTls>,
    cache: OnceLock<Arc<KeyCache>>,
}

/// The keys from the last successful fetch.
#[derive(Default)]
struct KeyCache {
    latest: ArcSwapOption<(Instant, Arc<KeySet>)>,
    /// When the last fetch ended. Locked during one.
    fetch_lock: Arc<Mutex<Option<Instant>>>,
}

impl RemoteKeys {
    pub(crate) fn new(location: KeyLocation, tls: Option<ClientTls>) -> Self {
        Self { location, tls, cache: OnceLock::new() }
    }

    /// The keys to use. It waits for the issuer only if none are usable.
    pub(crate) async fn current(self: &Arc<Self>, host: &Host) -> Option<Arc<KeySet>> {
        let Some((age, keys)) = self.cache(host).usable() else { return self.newest(host).await };
        if age > REFRESH_AFTER
            && let Ok(fetch_lock) = self.cache(host).fetch_lock.clone().try_lock_owned()
            && is_due(*fetch_lock)
        {
            host.tasks.background(self.clone().refresh(fetch_lock, host.clone()));
        }
        Some(keys)
    }

    /// The keys after asking the issuer again, unless it has only just been asked.
    pub(crate) async fn newest(self: &Arc<Self>, host: &Host) -> Option<Arc<KeySet>> {
        let fetch_lock = self.cache(host).fetch_lock.clone().lock_owned().await;
        if is_due(*fetch_lock) {
            // Detached, so that a caller who hangs up does not cancel the fetch that others wait for.
            let _ = host.tasks.detach(self.clone().refresh(fetch_lock, host.clone())).await;
        }
        self.cache(host).usable().map(|(_, keys)| keys)
    }

    /// Fetches the keys, and keeps them.
    pub(crate) async fn fetch(&self, host: &Host) -> Result<(), String> {
        let client = host.client.with_tls(self.tls.clone());
        let url = match &self.location {
            KeyLocation::Jwks(url) => url.clone(),
            KeyLocation::Discovery(name, url) => discover(name, url, &client).await?,
        };
        let jwks = client.get_json(url.as_str(), None, TIMEOUT).await;
        let jwks = jwks.map_err(|error| format!("cannot fetch the keys from {}: {error}", url.site()))?;
        self.cache(host).latest.store(Some(Arc::new((Instant::now(), Arc::new(KeySet::from_json(&jwks)?)))));
        Ok(())
    }

    async fn refresh(self: Arc<Self>, mut fetch_lock: OwnedMutexGuard<Option<Instant>>, host: Host) {
        if let Err(reason) = self.fetch(&host).await {
            tracing::warn!(reason, "cannot refresh an issuer's keys");
        }
        *fetch_lock = Some(Instant::now());
    }

    fn cache(&self, host: &Host) -> &KeyCache {
        self.cache.get_or_init(|| {
            let place = match &self.location {
                KeyLocation::Jwks(url) => format!("jwks {}", url.as_str()),
                KeyLocation::Discovery(name, _) => format!("issuer {name}"),
            };
            host.caches.get::<KeyCaches>().0.lock().entry(place).or_default().clone()
        })
    }
}

impl KeyCache {
    fn usable(&self) -> Option<(Duration, Arc<KeySet>)> {
        let latest = self.latest.load();
        let (fetched, keys) = latest.as_deref()?;
        Some((fetched.elapsed(), keys.clone())).filter(|(age, _)| *age <= MAX_AGE)
    }
}

fn is_due(last_fetch: Option<Instant>) -> bool {
    last_fetch.is_none_or(|ended| ended.elapsed() >= MIN_FETCH_INTERVAL)
}

/// The issuer's `jwks_uri`, from the first of its metadata documents that exists.
async fn discover(name: &str, issuer: &HttpUrl, client: &Client) -> Result<HttpUrl, String> {
    #[derive(Deserialize)]
    struct Metadata {
        issuer: String,
        jwks_uri: HttpUrl,
    }

    let (site, path) = (issuer.site(), issuer.path().trim_end_matches('/'));
    let mut urls = vec![
        format!("{site}{path}/.well-known/openid-configuration"),
        format!("{site}/.well-known/openid-configuration{path}"),
        format!("{site}/.well-known/oauth-authorization-server{path}"),
    ];
    urls.dedup();
    let mut refusal = None;
    for place in urls {
        return match client.get_json::<Metadata>(&place, None, TIMEOUT).await {
            Ok(found) if found.issuer != name => {
                Err(format!("{place} is for {:?}, not {name:?}", excerpt(&found.issuer, 200)))
            }
            Ok(found) if issuer.scheme() == "https" && found.jwks_uri.scheme() != "https" => {
                Err(format!("{place} names keys that are not served over https"))
            }
            Ok(found) => Ok(found.jwks_uri),
            Err(CallError::Status(StatusCode::NOT_FOUND, _) | CallError::Json(_)) => continue,
            // Some servers say 401 or 403 of any path that they lack.
            Err(CallError::Status(status, _)) => {
                refusal.get_or_insert(format!("cannot fetch {place}: it answered {status}"));
                continue;
            }
            Err(error) => Err(format!("cannot fetch {place}: {error}")),
        };
    }
    Err(refusal.unwrap_or(format!("{name} publishes no metadata with a `jwks_uri`; name its keys with `jwks`")))
}
