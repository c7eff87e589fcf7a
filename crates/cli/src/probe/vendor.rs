//! Asks a vendor for its terms, and finds out whether it is an MCP server or a plain HTTP API. Nothing here can pay.

use anyhow::anyhow;
use bursar_config::HttpUrl;
use bursar_gateway::{Survey, survey};
use bursar_host::Host;
use bursar_mcp::Limits;
use bursar_wire::x402::Challenge;
use http::{HeaderValue, Method};
use serde_json::Value;

use super::name::is_named_mcp;
use super::plain::{PlainAnswer, PlainRequest};
use crate::call::{read_arguments, read_method};
use crate::failure::mistake;

/// A vendor, and what to ask it.
#[derive(clap::Args)]
pub(crate) struct VendorArgs {
    /// The vendor's MCP endpoint, or a paid path of its HTTP API
    pub url: HttpUrl,
    /// An MCP tool to call once without paying, to see its terms. If it is free, it runs
    #[arg(conflicts_with_all = ["method", "body"])]
    tool: Option<String>,
    /// Its arguments, as a JSON object
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    /// The method for a plain HTTP API: GET by default, or POST with --body. If the request is free, it runs
    #[arg(short = 'X', long, value_parser = read_method)]
    method: Option<Method>,
    /// The body for a plain HTTP API
    #[arg(short = 'd', long, value_name = "TEXT")]
    body: Option<String>,
    /// The body's content type
    #[arg(long, value_name = "TYPE", default_value = "application/json", requires = "body")]
    content_type: HeaderValue,
    /// What the vendor is. Needed only if it charges for every request and is taken for the other kind
    #[arg(long, conflicts_with_all = ["tool", "method", "body"])]
    kind: Option<Kind>,
    /// A bearer token that the vendor gave you. Never an agent's: the vendor could spend its budget
    #[arg(long, env = "BURSAR_VENDOR_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    /// An MCP server
    Mcp,
    /// A plain HTTP API
    Http,
}

/// What a vendor showed.
pub(crate) struct Seen {
    pub kind: Kind,
    pub tools: Vec<Value>,
    pub challenge: Option<Challenge>,
    /// What it is and what it did, in whole sentences.
    pub summary: String,
}

impl VendorArgs {
    pub async fn ask(&self, limits: &Limits) -> anyhow::Result<Seen> {
        if !self.url.username().is_empty() || self.url.password().is_some() {
            return Err(mistake("leave the user and the password out of the URL; --token sends a bearer token"));
        }
        let (host, token) = (Host::system(), self.token.as_deref().map(str::trim));
        let request = self.plain_request(token)?;
        let seen = if self.kind == Some(Kind::Http) || self.method.is_some() || self.body.is_some() {
            let method = request.method.clone();
            request.send(limits, &host).await.and_then(|answer| Seen::of_api(&method, answer))
        } else {
            let arguments = self.arguments.as_deref().map(read_arguments).transpose()?.unwrap_or_default();
            match survey(&self.url, token, self.tool.as_deref().map(|tool| (tool, arguments)), &host).await {
                Ok(survey) if survey.has_connected || self.is_said_to_be_mcp() => Ok(self.seen_in(survey)),
                surveyed => self.tell_apart(surveyed, request.send(limits, &host).await),
            }
        };
        seen.map_err(|why| anyhow!("cannot probe {}: {why}", self.url))
    }

    /// The URL as a target has it. An API's query is each agent's to give.
    pub fn target_url(&self, kind: Kind) -> HttpUrl {
        let ends: &[char] = if kind == Kind::Http { &['?', '#'] } else { &['#'] };
        let kept = self.url.as_str().split(ends).next().unwrap_or_default();
        kept.parse().expect("a URL is still one without its query and its fragment")
    }

    fn is_said_to_be_mcp(&self) -> bool {
        self.kind == Some(Kind::Mcp) || self.tool.is_some()
    }

