//! All the routes of the admin listener.

use axum::Router;
use axum::extract::DefaultBodyLimit;
use bursar_host::{health, trace};

use crate::instance::ROLE;
use crate::{Admin, api, console};

impl Admin {
    /// The API under `/api`, the console, and the health routes.
    pub fn router(&self) -> Router {
        let routes = api::routes().merge(console::routes(self)).layer(DefaultBodyLimit::max(64 << 10));
        let admin = self.clone();
        trace::routes(routes.with_state(self.clone()), ROLE, &self.host).merge(health(move || {
            let admin = admin.clone();
            async move {
                admin.sessions.check_writable().await.map_err(|error| error.to_string())?;
                admin.books().check().await.map_err(|error| error.to_string())
            }
        }))
    }
}
