//! The named callers of an internal listener: other roles, and operators.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use bursar_config::{Problems, Secret};
use bursar_host::{Host, Metrics, PeerCertificate, REFUSAL_HEADER, ServerTlsConfig, trace};
use http::StatusCode;
use http::header::{CACHE_CONTROL, WWW_AUTHENTICATE};
use http::request::Parts;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;

use crate::{Fingerprint, bearer_token, fingerprint};

/// One entry of `callers:`. With both a token and a certificate, it must show both.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CallerConfig {
    /// What logs and evidence call it.
    pub name: String,
    /// Its bearer token.
    pub token: Option<Secret>,
    /// A DNS name that its client certificate is issued for. The listener needs `tls.clientCa`.
    pub certificate_name: Option<String>,
}

/// The callers that a listener accepts.
#[derive(Clone)]
pub struct Callers(Arc<[Caller]>);

struct Caller {
    name: String,
    token: Option<Fingerprint>,
    certificate_name: Option<ServerName<'static>>,
}

impl Callers {
    /// Reads the tokens. With no entries, nobody may call.
    pub fn resolve(configs: &[CallerConfig], problems: &mut Problems) -> Option<Self> {
        let mut callers: Vec<Caller> = Vec::new();
        for (index, config) in configs.iter().enumerate() {
            let caller = problems.within(format!("[{index}]"), |problems| {
                let caller = config.resolve(problems)?;
                let Some(twin) = callers.iter().find(|earlier| earlier.shares_credential(&caller)) else {
                    return Some(caller);
                };
                problems.add("", format!("`{}` has the same credential, so the two cannot be told apart", twin.name));
                None
            });
            callers.extend(caller);
        }
        (callers.len() == configs.len()).then(|| Self(callers.into()))
    }

    /// The `callers:` of a listener with this `tls:` block, whose problems it records under `callers`.
    pub fn of_listener(
        configs: &[CallerConfig],
        tls: Option<&ServerTlsConfig>,
        problems: &mut Problems,
    ) -> Option<Self> {
        problems.within("callers", |problems| {
            let callers = Self::resolve(configs, problems);
            let asks_for_certificates = tls.is_some_and(|tls| tls.client_ca.is_some());
            match configs.iter().position(|config| config.certificate_name.is_some() && !asks_for_certificates) {
                Some(index) => {
                    let remedy = "no client is asked for a certificate until the listener has `tls.clientCa`";
                    problems.add(format!("[{index}].certificateName"), remedy);
                    None
                }
                None => callers,
            }
        })
    }

    /// Accepts anyone who can connect, for a listener whose `callers` may be left out.
    pub fn anyone() -> Self {
        Self([Caller { name: "anyone".into(), token: None, certificate_name: None }].into())
    }

    /// The name of whoever sent this request.
    pub fn identify(&self, request: &Parts) -> Option<&str> {
        self.find(bearer_token(&request.headers), request.extensions.get())
    }

    /// The name of the caller with this token, unless that caller must also show a certificate.
    pub fn identify_token(&self, token: &str) -> Option<&str> {
        self.find(Some(token), None)
    }

    /// Answers 401 on every route of `router` to anyone else, before the body is read. Each request is traced.
    pub fn guard(&self, router: Router, role: &'static str, host: &Host) -> Router {
        let callers = self.clone();
        guard(router, role, host, move || callers.clone())
    }

    fn find(&self, token: Option<&str>, peer: Option<&PeerCertificate>) -> Option<&str> {
        let token = token.map(fingerprint);
        let certificate = peer.and_then(|peer| ParsedCertificate::try_from(&*peer.0).ok());
        let has_token =
            |wanted: Fingerprint| token.is_some_and(|shown| verify_slices_are_equal(&shown, &wanted).is_ok());
        let has_name = |wanted: &ServerName| {
            certificate.as_ref().is_some_and(|shown| rustls::client::verify_server_name(shown, wanted).is_ok())
        };
        let is_calling = |caller: &&Caller| {
            caller.token.is_none_or(has_token) && caller.certificate_name.as_ref().is_none_or(has_name)
        };
        let caller = self.0.iter().find(is_calling)?;
        if caller.token.is_some() || caller.certificate_name.is_some() {
            bursar_host::memory::identify(&caller.name);
        }
        Some(&caller.name)
    }
}

/// As [`Callers::guard`], asking `current` at each request, so that a reload adds and removes callers.
pub fn guard(
    router: Router,
    role: &'static str,
    host: &Host,
    current: impl Fn() -> Callers + Clone + Send + Sync + 'static,
) -> Router {
    trace::routes(guard_untraced(router, role, host, current), role, host)
}

/// As [`guard`], for routes whose requests are not worth a trace.
pub fn guard_untraced(
    router: Router,
    role: &'static str,
    host: &Host,
    current: impl Fn() -> Callers + Clone + Send + Sync + 'static,
) -> Router {
    let metrics = host.metrics.clone();
    router.route_layer(middleware::from_fn(move |request: Request, next: Next| {
        let known = current().find(bearer_token(request.headers()), request.extensions().get()).is_some();
        let refusal = (!known).then(|| refuse(role, &metrics));
        async move {
            match refusal {
                Some(refusal) => refusal,
                None => next.run(request).await,
            }
        }
    }))
}

fn refuse(role: &'static str, metrics: &Metrics) -> Response {
    let (code, reason) = ("UNAUTHENTICATED", "this listener answers only its configured callers");
    tracing::info!(role, code, reason, "refused at entry");
    metrics.refused(role, code);
    let headers = [(REFUSAL_HEADER, code), (CACHE_CONTROL, "no-store"), (WWW_AUTHENTICATE, "Bearer")];
    (StatusCode::UNAUTHORIZED, headers, format!("{code}: {reason}\n")).into_response()
}

impl CallerConfig {
    fn resolve(&self, problems: &mut Problems) -> Option<Caller> {
        let token = problems.check("token", self.token.as_ref().map(read_token).transpose());
        let name = self.certificate_name.clone().map(ServerName::try_from).transpose();
        let (certificate_name, token) = (problems.check("certificateName", name)?, token?);
        if token.is_none() && certificate_name.is_none() {
            problems.add("", "give a `token`, a `certificateName` or both");
            return None;
        }
        Some(Caller { name: self.name.clone(), token, certificate_name })
    }
}

impl Caller {
    fn shares_credential(&self, other: &Self) -> bool {
        self.token == other.token && self.certificate_name == other.certificate_name
    }
}

fn read_token(secret: &Secret) -> Result<Fingerprint, String> {
    match secret.read().map_err(|error| error.to_string())?.expose_secret() {
        "" => Err("the token is empty".into()),
        token => Ok(fingerprint(token)),
    }
}
