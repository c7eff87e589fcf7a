//! The OAuth redirect: a listener on loopback, and the checks on what arrives there.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::RawQuery;
use bursar_config::HttpUrl;
use bursar_host::{Host, Socket};
use bursar_wire::excerpt;
use http::StatusCode;
use http::header::CACHE_CONTROL;
use tokio::sync::{mpsc, oneshot};
use url::form_urlencoded;

/// A request at the redirect URI. The browser waits for its answer.
pub struct CallbackRequest {
    pub query: String,
    answer: oneshot::Sender<(StatusCode, String)>,
}

/// What an authorization response must match.
pub struct ExpectedCallback {
    pub state: String,
    pub issuer: String,
    pub issuer_sends_iss: bool,
}

/// Listens until the host stops. Returns the redirect URI, with its port if that was left to the system.
pub async fn listen(configured: &HttpUrl, host: &Host) -> Result<(HttpUrl, mpsc::Receiver<CallbackRequest>), String> {
    let ip = match configured.host() {
        Some(url::Host::Ipv4(ip)) => ip.into(),
        Some(url::Host::Ipv6(ip)) => ip.into(),
        _ => [127, 0, 0, 1].into(),
    };
    let address = SocketAddr::new(ip, configured.port().unwrap_or(80));
    let listener = Socket { address, tls: None }.listen().await;
    let listener = listener.map_err(|error| format!("{error}; `login.redirectUri` can name another port"))?;
    let mut redirect = (**configured).clone();
    redirect.set_port(listener.url().parse::<HttpUrl>()?.port()).expect("an HTTP URL can have a port");

    let (sender, callbacks) = mpsc::channel(8);
    let request = async move |RawQuery(query): RawQuery| {
        let (answer, answered) = oneshot::channel();
        let _ = sender.send(CallbackRequest { query: query.unwrap_or_default(), answer }).await;
        let (status, text) = answered.await.unwrap_or((StatusCode::GONE, "This sign-in is over.".into()));
        // Plain text, since it may quote the issuer.
        (status, [(CACHE_CONTROL.as_str(), "no-store"), ("x-content-type-options", "nosniff")], text)
    };
    listener.serve(Router::new().fallback(request), host);
    Ok((redirect.as_str().parse()?, callbacks))
}

impl CallbackRequest {
    pub fn answer(self, status: StatusCode, text: String) {
        let _ = self.answer.send((status, text));
    }
}

impl ExpectedCallback {
    /// The authorization code. `None` if the query does not belong to this sign-in, which then goes on waiting.
    pub fn code_in(&self, query: &str) -> Option<Result<String, String>> {
        let all = |name: &str| -> Vec<String> {
            form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key == name).map(|(_, it)| it.into()).collect()
        };
        if all("state") != [self.state.as_str()] {
            return None;
        }
        // RFC 9207. It comes before the rest, since not even an error is to be believed from another issuer.
        let issuer = &self.issuer;
        Some(match (&all("iss")[..], &all("error")[..], &all("code")[..]) {
            ([], ..) if self.issuer_sends_iss => Err(format!("the answer has no `iss`, and {issuer} always sends one")),
            (named @ [_, ..], ..) if named != [issuer.as_str()] => {
                Err(format!("the answer's `iss` is {:?}, not {issuer}", excerpt(&named.join(" "), 200)))
            }
            (_, [], [code]) => Ok(code.clone()),
            (_, [], _) => Err("the answer does not hold one `code`".into()),
            (_, errors, _) => {
                let words = [errors, &all("error_description")].concat().join(": ");
                Err(format!("{issuer} refused the sign-in: {:?}", excerpt(&words, 300)))
            }
        })
    }
}
