//! `bursar probe`: what a vendor charges and to whom, and the configuration that would admit it.

use std::collections::BTreeSet;

use anyhow::anyhow;
use bursar_config::HttpUrl;
use bursar_gateway::{Survey, survey};
use bursar_host::Host;
use bursar_money::{Address, Asset, Assets, Network};
use bursar_scheme::{Instrument, Offer};
use bursar_wire::mcp::meta;
use serde_json::{Value, json};

use crate::call::{price_list, read_arguments, show_price};
use crate::init::render;
use crate::terminal::{escape_line, say, table};

/// Shows a vendor's advertised prices and payees, and the configuration that would admit it
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The vendor's MCP endpoint, or a paid path of its HTTP API
    url: HttpUrl,
    /// A tool to call once without paying, to see its terms. If it is free, it runs
    tool: Option<String>,
    /// Its arguments, as a JSON object
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    /// What to call the vendor in the configuration
    #[arg(long, default_value = "vendor", value_parser = read_name)]
    name: String,
    /// A bearer token that the vendor gave you. Never an agent's: the vendor could spend its budget
    #[arg(long, env = "BURSAR_VENDOR_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Where a vendor wants its money. Its fields are typed, so that none of the vendor's text reaches a configuration.
#[derive(PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Destination {
    network: Network,
    asset: String,
    pay_to: String,
    is_built_in: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let arguments = args.arguments.as_deref().map(read_arguments).transpose()?.unwrap_or_default();
    let call = args.tool.as_deref().map(|tool| (tool, arguments));
    let found = survey(&args.url, args.token.as_deref().map(str::trim), call, &Host::system()).await;
    let found = found.map_err(|why| anyhow!("cannot probe {}: {why}", args.url))?;

    let destinations = destinations(&found);
    let payable = || destinations.iter().filter(|destination| destination.is_built_in);
    let values = json!({
        "name": args.name,
        "url": args.url.as_str(),
        "is_http": found.tools.is_empty(),
        "assets": payable().map(|it| &it.asset).collect::<BTreeSet<_>>(),
        "networks": payable().map(|it| it.network).collect::<BTreeSet<_>>(),
        "payees": payable().map(|it| &it.pay_to).collect::<BTreeSet<_>>(),
    });
    let configuration = payable().next().map(|_| render(include_str!("probe.yaml.j2"), &values)).transpose()?;

    if args.json {
        let terms: Option<Vec<_>> = found.offers.as_ref().map(|offers| offers.iter().map(describe).collect());
        let tools = &found.tools;
        say!("{:#}", json!({ "tools": tools, "terms": terms, "payees": destinations, "configuration": configuration }));
    } else {
        show(&args, &found, &destinations, configuration.as_deref());
    }
    Ok(())
}

fn show(args: &Args, found: &Survey, destinations: &[Destination], configuration: Option<&str>) {
    if !found.tools.is_empty() {
        say!("{}\n", price_list(&found.tools));
    }
    match (&found.offers, &args.tool) {
        (Some(offers), _) => offers.iter().for_each(|offer| say!("It asks for {}\n", escape_line(&describe(offer)))),
        (None, Some(tool)) => say!("{tool} asked for no payment.\n"),
        (None, None) if destinations.is_empty() => {
            say!("It advertises no price. Most vendors state one only when called: add a TOOL and its JSON.");
        }
        (None, None) => {}
    }
    if !destinations.is_empty() {
        let row = |it: &Destination| {
            let note = if it.is_built_in { "" } else { " (not built in: see `assets` in the manual)" };
            vec![it.pay_to.clone(), format!("{}{note}", it.asset)]
        };
        say!("{}\n", table(&["PAYEE", "ASSET"], destinations.iter().map(row)));
    }
    if let Some(configuration) = configuration {
        say!("{configuration}");
    }
}

fn describe(offer: &Result<Offer, String>) -> String {
    match offer {
        Ok(offer) => format!("{}, to {}", show_price(offer), offer.pay_to),
        Err(why) => format!("something that Bursar cannot pay: {why}"),
    }
}

/// Every payee and asset, from the prices in the vendor's list and from the terms that it gave for the call.
fn destinations(found: &Survey) -> Vec<Destination> {
    let assets = Assets::built_in();
    let advertised = found.tools.iter().filter_map(|tool| tool["_meta"][meta::PRICE]["accepts"].as_array());
    let advertised = advertised.flatten().filter_map(read_advertised);
    let quoted = found.offers.iter().flatten().flatten().map(|offer| (offer.network, offer.asset, offer.pay_to));
    let destination = |(network, address, pay_to): (Network, Address, Address)| {
        let known = assets.find(network, address).map(Asset::to_string);
        let (is_built_in, pay_to) = (known.is_some(), pay_to.to_string());
        Destination { network, asset: known.unwrap_or_else(|| format!("{network}/{address}")), pay_to, is_built_in }
    };
    advertised.chain(quoted).map(destination).collect::<BTreeSet<_>>().into_iter().collect()
}

fn read_advertised(accept: &Value) -> Option<(Network, Address, Address)> {
    let text = |key| {
        accept[key]
            .as_str()
            .filter(|_| [Instrument::EXACT, Instrument::UPTO].iter().any(|scheme| accept["scheme"] == *scheme))
    };
    Some((text("network")?.parse().ok()?, text("asset")?.parse().ok()?, text("payTo")?.parse().ok()?))
}

fn read_name(name: &str) -> Result<String, &'static str> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    is_plain.then(|| name.to_owned()).ok_or("a name goes into URLs: use ASCII letters and digits, `-`, `_` and `.`")
}
