//! What a key change reads from the configuration, which may be in a file for each role.

use std::path::Path;

use anyhow::Context;
use bursar_books::Person;
use bursar_chain::{Chain, Chains, Finality};
use bursar_money::{Address, Asset, Assets};
use bursar_signer::{KeyConfig, Settings};
use bursar_store::{Location, Store};

use super::args::Args;
use super::key_files::KeyFiles;
use crate::config::{Deployment, Loaded};
use crate::databases::Databases;
use crate::failure::mistake;
use crate::local_user::unlimited_person;
use crate::terminal::say;

pub(super) struct Setup {
    loaded: Loaded,
    pub config: bursar_signer::Config,
    pub signer: Settings,
    pub ledger: Store,
    pub by: Person,
    pub facilitator: Option<(bursar_facilitator::Settings, Location)>,
    assets: Assets,
    /// Those of the signer's file, and those of the authority's.
    chains: [Chains; 2],
}

impl Setup {
    pub async fn read(file: &Path, args: &Args) -> anyhow::Result<Self> {
        let missing = |file: &Path, role: &str, flag: &str| {
            mistake(format!("{} has no `{role}:` section; name the {role}'s file with {flag}", file.display()))
        };
        let loaded = Loaded::read(file)?;
        let mut own = Deployment::of(&loaded)?;
        let signer = own.signer.take().zip(loaded.checked()?.signer.clone());
        let (signer, config) = signer.ok_or_else(|| missing(file, "signer", "-c"))?;
        let facilitator = match &args.facilitator {
            None => own.facilitator.map(|it| (it, own.databases.location)),
            Some(file) => {
                let Deployment { facilitator, databases, .. } = Deployment::of(&Loaded::read(file)?)?;
                Some((facilitator.ok_or_else(|| missing(file, "facilitator", "--facilitator"))?, databases.location))
            }
        };

        let file = args.authority.as_deref().unwrap_or(file);
        let authority = Loaded::read(file)?;
        if authority.checked()?.authority.is_none() {
            return Err(missing(file, "authority", "--authority"));
        }
        let by = unlimited_person(args.name.clone(), &[authority.checked()?, loaded.checked()?], "wallet replace-key")?;
        let chains =
            authority.resolve(|it, problems| Some(problems.within("networks", |own| it.networks.resolve(own))))?;
        let ledger = Store::open(&Databases::of(&authority)?.location, &bursar_authority::SCHEMA).await;
        let ledger = ledger.context("cannot open the authority's ledger")?;
        Ok(Self { loaded, config, signer, ledger, by, facilitator, assets: own.assets, chains: [own.chains, chains] })
    }

    /// The signer's settings as they would be with another key.
    pub fn signer_with(&self, key: KeyConfig) -> anyhow::Result<Settings> {
        let place = key.file().map_or("the other key".into(), |file| file.display().to_string());
        let config = bursar_signer::Config { key, previous_key: None, ..self.config.clone() };
        let settings =
            self.loaded.resolve(|_, problems| problems.within("signer", |it| config.resolve(&self.assets, it)));
        settings.with_context(|| format!("cannot load {place}"))
    }

    /// Each key that an earlier change has left, but for those of `others`. One that cannot be loaded holds nothing up.
    pub fn older_keys(&self, others: [Address; 2]) -> anyhow::Result<Vec<Settings>> {
        let previous = self.config.previous().filter(|_| self.signer.previous_payer() != Some(others[0]));
        let set_aside = KeyFiles::of(&self.config.key).map(|files| files.older()).transpose()?.unwrap_or_default();
        let mut keys: Vec<Settings> = Vec::new();
        for key in previous.into_iter().chain(set_aside) {
            match self.signer_with(key) {
                Ok(key) if others.contains(&key.payer()) || keys.iter().any(|it| it.payer() == key.payer()) => {}
                Ok(key) => keys.push(key),
                Err(error) => say!("   Warning: an older wallet is left as it is: {error:#}"),
            }
        }
        Ok(keys)
    }

    /// Fails only if it has none in the tokens that can be read, and another cannot be.
    pub async fn has_money(&self, payer: Address) -> anyhow::Result<bool> {
        let mut answer = Ok(false);
        for (asset, chain) in self.tokens_of(payer).await?.0 {
            match async { chain.balance(asset.address, payer, &chain.head().await?).await }.await {
                Ok(0) => {}
                Ok(_) => return Ok(true),
                Err(error) => answer = Err(error).context(asset.to_string()),
            }
        }
        answer
    }

    /// Each token that the signer lists or that `payer` has been watched in, with its chain at the newest block. Those
    /// of the second kind that cannot be reached any longer are named apart.
    pub async fn tokens_of(&self, payer: Address) -> anyhow::Result<(Vec<(Asset, Chain)>, Vec<String>)> {
        let with_chain = |asset: &Asset| {
            let chain = self.chains.iter().find_map(|chains| chains.get(asset.network))?;
            Some((asset.clone(), chain.with_finality(Finality::Latest)))
        };
        let (mut tokens, mut unreachable) = (Vec::new(), Vec::new());
        for asset in self.signer.assets() {
            let no_rpc = || mistake(format!("{} needs an `rpc` under `networks:`", asset.network));
            tokens.push(with_chain(asset).ok_or_else(no_rpc)?);
        }
        for row in bursar_authority::report::wallets(&self.ledger).await?.iter().filter(|row| row.payer == payer) {
            match self.assets.find(row.network, row.asset).and_then(with_chain) {
                Some(token) if tokens.iter().all(|(asset, _)| *asset != token.0) => tokens.push(token),
                Some(_) => {}
                None => unreachable.push(format!("{}/{}", row.network, row.asset)),
            }
        }
        Ok((tokens, unreachable))
    }
}
