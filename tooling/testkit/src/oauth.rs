//! An OAuth authorization server that is as strict as a real one, and an MCP server that demands its tokens.

use std::collections::BTreeMap;

use axum::extract::{Form, Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Json, Response};
use axum::{Router, routing};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use url::Url;

use crate::loopback::listen;
use crate::mcp::MockMcp;

/// The id of the one client that has a secret.
pub const CLIENT: &str = "bursar";
/// Its secret.
pub const CLIENT_SECRET: &str = "correct-horse";

/// A query or a form.
pub type Fields = BTreeMap<String, String>;

/// The authorization server. A refresh token is good once, and presenting it again ends every sign-in.
#[derive(Clone)]
pub struct MockIssuer {
    /// Its identifier.
    pub url: String,
    books: watch::Sender<IssuerBooks>,
}

/// How the issuer behaves, and what it has seen.
#[derive(Default)]
pub struct IssuerBooks {
    /// What it publishes.
    pub metadata: Value,
    /// Where it publishes that.
    pub metadata_path: String,
    /// The `expires_in` of its tokens.
    pub lifetime_seconds: u64,
    /// Whether its token endpoint answers 503.
    pub is_down: bool,
    /// Whether token requests wait, once they are noted.
    pub is_held: bool,
    /// Each token request's form, with any Basic credential under `basic`.
    pub requests: Vec<Fields>,
    /// The good access tokens, each with its resource.
    pub access_tokens: Fields,
    /// The good refresh tokens, each with its resource.
    pub refresh_tokens: Fields,
    codes: BTreeMap<String, Fields>,
}

/// An MCP server that answers only to the tokens that were issued for it.
#[derive(Clone)]
pub struct ProtectedMcp {
    /// Its endpoint.
    pub url: String,
    /// What is behind the check.
    pub mcp: MockMcp,
    issuer: MockIssuer,
    notice: watch::Sender<Notice>,
}

/// What the MCP server says about signing in.
pub struct Notice {
    /// Its `WWW-Authenticate`.
    pub challenge: String,
    /// Its protected resource metadata.
    pub metadata: Value,
    /// Where that is.
    pub metadata_path: String,
}

impl MockIssuer {
    /// Serves on a free loopback port until the test ends. Its identifier has the path `/tenant`.
    pub async fn start() -> Self {
        let (listener, site) = listen().await;
        let url = format!("{site}/tenant");
        let metadata = json!({
            "issuer": url,
            "authorization_endpoint": format!("{site}/authorize"),
            "token_endpoint": format!("{site}/token"),
            "registration_endpoint": format!("{site}/register"),
            "scopes_supported": ["tools", "offline_access"],
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": true,
            "client_id_metadata_document_supported": true,
        });
        let metadata_path = "/.well-known/oauth-authorization-server/tenant".into();
        let books = IssuerBooks { metadata, metadata_path, lifetime_seconds: 3600, ..IssuerBooks::default() };
        let issuer = Self { url, books: watch::Sender::new(books) };
        let publish = async |State(issuer): State<Self>, uri: Uri| {
            issuer.look(|books| document(&uri, &books.metadata_path, &books.metadata).ok_or(StatusCode::NOT_FOUND))
        };
        let register = async |Json(client): Json<Value>| match client["application_type"] == "native" {
            true => Ok((StatusCode::CREATED, Json(json!({ "client_id": "registered-itself" })))),
            false => Err(refusal("invalid_redirect_uri")),
        };
        let router = Router::new().route("/token", routing::post(token)).route("/register", routing::post(register));
        tokio::spawn(axum::serve(listener, router.fallback(publish).with_state(issuer.clone())).into_future());
        issuer
    }

    /// Changes how it behaves.
    pub fn change(&self, change: impl FnOnce(&mut IssuerBooks)) {
        self.books.send_modify(change);
    }

    /// Reads what it has seen.
    pub fn look<T>(&self, look: impl FnOnce(&IssuerBooks) -> T) -> T {
        look(&self.books.borrow())
    }

    /// The `grant_type` of each token request so far.
    pub fn grants(&self) -> Vec<String> {
        self.look(|books| books.requests.iter().map(|request| request["grant_type"].clone()).collect())
    }

    /// Waits until `count` token requests have arrived.
    pub async fn wait_for_requests(&self, count: usize) {
        let _ = self.books.subscribe().wait_for(|books| books.requests.len() >= count).await;
    }

    /// Acts as the person who opens `address` and agrees. Returns where their browser goes, once `tamper` has had it.
    pub fn approve(&self, address: &str, tamper: impl FnOnce(&mut Fields)) -> String {
        let (asked, code) = (query_of(address), fresh("code"));
        assert_eq!((&*asked["response_type"], &*asked["code_challenge_method"]), ("code", "S256"));
        let answer = [("code", &code), ("state", &asked["state"]), ("iss", &self.url)];
        let mut answer = answer.map(|(name, value)| (name.to_owned(), value.clone())).into();
        tamper(&mut answer);
        let back = Url::parse_with_params(&asked["redirect_uri"], answer).expect("a redirect URI");
        self.change(|books| drop(books.codes.insert(code, asked)));
        back.into()
    }

