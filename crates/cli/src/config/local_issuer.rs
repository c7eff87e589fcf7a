//! The `localIssuer:` section.

use bursar_config::Secret;
use schemars::JsonSchema;
use serde::Deserialize;

/// The `localIssuer:` section. Only `bursar token` reads it, and with the files that `init` writes it is not needed.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// The key that signs tokens. Default: {file: keys/issuer.jwk}.
    pub key: Option<Secret>,
    /// Their `iss`. Default: the first issuer that the authority, the gateway or the paywall accepts.
    pub issuer: Option<String>,
    /// Their `aud`. Default: that issuer's audiences.
    pub audiences: Option<Vec<String>>,
}
