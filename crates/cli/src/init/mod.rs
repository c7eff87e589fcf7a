//! `bursar init`: a configuration, a policy, keys and empty databases that work as they are.

mod facilitator;
pub(crate) mod files;
pub(crate) mod keys;
mod network;
mod program;
mod upstream;

use std::path::PathBuf;

use bursar_config::HttpUrl;
use bursar_host::Entropy;
use bursar_money::{Address, Amount, Assets, ConfiguredAddress};
use serde::Serialize;

use crate::config::{Loaded, is_placeholder};
use crate::databases::Databases;
use crate::failure::mistake;
use crate::probe::name;
use crate::probe::vendor::Kind;
use crate::template::render;
use crate::terminal::say;
use files::Files;
use program::Program;
use upstream::Endpoint;

/// Writes a commented configuration, a policy, keys and empty databases. Never overwrites
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write them
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Which side to set up
    #[arg(long, value_enum, default_value_t = Side::All)]
    role: Side,
    /// devnet, base, base-sepolia, ethereum, polygon, arbitrum, avalanche, or an id such as eip155:8453
    #[arg(long, default_value = "devnet")]
    network: network::Choice,
    /// The network's JSON-RPC endpoint. Repeat it for others to fall back on [default: a public one, if it can work]
    #[arg(long, value_name = "URL")]
    rpc: Vec<HttpUrl>,
    /// Who is paid: a seller's own address, or a buyer's vendor
    #[arg(long, value_name = "ADDRESS")]
    pay_to: Option<ConfiguredAddress>,
    /// What a seller asks for every tool or GET, or the most that a buyer pays for one call, such as '$0.02'
    #[arg(long, value_name = "AMOUNT")]
    price: Option<Amount>,
    /// A facilitator to settle through [default: one of your own]
    #[arg(long, value_name = "URL")]
    facilitator: Option<HttpUrl>,
    /// The MCP server, or the base URL of the HTTP API, that a seller charges for or a buyer buys from
    #[arg(long, value_name = "URL")]
    upstream: Option<HttpUrl>,
    /// What the upstream is [default: found out by sending it MCP's handshake]
    #[arg(long, requires = "upstream")]
    kind: Option<Kind>,
    /// What to call the upstream, as in /http/NAME [default: for an API, a word from its URL]
    #[arg(long, requires = "upstream", value_parser = read_name)]
    name: Option<String>,
    /// A stdio MCP server for a seller to run and charge for. Put it last: all that follows is its arguments
    #[arg(long, value_name = "WORD", num_args = 1.., allow_hyphen_values = true, conflicts_with = "upstream")]
    command: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Side {
    Buyer,
    Seller,
    All,
}

/// What the templates are filled with.
#[derive(Serialize)]
struct Plan {
    buyer: bool,
    seller: bool,
    devnet: bool,
    sample: bool,
    network: String,
    rpc: Vec<String>,
    public_rpc: bool,
    pay_to: String,
    price: Option<String>,
    ceiling: String,
    upstream: Endpoint,
    /// In place of the upstream's URL.
    program: Option<Program>,
    /// That of the gateway's target, and of the API.
    name: String,
    vendor: String,
    facilitator: String,
    coinbase: bool,
    payer: Option<String>,
    relayer: Option<String>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (mut plan, mut files, entropy) = (args.plan().await?, Files::default(), Entropy::system());
    keys::add_token(&mut files, "keys/admin.token", &entropy);
    if plan.seller && args.facilitator.is_none() {
        plan.relayer = Some(keys::add_wallet(&mut files, "keys/relayer.key", &entropy).to_string());
    }
    if plan.buyer {
        plan.payer = Some(keys::add_buyer_keys(&mut files, &entropy).to_string());
        files.add("policy.yaml", &render(include_str!("policy.yaml.j2"), &plan)?);
    }
    files.add("keys/.gitignore", "*");
    files.add("bursar.yaml", &render(include_str!("bursar.yaml.j2"), &plan)?);
    files.write(&args.dir)?;

    let file = args.dir.join("bursar.yaml");
    Databases::of(&Loaded::read(&file)?)?.migrate().await?;
    say!("Wrote {}, with its keys in keys/ and its databases in data/.\n", file.display());
    say!(
        "{}",
        render(
            include_str!("next.txt.j2"),
            &minijinja::context! { dir => args.dir, ..minijinja::Value::from_serialize(&plan) }
        )?
    );
    Ok(())
}

