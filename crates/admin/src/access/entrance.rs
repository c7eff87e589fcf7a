//! The routes that sign people in and out.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use http::{HeaderMap, StatusCode};
use minijinja::context;
use serde::{Deserialize, Serialize};

use super::oidc::{Callback, Provider};
use super::session::Holder;
use super::{Session, cookies, new_secret};
use crate::console::{Setback, render};
use crate::{Admin, Settings};

pub(crate) fn routes() -> Router<Admin> {
    Router::new()
        .route("/sign-in", get(show).post(with_token))
        .route("/sign-out", post(sign_out))
        .route("/oidc/start", get(leave))
        .route("/oidc/callback", get(come_back))
}

/// How long someone may take at their identity provider.
const TIME_AWAY: Duration = Duration::from_secs(10 * 60);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    token: String,
    next: String,
}

/// What the browser keeps while it is at the provider.
#[derive(Serialize, Deserialize)]
struct Errand {
    verifier: String,
    next: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Exit {
    form_token: String,
}

async fn show(State(admin): State<Admin>, Query(entry): Query<Entry>) -> Result<Response, Setback> {
    page(&admin.settings(), &entry.next, StatusCode::OK, None)
}

async fn with_token(State(admin): State<Admin>, Form(entry): Form<Entry>) -> Result<Response, Setback> {
    let settings = admin.settings();
    let Some(name) = settings.callers.identify_token(entry.token.trim()) else {
        admin.refused("UNAUTHENTICATED");
        let problem = "That is not the token of one of this console's users. An agent's token never works here.";
        return page(&settings, &entry.next, StatusCode::UNAUTHORIZED, Some(problem));
    };
    let secret = Session::start(&admin, |secret| Holder::user(name, &settings.users[name].1, secret)).await?;
    Ok(welcome(name, &secret, &entry.next, &settings))
}

async fn leave(State(admin): State<Admin>, Query(entry): Query<Entry>) -> Result<Response, Setback> {
    let (settings, verifier) = (admin.settings(), new_secret(&admin.host.entropy));
    let url = match provider(&settings)?.authorization_url(&verifier, &admin.host).await {
        Ok(url) => url,
        Err(problem) => return page(&settings, &entry.next, StatusCode::BAD_GATEWAY, Some(&problem)),
    };
    let errand = serde_urlencoded::to_string(Errand { verifier, next: entry.next }).expect("two strings make a form");
    Ok(([cookies::SIGN_IN.set(&errand, TIME_AWAY, &settings)], Redirect::to(url.as_str())).into_response())
}

async fn come_back(
    State(admin): State<Admin>,
    headers: HeaderMap,
    Query(callback): Query<Callback>,
) -> Result<Response, Setback> {
    let settings = admin.settings();
    let provider = provider(&settings)?;
    let turn_away = |next: &str, status, problem: &str| {
        admin.refused("UNAUTHENTICATED");
        tracing::info!(role = "admin", ?problem, "a sign-in failed");
        page(&settings, next, status, Some(problem))
    };
    let errand = cookies::SIGN_IN.read(&headers, &settings).and_then(|kept| serde_urlencoded::from_str(&kept).ok());
    let Some(Errand { verifier, next }) = errand else {
        let problem = "This sign-in took too long, or began in another browser or at another address. Try again.";
        return turn_away("", StatusCode::UNAUTHORIZED, problem);
    };
    let account = match provider.redeem(callback, &verifier, &admin.host).await {
        Ok(account) => account,
        Err(problem) => return turn_away(&next, StatusCode::UNAUTHORIZED, &problem),
    };
    let Some(operator) = provider.admit(account.clone()) else {
        return turn_away(&next, StatusCode::FORBIDDEN, &provider.why_not(&account));
    };
    let secret = Session::start(&admin, |_| Holder::Account(account)).await?;
    let welcome = welcome(&operator.name, &secret, &next, &settings);
    Ok((AppendHeaders([cookies::SIGN_IN.clear(&settings)]), welcome).into_response())
}

async fn sign_out(State(admin): State<Admin>, session: Session, Form(exit): Form<Exit>) -> Result<Response, Setback> {
    session.check_form(&exit.form_token, &admin)?;
    session.end(&admin).await?;
    Ok(([cookies::SESSION.clear(&admin.settings())], Redirect::to("/sign-in")).into_response())
}

fn provider(settings: &Settings) -> Result<&Provider, Setback> {
    settings.provider.as_ref().ok_or_else(|| Setback::new(StatusCode::NOT_FOUND, "`admin.oidc` is not set up here."))
}

fn welcome(name: &str, secret: &str, next: &str, settings: &Settings) -> Response {
    tracing::info!(role = "admin", operator = ?name, "signed in");
    let cookie = cookies::SESSION.set(secret, settings.session_lifetime, settings);
    ([cookie], Redirect::to(if is_own_page(next) { next } else { "/" })).into_response()
}

/// Browsers take `//host` and `/\host` for another site, also with a tab or a line break between the two.
fn is_own_page(place: &str) -> bool {
    let is_plain = place.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    is_plain && place.starts_with('/') && !place.starts_with("//")
}

fn page(settings: &Settings, next: &str, status: StatusCode, problem: Option<&str>) -> Result<Response, Setback> {
    let (provider, has_users) = (settings.provider.as_ref().map(Provider::site), !settings.users.is_empty());
    Ok((status, render("sign-in.html", context! { next, problem, provider, has_users })?).into_response())
}