    fn plain_request(&self, token: Option<&str>) -> anyhow::Result<PlainRequest<'_>> {
        let authorization = token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
        Ok(PlainRequest {
            url: &self.url,
            method: self.method.clone().unwrap_or(if self.body.is_some() { Method::POST } else { Method::GET }),
            body: self.body.clone().map(|body| (self.content_type.clone(), body.into())),
            authorization: authorization.map_err(|_| mistake("the token is not one line"))?,
        })
    }

    /// Decides what a vendor is when it has not completed a handshake. Payment middleware asks the same of an MCP
    /// client as of any other, so only its terms, its URL and its answer to a GET can show what is behind it.
    fn tell_apart(&self, surveyed: Result<Survey, String>, got: Result<PlainAnswer, String>) -> Result<Seen, String> {
        let challenge = match (&surveyed, &got) {
            (Ok(Survey { challenge: Some(it), .. }), _) | (_, Ok(PlainAnswer::Priced(it))) => Some(it),
            _ => None,
        };
        let signs = [
            (challenge.is_some_and(describes_mcp), "its terms say so"),
            (got.as_ref().is_ok_and(PlainAnswer::is_like_mcp), "it answers a GET as one does"),
            (is_named_mcp(&self.url), "of its URL"),
        ];
        let sign = signs.into_iter().find_map(|(is_there, sign)| is_there.then_some(sign));
        let doubt =
            sign.map(|sign| format!("It is taken for an MCP server because {sign}; if not, add `--kind http`."));

        match (surveyed, got, doubt) {
            (Ok(survey), _, Some(doubt)) => Ok(self.seen_in(survey).noting(&doubt)),
            (Ok(survey), got, None) => {
                let seen = match (got, survey.challenge) {
                    (Ok(priced @ PlainAnswer::Priced(_)), _) => Seen::of_api(&Method::GET, priced),
                    (_, Some(challenge)) => Seen::of_api(&Method::POST, PlainAnswer::Priced(challenge)),
                    (got, None) => Seen::of_api(&Method::GET, got?),
                };
                Ok(seen?.noting("If it is an MCP server that charges for its handshake, add `--kind mcp`."))
            }
            (Err(_), Err(why), _) => Err(why),
            (Err(why), Ok(_), _) if self.is_said_to_be_mcp() => Err(why),
            (Err(why), Ok(_), Some(doubt)) => Err(format!("{why}. {doubt}")),
            (Err(why), Ok(PlainAnswer::Refused { reason, .. }), None) => {
                Err(format!("{reason}. {OTHER_REQUEST}\nAsked as an MCP server: {why}"))
            }
            (Err(_), Ok(answer), None) => Seen::of_api(&Method::GET, answer),
        }
    }

    fn seen_in(&self, Survey { tools, challenge, has_connected }: Survey) -> Seen {
        let summary = match (&challenge, &self.tool) {
            (Some(_), _) if !has_connected => "It is an MCP server that charges for its handshake.".into(),
            (Some(_), _) if tools.is_empty() => "It is an MCP server that charges for its list of tools.".into(),
            (None, Some(tool)) => format!("It is an MCP server, and {tool} asked for no payment."),
            _ => "It is an MCP server.".into(),
        };
        Seen { kind: Kind::Mcp, tools, challenge, summary }
    }
}

const OTHER_REQUEST: &str = "If it charges for another request, give that one's path, --method and --body.";

impl Seen {
    fn of_api(method: &Method, answer: PlainAnswer) -> Result<Self, String> {
        let (challenge, summary) = match answer {
            PlainAnswer::Priced(challenge) => {
                (Some(challenge), format!("It is a plain HTTP API that charges for {method}."))
            }
            PlainAnswer::Free { status, .. } => {
                (None, format!("It answered {method} with {status}, and asked for no payment. {OTHER_REQUEST}"))
            }
            PlainAnswer::Refused { reason, .. } => return Err(reason),
        };
        Ok(Self { kind: Kind::Http, tools: Vec::new(), challenge, summary })
    }

    fn noting(self, sentence: &str) -> Self {
        Self { summary: format!("{} {sentence}", self.summary), ..self }
    }
}

/// Whether the terms name an MCP resource, or have the bazaar extension's description of an MCP tool.
pub(crate) fn describes_mcp(challenge: &Challenge) -> bool {
    let terms = serde_json::to_value(&challenge.terms).unwrap_or_default();
    terms["resource"]["url"].as_str().is_some_and(|url| url.starts_with("mcp://"))
        || terms["extensions"]["bazaar"]["info"]["input"]["type"] == "mcp"
}
