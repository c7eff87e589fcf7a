//! Every role on the embedded chain, in a temporary folder and on free ports.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::Context;
use bursar_config::{HttpUrl, Span};
use bursar_host::Entropy;
use bursar_money::Address;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::direct_buyer::DirectBuyer;
use crate::client::McpServer;
use crate::config::{Deployment, Loaded};
use crate::init::files::Files;
use crate::init::keys;
use crate::roles::Roles;
use crate::template::render;
use crate::token;

pub(super) struct Demo {
    pub(super) roles: Roles,
    pub(super) loaded: Loaded,
    pub(super) payer: Address,
    pub(super) vendor: Address,
    /// An address that no signer or paywall here knows.
    pub(super) stranger: Address,
    pub(super) direct_buyer: DirectBuyer,
    pub(super) folder: TempDir,
}

impl Demo {
    pub(super) async fn start() -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("bursar-demo-").tempdir().context("cannot make a folder")?;
        let (entropy, mut files) = (Entropy::system(), Files::default());
        let (payer, direct_buyer) = (keys::add_buyer_keys(&mut files, &entropy), DirectBuyer::new(&entropy)?);
        let relayer = keys::add_wallet(&mut files, "keys/relayer.key", &entropy);
        let (vendor, stranger) = (Address::new(entropy.bytes()), Address::new(entropy.bytes()));
        keys::add_token(&mut files, "keys/admin.token", &entropy);

        let mut values = json!({ "payer": payer, "relayer": relayer, "vendor": vendor, "stranger": stranger, "direct_buyer": direct_buyer.address });
        // Held until the roles start, so that no two get the same port.
        let mut reserved = Vec::new();
        for role in ["devnet", "tools", "paywall", "gateway", "facilitator", "admin"] {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            values[role] = listener.local_addr()?.port().into();
            reserved.push(listener);
        }
        files.add("policy.yaml", &render(include_str!("policy.yaml.j2"), &values)?);
        files.add("bursar.yaml", &render(include_str!("bursar.yaml.j2"), &values)?);
        files.write(folder.path())?;

        let loaded = Loaded::read(&folder.path().join("bursar.yaml"))?;
        let deployment = Deployment::of(&loaded)?;
        deployment.databases.migrate().await?;
        drop(reserved);
        Ok(Self { roles: Roles::start(deployment).await?, loaded, payer, vendor, stranger, direct_buyer, folder })
    }

    pub(super) fn url(&self, role: &str, path: &str) -> HttpUrl {
        let site = self.roles.url(role).expect("the demo runs every role");
        format!("{site}{path}").parse().expect("a listener has a valid URL")
    }

    pub(super) fn token(&self, agent: &str) -> anyhow::Result<String> {
        token::mint(&self.loaded, &token::Args { sub: agent.into(), claims: Vec::new(), ttl: Span::from_secs(86_400) })
    }

    /// What the chain says, in the token's units.
    pub(super) fn balance(&self, owner: Address) -> u128 {
        self.roles.devnet.as_ref().expect("the demo runs every role").balance(owner)
    }

    /// An agent calls a tool through the gateway, with the client of `bursar call`.
    pub(super) async fn call(&self, agent: &str, target: &str, tool: &str, text: &str) -> anyhow::Result<Value> {
        let gateway = McpServer::new(&self.url("gateway", &format!("/mcp/{target}")), Some(&self.token(agent)?));
        gateway.call(tool, Map::from_iter([("text".into(), text.into())]), Map::new()).await
    }
}
