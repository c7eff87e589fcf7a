//! The console's two cookies.

use std::time::Duration;

use cookie::{Cookie, SameSite};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderName};

use crate::Settings;

/// A cookie that no script can read. Over TLS, no other host can set it either.
pub(super) struct Slot(&'static str);

pub(super) const SESSION: Slot = Slot("bursar-session");

/// Lasts from leaving for the identity provider to coming back.
pub(super) const SIGN_IN: Slot = Slot("bursar-sign-in");

impl Slot {
    pub(super) fn read(&self, headers: &HeaderMap, settings: &Settings) -> Option<String> {
        // Other programs on the same host set cookies too, and theirs need not be ASCII.
        let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let name = self.name(settings);
        let ours = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?;
        Some(ours.value().to_owned())
    }

    pub(super) fn set(&self, value: &str, lifetime: Duration, settings: &Settings) -> (HeaderName, String) {
        let cookie = Cookie::build((self.name(settings), value))
            .path("/")
            .http_only(true)
            .secure(settings.is_secure())
            // With `Strict`, a link in a notification and the way back from the provider would arrive without it.
            .same_site(SameSite::Lax)
            .max_age(lifetime.try_into().unwrap_or(cookie::time::Duration::MAX));
        (SET_COOKIE, cookie.to_string())
    }

    pub(super) fn clear(&self, settings: &Settings) -> (HeaderName, String) {
        self.set("", Duration::ZERO, settings)
    }

    fn name(&self, settings: &Settings) -> String {
        format!("{}{}", if settings.is_secure() { "__Host-" } else { "" }, self.0)
    }
}
