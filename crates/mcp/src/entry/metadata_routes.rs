//! The routes that serve RFC 9728 metadata, which tells a client where to get a token.

use axum::Router;
use axum::response::Json;
use axum::routing::get;
use http::{StatusCode, Uri};

use super::Entry;
use super::resource::WELL_KNOWN;

/// The routes, which need no token. `entry` returns the current entry, so that they follow a reload.
pub fn resource_metadata(entry: impl Fn() -> Entry + Clone + Send + Sync + 'static) -> Router {
    let metadata = get(async move |uri: Uri| {
        let (entry, path) = (entry(), uri.path().split_once(WELL_KNOWN).unwrap_or_default().1);
        let resource = entry.0.authentication.as_ref().map(|authentication| &authentication.resource);
        resource.and_then(|resource| resource.metadata(path)).map(Json).ok_or(StatusCode::NOT_FOUND)
    });
    Router::new().route(WELL_KNOWN, metadata.clone()).route(&format!("{WELL_KNOWN}/{{*path}}"), metadata)
}
