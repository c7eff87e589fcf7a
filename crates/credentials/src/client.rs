//! Who Bursar is to an issuer: a registered client, a Client ID Metadata Document, or a client that registers itself.

use bursar_config::{HttpUrl, SecretString};
use bursar_host::{CallError, Host};
use bursar_wire::excerpt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Target;
use crate::oauth::{ClientAuth, Grant, ISSUER_TIMEOUT, Registration, ServerMetadata, TokenError, Tokens};
use crate::record::SignInRecord;

/// A client's id, and the secret that it was given if it registered itself.
#[derive(Deserialize)]
pub(crate) struct ClientIdentity {
    pub client_id: String,
    pub client_secret: Option<String>,
    token_endpoint_auth_method: Option<String>,
}

/// The document to publish at the target's `clientId`.
pub fn metadata_document(target: &Target) -> Result<Value, String> {
    let login = &target.login;
    let url = login.metadata_document().ok_or("`login.clientId` must be the https URL that the document will have")?;
    if login.redirect_uri.port() == Some(0) {
        return Err("`login.redirectUri` needs a fixed port, since the document names it".into());
    }
    let mut document = description(&login.redirect_uri);
    document["client_id"] = json!(url);
    Ok(document)
}

impl ClientIdentity {
    /// Uses the configured client, or else registers one, which is MCP's order of preference.
    pub async fn resolve(
        server: &ServerMetadata,
        target: &Target,
        redirect: &HttpUrl,
        host: &Host,
    ) -> Result<Self, String> {
        let (login, issuer) = (&target.login, &server.issuer);
        let register = "register a client there, and give `login` its `clientId` and `issuer`";
        let reads_documents = server.client_id_metadata_document_supported == Some(true);
        match (&login.client_id, &server.registration_endpoint) {
            (Some(_), _) if login.metadata_document().is_some() && !reads_documents => {
                Err(format!("{issuer} does not read Client ID Metadata Documents; {register}"))
            }
            (Some(id), _) => Ok(Self { client_id: id.clone(), client_secret: None, token_endpoint_auth_method: None }),
            (None, Some(endpoint)) => {
                let (client, description) = (target.issuer_client(host), description(redirect));
                let registered = client.post_json(endpoint.as_str(), None, &description, ISSUER_TIMEOUT).await;
                registered
                    .map_err(|error| format!("{issuer} did not register a client: {}; {register}", describe(&error)))
            }
            (None, None) if reads_documents => Err(format!(
                "{issuer} needs a `login.clientId`: the URL of a Client ID Metadata Document, or {register}"
            )),
            (None, None) => Err(format!("{issuer} does not let clients register themselves; {register}")),
        }
    }

    pub fn auth(&self, server: &ServerMetadata) -> ClientAuth {
        match self.token_endpoint_auth_method.as_deref() {
            Some("client_secret_post") => ClientAuth::Post,
            Some("client_secret_basic") => ClientAuth::Basic,
            _ => server.client_auth(),
        }
    }
}

/// Requests tokens for a sign-in. The caller has checked that its issuer and client are the configured ones.
pub(crate) async fn request(
    target: &Target,
    record: &SignInRecord,
    grant: Grant<'_>,
    host: &Host,
) -> Result<Tokens, TokenError> {
    let registration = Registration {
        token_url: record.token_url.parse().map_err(TokenError::Failed)?,
        id: record.client_id.clone(),
        secret: target.login.client_secret.clone().or(record.client_secret.as_deref().map(SecretString::from)),
        auth: target.login.client_auth.unwrap_or(record.client_auth),
    };
    let parameters = Vec::from_iter(Some(("resource", record.resource.as_str())).filter(|(_, it)| !it.is_empty()));
    registration.request(grant, &parameters, &target.issuer_client(host), host.clock.now()).await
}

/// The RFC 7591 metadata of a public client on the operator's own machine.
fn description(redirect: &HttpUrl) -> Value {
    json!({
        "client_name": "Bursar",
        "application_type": "native",
        "redirect_uris": [redirect.as_str()],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    })
}

fn describe(error: &CallError) -> String {
    match error {
        CallError::Status(_, body) => format!("it {error}, {}", excerpt(&String::from_utf8_lossy(body), 300)),
        // The parser's own words might quote a secret.
        CallError::Json(_) => "its answer names no client".into(),
        _ => error.to_string(),
    }
}
