//! Where a gateway finds what `bursar login` has stored.

use bursar_config::{Problems, Secret};
use bursar_credentials::{Key, Vault};
use bursar_store::Location;

use super::{Config, Loaded};

/// Gives each target that has a `login` its tokens. It reads the key, and opens the database only when one is needed.
pub(super) fn attach_vault(
    loaded: &Loaded,
    config: &Config,
    gateway: &bursar_gateway::Settings,
    location: &Location,
    problems: &mut Problems,
) {
    if gateway.upstreams().any(|(name, upstream)| upstream.sign_in_target(name).is_some())
        && let Some(key) = problems.check("credentials.key", Key::read(&vault_key(loaded, config)))
    {
        let vault = Vault::at(location.clone(), key);
        gateway.upstreams().for_each(|(name, upstream)| upstream.use_sign_in(name, &vault));
    }
}

pub(crate) fn vault_key(loaded: &Loaded, config: &Config) -> Secret {
    config.credentials.key.clone().unwrap_or_else(|| Secret::File(loaded.beside("keys/credentials.key").into()))
}
