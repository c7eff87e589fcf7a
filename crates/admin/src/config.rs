//! The `admin:` section.

use std::net::IpAddr;

use bursar_config::{Problems, Secret};
use bursar_edge::{CallerConfig, Callers, ServerTlsConfig, Socket};
use schemars::JsonSchema;
use serde::Deserialize;

/// Where operators read reports. An agent's token never works here.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// Where it listens.
    pub port: u16,
    /// The address to listen on. Default: 127.0.0.1.
    pub bind: Option<IpAddr>,
    /// Its certificate.
    pub tls: Option<ServerTlsConfig>,
    /// Who may use it.
    pub users: Vec<User>,
}

/// An operator.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct User {
    /// What logs call them.
    pub name: String,
    /// What they may do.
    pub role: Role,
    /// Their bearer token.
    pub token: Secret,
}

/// What an operator may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// Read.
    Viewer,
    /// Read, and use the controls.
    Approver,
}

/// The section, checked and with its files read.
#[derive(Clone)]
pub struct Settings {
    /// Where to listen.
    pub socket: Socket,
    pub(crate) users: Callers,
}

impl Config {
    /// Reads the tokens.
    pub fn resolve(&self, problems: &mut Problems) -> Option<Settings> {
        let socket = Socket::resolve(self.bind, self.port, self.tls.as_ref(), problems);
        if self.users.is_empty() {
            problems.add("users", "name at least one, or nobody could use this listener");
        }
        let as_caller = |user: &User| CallerConfig {
            name: user.name.clone(),
            token: Some(user.token.clone()),
            certificate_name: None,
        };
        let callers: Vec<_> = self.users.iter().map(as_caller).collect();
        let users = problems.within("users", |problems| Callers::resolve(&callers, problems));
        Some(Settings { socket: socket?, users: users? })
    }
}
