//! Sending a call to its API, and deciding what a redirect is worth.
//!
//! A stock client follows a redirect with the same payment, which is tied to the first request and would be refused. So
//! the paywall itself follows one that leads to a priced route, if the buyer has paid enough for that route.

use std::borrow::Cow;
use std::sync::Arc;

use axum::body::Body;
use bursar_host::{Host, SendError};
use bursar_mcp::plain::confined;
use bursar_mcp::{Admitted, Entry, Item, Quoter};
use http::{HeaderMap, Response, StatusCode};

use super::call::ApiCall;
use crate::offer::{Offer, Scheme};
use crate::price::Quote;

const MAX_REDIRECTS: usize = 3;

/// Sends one buyer's request.
pub struct Sender<'a> {
    pub admitted: &'a Admitted,
    /// Those that say who paid.
    pub sale_headers: HeaderMap,
    pub offers: &'a [Offer],
    pub entry: &'a Entry,
    pub host: &'a Host,
}

/// An answer whose head has arrived.
pub struct Sent {
    pub response: Response<Body>,
    /// Whether it is a redirect that gives the buyer nothing.
    pub is_sent_away: bool,
}

/// Where an answer sends the buyer.
enum Destination {
    /// Nowhere, or to another server, such as a download's signed address.
    None,
    /// To an address of the API's server that the paywall does not serve, or to one that cannot be read.
    OutOfReach,
    Here(Box<ApiCall>),
}

impl Sender<'_> {
    pub async fn send(&self, first: &ApiCall) -> Result<Sent, SendError> {
        let (mut call, mut response) = (Cow::Borrowed(first), self.send_once(first).await?);
        for redirects in 0.. {
            let status = response.status().as_u16();
            // After a write, these two mean that it is done, and where to look.
            let is_done = !call.method.is_safe() && matches!(status, 302 | 303);
            let next = match self.destination(&call, &response, is_done) {
                Destination::None => break,
                Destination::OutOfReach => return Ok(Sent { response, is_sent_away: !is_done }),
                Destination::Here(next) => *next,
            };
            let (paid, asked) = (self.quote(first).flatten(), self.quote(&next));
            let is_final_slash = !is_done && next.differs_by_final_slash(&call);
            let is_covered = match (&paid, &asked) {
                (Some(paid), Some(Some(asked))) => covers(paid, asked),
                (None, Some(Some(_))) => false,
                (_, Some(None)) => is_final_slash,
                (_, None) => is_final_slash && next.route().is_err(),
            };
            // Clients turn a write into a GET on a 301.
            let keeps_meaning = call.method.is_safe() || status != 301;
            let follows = is_covered && keeps_meaning && redirects < MAX_REDIRECTS && self.is_permitted(&next);
            if is_done {
                let seen = if follows { self.send_once(&next).await.ok() } else { None };
                match seen.filter(|seen| seen.status().is_success()) {
                    Some(seen) => response = seen,
                    // The client must learn that the write is paid for and done, and not only that a later GET failed.
                    None if paid.is_some() && !matches!(asked, Some(None)) => {
                        *response.status_mut() = StatusCode::CREATED
                    }
                    None => {}
                }
                break;
            }
            if !follows {
                let units = |quote: Option<Quote>| quote.map_or(0, |quote| quote.amounts_units[0]);
                let is_cheaper = asked.is_some_and(|asked| units(asked) < units(paid));
                return Ok(Sent { response, is_sent_away: !is_cheaper || status == 301 });
            }
            (response, call) = (self.send_once(&next).await?, Cow::Owned(next));
        }
        Ok(Sent { response, is_sent_away: false })
    }

    async fn send_once(&self, call: &ApiCall) -> Result<Response<Body>, SendError> {
        let url = call.api.mount().url_for(&call.rest, call.query.as_deref()).map_err(SendError::NotSent)?;
        let mut headers = call.headers.clone();
        headers.extend(self.sale_headers.clone());
        let upstream = &call.api.upstream;
        let request = upstream.plain_request(Some(self.admitted), call.method.clone(), url, headers, call.body.clone());
        upstream.send(request, self.entry.limits().upstream_idle(), self.host).await
    }

    fn destination(&self, call: &ApiCall, response: &Response<Body>, is_done: bool) -> Destination {
        if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
            return Destination::None;
        }
        let Some(to) = Quoter::of(response).location(response.headers()) else { return Destination::OutOfReach };
        // An API may know its public address.
        let is_public = call.api.public_site.as_ref().is_some_and(|site| *site == to.site());
        let public_rest =
            to.path().strip_prefix(&call.api.public_path).filter(|rest| is_public && rest.starts_with('/'));
        let mount = call.api.mount();
        match public_rest.and_then(|rest| confined(rest).ok()).or_else(|| mount.path_under(&to)) {
            Some(rest) => {
                let query = to.query().map(String::from);
                Destination::Here(call.moved_to(rest, query, is_done, self.entry.limits()).into())
            }
            None if mount.is_own_server(&to) => Destination::OutOfReach,
            None => Destination::None,
        }
    }

    /// `None` if it is refused, and `Some(None)` if it is free.
    fn quote(&self, call: &ApiCall) -> Option<Option<Quote>> {
        call.quote(self.admitted, self.offers).ok()
    }

    fn is_permitted(&self, call: &ApiCall) -> bool {
        let (by, item) = (self.admitted.requester(), Item::Tool(call.path()));
        self.entry.access().permit(by, &call.api.name, item, Some(&call.arguments)).is_ok()
    }
}

/// A metered charge may come to less than its maximum, so it covers no other price than its own.
fn covers(paid: &Quote, asked: &Quote) -> bool {
    asked.amounts_units[0] <= paid.amounts_units[0]
        && (paid.price.scheme() == Scheme::Exact || Arc::ptr_eq(&paid.price, &asked.price))
}
