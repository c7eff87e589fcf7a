//! Sessions. They are kept in the database, so every instance knows them and signing out ends one everywhere.

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Redirect, Response};
use bursar_config::{ExposeSecret, SecretString};
use bursar_store::{Schema, StoreError, params};
use http::request::Parts;
use serde::{Deserialize, Serialize};

use super::oidc::Account;
use super::{cookies, cross_site, digest, is_same_secret, new_secret};
use crate::console::{Setback, link};
use crate::{Admin, Operator, Settings};

/// The table of sessions. Losing it signs people out, and nothing more.
pub const SCHEMA: Schema = Schema { name: "admin", migrations: &[include_str!("../../migrations/1.sql")] };

/// A signed-in browser. A handler that takes one sends anyone else to sign in.
pub(crate) struct Session {
    pub(crate) operator: Operator,
    secret: String,
}

/// How someone signed in. What that entitles them to is looked up anew on each request.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Holder {
    User { name: String, token_digest: String },
    Account(Account),
}

impl Session {
    /// Returns the cookie's value, which `holder` is given too.
    pub(super) async fn start(admin: &Admin, holder: impl FnOnce(&str) -> Holder) -> Result<String, StoreError> {
        let secret = new_secret(&admin.host.entropy);
        let holder = serde_json::to_string(&holder(&secret)).expect("a holder is plain data");
        let (row, oldest) = (params![digest(&secret), holder, admin.host.clock.seconds()], oldest_start(admin));
        admin
            .sessions
            .write(move |tx| {
                tx.execute("DELETE FROM admin_sessions WHERE started_at <= $1", params![oldest])?;
                tx.execute("INSERT INTO admin_sessions (id, holder, started_at) VALUES ($1, $2, $3)", row)
            })
            .await?;
        Ok(secret)
    }

    pub(super) async fn end(self, admin: &Admin) -> Result<(), StoreError> {
        let id = params![digest(&self.secret)];
        admin.sessions.write(move |tx| tx.execute("DELETE FROM admin_sessions WHERE id = $1", id)).await.map(drop)
    }

    /// What this session's forms carry. Only someone who holds the cookie can work it out.
    pub(crate) fn form_token(&self) -> String {
        digest(&format!("form {}", self.secret))
    }

    pub(crate) fn check_form(&self, shown: &str, admin: &Admin) -> Result<(), Setback> {
        if is_same_secret(shown, &self.form_token()) { Ok(()) } else { Err(cross_site::refusal(admin)) }
    }

    async fn find(admin: &Admin, request: &Parts) -> Result<Option<Self>, StoreError> {
        let settings = admin.settings();
        let Some(secret) = cookies::SESSION.read(&request.headers, &settings) else { return Ok(None) };
        let sql = "SELECT holder FROM admin_sessions WHERE id = $1 AND started_at > $2";
        let values = params![digest(&secret), oldest_start(admin)];
        let Some(row) = admin.sessions.read(move |tx| tx.query_opt(sql, values)).await? else { return Ok(None) };
        let holder: Holder = serde_json::from_str(&row.get::<String>("holder")?).map_err(StoreError::corrupt)?;
        Ok(holder.operator(&secret, &settings).map(|operator| Self { operator, secret }))
    }
}

impl FromRequestParts<Admin> for Session {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, admin: &Admin) -> Result<Self, Response> {
        let session = Self::find(admin, request).await.map_err(|error| Setback::from(error).into_response())?;
        let wanted = request.uri.path_and_query().filter(|place| request.method.is_safe() && *place != "/");
        let entrance = link("/sign-in", [("next", wanted.map_or("", |place| place.as_str()))]);
        session.ok_or_else(|| Redirect::to(&entrance).into_response())
    }
}

impl Holder {
    /// The digest ends the session when the token is changed. It takes in the cookie, so that it is no help in
    /// guessing the token.
    pub(super) fn user(name: &str, token: &SecretString, secret: &str) -> Self {
        Self::User { name: name.to_owned(), token_digest: token_digest(token, secret) }
    }

    fn operator(self, secret: &str, settings: &Settings) -> Option<Operator> {
        match self {
            Self::User { name, token_digest: then } => {
                let (operator, token) = settings.users.get(&name)?;
                (then == token_digest(token, secret)).then(|| operator.clone())
            }
            Self::Account(account) => settings.provider.as_ref()?.admit(account),
        }
    }
}

fn token_digest(token: &SecretString, secret: &str) -> String {
    digest(&format!("token {secret} {}", token.expose_secret()))
}

fn oldest_start(admin: &Admin) -> u64 {
    admin.host.clock.seconds().saturating_sub(admin.settings().session_lifetime.as_secs())
}
