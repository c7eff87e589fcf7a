//! `--upstream`: whether it is an MCP server or a plain HTTP API.

use bursar_config::HttpUrl;
use bursar_credentials::BackendAuth;
use bursar_host::Host;
use bursar_mcp::client::{Recognized, recognize};
use bursar_mcp::{HeaderFilter, Upstream};
use serde::Serialize;

use crate::failure::mistake;
use crate::probe::name::is_named_mcp;
use crate::probe::vendor::{Kind, describes_mcp};
use crate::terminal::escape_line;

/// What a seller charges for, or a buyer buys from.
#[derive(Serialize)]
pub(super) struct Endpoint {
    pub url: String,
    pub is_api: bool,
    wants_credential: bool,
    /// What was found or assumed, in whole sentences.
    notes: Vec<String>,
}

impl Endpoint {
    pub fn mcp(url: &str) -> Self {
        Self { url: url.into(), is_api: false, wants_credential: false, notes: Vec::new() }
    }

    /// Asks the server, unless the user has `said` what it is.
    pub async fn find(url: &HttpUrl, said: Option<Kind>) -> anyhow::Result<Self> {
        let found = match said {
            Some(kind) => Self { is_api: kind == Kind::Http, ..Self::mcp(url.as_str()) },
            None => Self::ask(url, &Host::system()).await,
        };
        if found.is_api && (url.query().is_some() || url.fragment().is_some()) {
            return Err(mistake(
                "each request brings its own query, so give an API's base URL without one; \
                 if this is an MCP server, add `--kind mcp`",
            ));
        }
        Ok(found)
    }

    async fn ask(given: &HttpUrl, host: &Host) -> Self {
        let (mut url, mut recognized) = (given.clone(), recognize_at(given, host).await);
        // Many servers redirect `/mcp` to `/mcp/`, and no role follows that for MCP.
        if let Recognized::Redirect(address) = &recognized
            && address.trim_end_matches('/') == given.as_str().trim_end_matches('/')
            && let Ok(moved) = address.parse()
        {
            recognized = recognize_at(&moved, host).await;
            url = moved;
        }
        let wants_credential = matches!(recognized, Recognized::ProtectedMcp | Recognized::WantsCredential);
        let is_whole_site = matches!(recognized, Recognized::NotMcp(_)) && url.path() == "/";
        let (is_api, doubt) = decide(&url, recognized);

        let address = format!("{}{}", url.site(), url.path());
        let (kind, other) = if is_api { ("a plain HTTP API", "mcp") } else { ("an MCP server", "http") };
        let mut notes = vec![match doubt {
            None => format!("{address} is {kind}."),
            Some(why) => format!(
                "{address} is assumed to be {kind}, going by its URL, since {}.\n\
                 If that is wrong, run `init` in a new folder with `--kind {other}`.",
                escape_line(&why)
            ),
        }];
        let usual = url.with_path("mcp");
        if is_whole_site && matches!(recognize_at(&usual, host).await, Recognized::Mcp | Recognized::ProtectedMcp) {
            notes.push(format!(
                "An MCP server answers at {address}mcp. If you meant that, run `init` in a new folder with its URL."
            ));
        }
        Self { url: url.to_string(), is_api, wants_credential, notes }
    }
}

async fn recognize_at(url: &HttpUrl, host: &Host) -> Recognized {
    recognize(&Upstream::new(url.clone(), BackendAuth::default(), None, HeaderFilter::Mcp), host).await
}

/// Whether it is an API, and why its URL had to decide that, if it did.
fn decide(url: &HttpUrl, recognized: Recognized) -> (bool, Option<String>) {
    let why = match recognized {
        Recognized::Mcp | Recognized::ProtectedMcp => return (false, None),
        Recognized::WantsPayment(Some(challenge)) if describes_mcp(&challenge) => return (false, None),
        Recognized::NotMcp(_) if !is_named_mcp(url) => return (true, None),
        Recognized::NotMcp(status) => format!("it answers the handshake with {status} and no MCP message"),
        Recognized::WantsCredential => "it answers 401".into(),
        Recognized::WantsPayment(_) => "it asks for payment first".into(),
        Recognized::Redirect(address) => format!("it redirects to {address}"),
        Recognized::Unknown(why) => why,
    };
    let text = format!("{}{}", url.domain().unwrap_or_default(), url.path());
    let mentions_mcp = text.split(|it: char| !it.is_ascii_alphanumeric()).any(|word| word.eq_ignore_ascii_case("mcp"));
    (!mentions_mcp, Some(why))
}
