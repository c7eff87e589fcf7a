//! `Origin` validation, which keeps a web page from using a browser to reach a local server.

use bursar_config::HttpUrl;
use http::HeaderMap;
use http::header::ORIGIN;

use super::rejection::{Rejection, RejectionKind};

/// Passes a request that no browser sent, or one from an allowed site. With no list, only loopback sites are allowed.
pub(super) fn check(headers: &HeaderMap, allowed: Option<&[HttpUrl]>) -> Result<(), Rejection> {
    let Some(origin) = headers.get(ORIGIN) else { return Ok(()) };
    let origin = origin.to_str().ok().and_then(|origin| origin.parse::<HttpUrl>().ok());
    let passes = origin.is_some_and(|origin| match allowed {
        Some(sites) => sites.iter().any(|site| site.origin() == origin.origin()),
        None => origin.is_loopback(),
    });
    if passes {
        Ok(())
    } else {
        Err(RejectionKind::Origin.because("the request's Origin is not in `policies.allowedOrigins`"))
    }
}