impl Args {
    async fn plan(&self) -> anyhow::Result<Plan> {
        let (buyer, seller, devnet) = (self.role != Side::Seller, self.role != Side::Buyer, self.network.is_devnet());
        if devnet && !self.rpc.is_empty() {
            return Err(mistake("the devnet has its own RPC; to use --rpc, name its network with --network"));
        }
        if !seller && self.facilitator.is_some() {
            return Err(mistake("only a seller uses a facilitator; leave out --facilitator, or choose another --role"));
        }
        if !seller && !self.command.is_empty() {
            return Err(mistake("only a seller runs a server; leave out --command, or choose another --role"));
        }
        if let Some(url) = &self.facilitator {
            facilitator::check(url, self.network).map_err(mistake)?;
        }
        let ((price, ceiling), rpc, pay_to) = (self.price_and_ceiling()?, self.rpc_urls()?, self.payee()?);
        let program = (!self.command.is_empty()).then(|| Program::new(&self.command, &self.dir)).transpose()?;
        // This comes last, so that a command with a mistake sends nothing.
        let upstream = match &self.upstream {
            Some(url) => Endpoint::find(url, self.kind).await?,
            None => Endpoint::mcp(if seller { "http://127.0.0.1:9000/mcp" } else { "http://127.0.0.1:4021/mcp" }),
        };
        let name = self.name.clone().unwrap_or_else(|| match self.upstream.as_ref().filter(|_| upstream.is_api) {
            Some(url) => name::telling_word(url).and_then(|word| read_name(&word).ok()).unwrap_or_else(|| "api".into()),
            None => "vendor".into(),
        });
        let vendor = match (seller, upstream.is_api) {
            (false, _) => upstream.url.clone(),
            (true, true) => format!("http://127.0.0.1:4021/http/{name}"),
            (true, false) => "http://127.0.0.1:4021/mcp".into(),
        };
        Ok(Plan {
            buyer,
            seller,
            devnet,
            sample: self.is_sample(),
            network: self.network.network.to_string(),
            rpc,
            public_rpc: !devnet && self.rpc.is_empty(),
            pay_to: pay_to.to_string(),
            price,
            ceiling,
            upstream,
            program,
            name,
            vendor,
            facilitator: self.facilitator.as_ref().map_or("http://127.0.0.1:4025".into(), HttpUrl::to_string),
            coinbase: self.facilitator.as_ref().is_some_and(facilitator::is_coinbase),
            payer: None,
            relayer: None,
        })
    }

    fn is_sample(&self) -> bool {
        self.upstream.is_none() && self.command.is_empty()
    }

    /// In the order given, and each only once.
    fn rpc_urls(&self) -> anyhow::Result<Vec<String>> {
        if self.rpc.is_empty() {
            return Ok(vec![self.network.default_rpc().map_err(mistake)?.into()]);
        }
        let firsts = self.rpc.iter().enumerate().filter(|(index, url)| !self.rpc[..*index].contains(url));
        Ok(firsts.map(|(_, url)| url.to_string()).collect())
    }

    fn payee(&self) -> anyhow::Result<Address> {
        match self.pay_to.map(Address::from) {
            Some(payee) if payee.is_zero() || is_placeholder(payee) && !self.network.network.is_testnet() => {
                Err(mistake(format!("--pay-to {payee} is a placeholder, and money sent there is lost")))
            }
            Some(payee) => Ok(payee),
            None if self.network.is_devnet() => Ok(Address::repeat_byte(0x11)),
            None => Err(mistake("on a real network, say who is paid with --pay-to ADDRESS")),
        }
    }

    /// A buyer's ceiling is ten cents, unless that would refuse the price that was given.
    fn price_and_ceiling(&self) -> anyhow::Result<(Option<String>, String)> {
        const USUAL_CEILING_UNITS: u128 = 100_000;
        let assets = Assets::built_in();
        let usdc = assets.iter().find(|asset| asset.network == self.network.network).expect("each choice has USDC");
        let units = self.price.as_ref().map(|price| price.units_of(usdc)).transpose();
        let ceiling_units = match units.map_err(|error| mistake(format!("--price: {error}")))? {
            Some(0) => return Err(mistake("--price must be more than zero")),
            Some(units) if self.role == Side::Buyer => units,
            units => units.unwrap_or_default().max(USUAL_CEILING_UNITS),
        };
        let default_price = (!self.is_sample()).then(|| "$0.01".to_owned());
        Ok((self.price.as_ref().map(Amount::to_string).or(default_price), usdc.value_of(ceiling_units).to_string()))
    }
}

fn read_name(text: &str) -> Result<String, String> {
    bursar_paywall::check_name(text).map(|()| text.to_owned())
}
