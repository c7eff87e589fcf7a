//! The operators' API and console. It imports no role: what it shows and does goes through [`Books`].

mod access;
mod api;
mod books;
mod config;
mod console;
mod control;
mod operator;
mod pager;
pub mod sheet;

use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use bursar_host::{Host, health, trace};
use bursar_store::Store;
use serde_json::Value;

pub use access::SCHEMA;
pub use access::oidc::OidcConfig;
pub use books::{Books, BooksError, Outline};
pub use config::{Config, Settings, User};
pub use control::{Control, Explanation, Freeze, Refund, Scope, Verdict};
pub use operator::{Operator, Role};
pub use pager::Pager;

const ROLE: &str = "admin";

/// One instance of the admin listener. Clones are the same instance; others may share its database.
#[derive(Clone)]
pub struct Admin {
    present: Arc<ArcSwap<Present>>,
    sessions: Store,
    host: Host,
}

/// What a reload replaces.
struct Present {
    settings: Arc<Settings>,
    books: Arc<dyn Books>,
}

impl Admin {
    /// `sessions` holds [`SCHEMA`].
    pub fn new(settings: Settings, sessions: Store, books: Arc<dyn Books>, host: Host) -> Self {
        Self { present: Arc::new(ArcSwap::from_pointee(Present { settings: settings.into(), books })), sessions, host }
    }

    /// Later requests use these. A session lasts unless its user has gone or their token has changed.
    pub fn reload(&self, settings: Settings, books: Arc<dyn Books>) {
        self.present.store(Arc::new(Present { settings: settings.into(), books }));
    }

    /// The API under `/api`, the console, and the health routes.
    pub fn router(&self) -> Router {
        let routes = api::routes().merge(console::routes(self)).layer(DefaultBodyLimit::max(64 << 10));
        let admin = self.clone();
        trace::routes(routes.with_state(self.clone()), ROLE, &self.host).merge(health(move || {
            let admin = admin.clone();
            async move {
                admin.sessions.ping().await.map_err(|error| error.to_string())?;
                admin.books().ready().await
            }
        }))
    }

    fn settings(&self) -> Arc<Settings> {
        self.present.load().settings.clone()
    }

    fn books(&self) -> Arc<dyn Books> {
        self.present.load().books.clone()
    }

    fn refused(&self, code: &'static str) {
        tracing::info!(role = ROLE, code, "refused");
        self.host.metrics.refused(ROLE, code);
    }

    /// The one way from a request to a control.
    async fn control(&self, control: Control, by: &Operator) -> Result<Vec<Value>, BooksError> {
        if by.role != Role::Approver {
            self.refused("ACCESS_DENIED");
            return Err(BooksError::Forbidden(format!("{} is a viewer, and this needs an approver", by.name)));
        }
        let name = control.name();
        let rows = self.books().control(control, by).await?;
        tracing::info!(role = ROLE, operator = ?by.name, control = name, "done");
        Ok(rows)
    }
}