    /// Serves an MCP server that wants this issuer's tokens.
    pub async fn protect(&self) -> ProtectedMcp {
        let (listener, site) = listen().await;
        let url = format!("{site}/mcp");
        let notice = watch::Sender::new(Notice {
            challenge: format!(r#"Basic realm="a, b", Bearer scope="tools", resource_metadata="{site}/about""#),
            metadata: json!({ "resource": url, "authorization_servers": [self.url], "scopes_supported": ["all"] }),
            metadata_path: "/about".into(),
        });
        let server = ProtectedMcp { url, mcp: MockMcp::default(), issuer: self.clone(), notice };
        let router = server.mcp.router().layer(middleware::from_fn_with_state(server.clone(), demand_token));
        tokio::spawn(axum::serve(listener, router).into_future());
        server
    }
}

impl ProtectedMcp {
    /// Changes what it says.
    pub fn change(&self, change: impl FnOnce(&mut Notice)) {
        self.notice.send_modify(change);
    }
}

/// The parameters of a URL.
pub fn query_of(address: &str) -> Fields {
    Url::parse(address).expect("a URL").query_pairs().into_owned().collect()
}

impl IssuerBooks {
    fn grant(&mut self, form: &Fields) -> Result<Value, &'static str> {
        let field = |name: &str| form.get(name).cloned().unwrap_or_default();
        let posted = || format!("{}:{}", field("client_id"), field("client_secret"));
        let shown = form.get("basic").cloned().unwrap_or_else(posted);
        let (client, secret) = shown.rsplit_once(':').unwrap_or_default();
        let (grant, resource) = (field("grant_type"), field("resource"));
        if (client == CLIENT || grant == "client_credentials") && (client, secret) != (CLIENT, CLIENT_SECRET) {
            return Err("invalid_client");
        }
        if grant == "authorization_code" {
            let asked = self.codes.remove(&field("code")).ok_or("invalid_grant")?;
            let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(field("code_verifier")));
            let repeats = ["redirect_uri", "resource"].iter().all(|name| asked.get(*name) == form.get(*name));
            if !repeats || asked["client_id"] != client || asked["code_challenge"] != challenge {
                return Err("invalid_grant");
            }
        }
        if grant == "refresh_token" && self.refresh_tokens.remove(&field("refresh_token")) != Some(resource.clone()) {
            (self.access_tokens, self.refresh_tokens) = Default::default();
            return Err("invalid_grant");
        }
        let (access, refresh) = (fresh("access"), (grant != "client_credentials").then(|| fresh("refresh")));
        self.access_tokens.insert(access.clone(), resource.clone());
        self.refresh_tokens.extend(refresh.clone().map(|refresh| (refresh, resource)));
        let lifetime = self.lifetime_seconds;
        Ok(json!({ "access_token": access, "token_type": "Bearer", "expires_in": lifetime, "refresh_token": refresh }))
    }
}

async fn token(State(issuer): State<MockIssuer>, headers: HeaderMap, Form(mut form): Form<Fields>) -> Response {
    let basic =
        credential(&headers, "Basic ").and_then(|text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok());
    form.extend(basic.map(|basic| ("basic".into(), basic)));
    issuer.change(|books| books.requests.push(form.clone()));
    let _ = issuer.books.subscribe().wait_for(|books| !books.is_held).await;
    let mut answer = (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "error": "invalid_grant" })));
    issuer.change(|books| {
        if !books.is_down {
            answer = books.grant(&form).map_or_else(refusal, |tokens| (StatusCode::OK, Json(tokens)));
        }
    });
    answer.into_response()
}

async fn demand_token(State(server): State<ProtectedMcp>, request: Request, next: Next) -> Response {
    let token = credential(request.headers(), "Bearer ").unwrap_or_default();
    if server.issuer.look(|books| books.access_tokens.get(token) == Some(&server.url)) {
        return next.run(request).await;
    }
    let Notice { challenge, metadata, metadata_path } = &*server.notice.borrow();
    let demand = || (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, challenge.clone())]);
    document(request.uri(), metadata_path, metadata).ok_or_else(demand).into_response()
}

fn document(asked: &Uri, path: &str, content: &Value) -> Option<Json<Value>> {
    (asked.path() == path).then(|| Json(content.clone()))
}

fn credential<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix(scheme)
}

fn refusal(code: &str) -> (StatusCode, Json<Value>) {
    (StatusCode::BAD_REQUEST, Json(json!({ "error": code })))
}

fn fresh(kind: &str) -> String {
    format!("{kind}-{:032x}", rand::random::<u128>())
}
