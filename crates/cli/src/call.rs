//! `bursar call`: lists a server's tools with their prices, or calls one.

use anyhow::bail;
use bursar_config::HttpUrl;
use bursar_money::Assets;
use bursar_scheme::Offer;
use bursar_wire::excerpt;
use bursar_wire::json::{self, DEFAULT_DEPTH};
use bursar_wire::mcp::meta;
use bursar_wire::x402::Terms;
use serde_json::{Map, Value};

use crate::client::{Client, text_of};
use crate::failure::mistake;
use crate::terminal::{inert, inert_lines, say, table};

/// A plain MCP client: lists tools with their prices, or calls one
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server, such as http://127.0.0.1:3000/mcp
    url: HttpUrl,
    /// The tool to call. Without it, the tools are listed
    tool: Option<String>,
    /// Its arguments, as a JSON object
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    /// The agent's bearer token
    #[arg(long, env = "BURSAR_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Makes a repeat of this call return the first one's result, at no second charge
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Print the whole answer as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let arguments = args.arguments.as_deref().map(read_arguments).transpose()?.unwrap_or_default();
    let client = Client::connect(&args.url, args.token.as_deref().map(str::trim)).await?;
    let outcome = match &args.tool {
        Some(tool) => call(&client, tool, arguments, &args).await,
        None => list(&client, args.json).await,
    };
    client.close().await;
    outcome
}

pub(crate) fn read_arguments(text: &str) -> anyhow::Result<Map<String, Value>> {
    let example = r#"write an object, such as '{"text":"hello"}'"#;
    match json::parse(text.as_bytes(), DEFAULT_DEPTH) {
        Ok(_) if json::has_inexact_number(text.as_bytes()) => {
            Err(mistake("the arguments hold a number that could be rounded on its way; write it as a string"))
        }
        Ok(Value::Object(arguments)) => Ok(arguments),
        Ok(_) => Err(mistake(format!("the arguments are not an object; {example}"))),
        Err(error) => Err(mistake(format!("the arguments are not valid JSON: {error}; {example}"))),
    }
}

async fn list(client: &Client, as_json: bool) -> anyhow::Result<()> {
    let tools = client.tools().await?;
    if as_json {
        say!("{:#}", Value::from(tools));
    } else {
        say!("{}", price_list(&tools));
    }
    Ok(())
}

/// A table of tools, with the prices that their server advertises.
pub(crate) fn price_list(tools: &[Value]) -> String {
    let row = |tool: &Value| {
        let description = tool["description"].as_str().and_then(|text| text.lines().next());
        let cells = [tool["name"].as_str(), tool["_meta"][meta::PRICE]["text"].as_str().or(Some("-")), description];
        cells.map(|cell| excerpt(cell.unwrap_or_default(), 80).into_owned()).to_vec()
    };
    table(&["TOOL", "PRICE", "DESCRIPTION"], tools.iter().map(row))
}

async fn call(client: &Client, tool: &str, arguments: Map<String, Value>, args: &Args) -> anyhow::Result<()> {
    let meta = args.idempotency_key.iter().map(|key| (meta::IDEMPOTENCY_KEY.to_owned(), key.as_str().into())).collect();
    let result = client.call(tool, arguments, meta).await?;
    let has_failed = result["isError"] == true;
    if args.json {
        say!("{result:#}");
    } else {
        if !has_failed {
            say!("{}", inert_lines(&text_of(&result)));
        }
        if let Some(payment) = result["_meta"].get(meta::PURCHASE) {
            eprintln!("{}", outlay(payment, has_failed));
        }
    }
    if has_failed {
        match Terms::read(&result["structuredContent"]) {
            Ok(terms) => bail!("{tool} costs {}; call it through a gateway, which pays", price(&terms)),
            Err(_) => bail!("{}", text_of(&result)),
        }
    }
    Ok(())
}

/// Some vendors charge for a tool that fails and some do not, and only the chain says which.
fn outlay(payment: &Value, has_failed: bool) -> String {
    let [amount, payee, receipt, transaction] =
        ["amount", "payTo", "receiptId", "transaction"].map(|key| inert(payment[key].as_str().unwrap_or("-")));
    let headline = if has_failed {
        format!("Sent a payment of {amount} units to {payee}; `bursar payments` shows whether it is taken")
    } else {
        format!("Paid {amount} units to {payee}")
    };
    format!("{headline}\n  receipt      {receipt}\n  transaction  {transaction}")
}

fn price(terms: &Terms) -> String {
    terms.accepts.iter().find_map(|offer| Offer::read(offer).ok()).as_ref().map_or("money".into(), show_price)
}

/// In its token, if that is built in.
pub(crate) fn show_price(offer: &Offer) -> String {
    let known = Assets::built_in().find(offer.network, offer.asset).map(|asset| asset.show(offer.amount_units));
    format!(
        "{} on {}",
        known.unwrap_or_else(|| format!("{} units of {}", offer.amount_units, offer.asset)),
        offer.network
    )
}
