//! What a facilitator last said that it settles.

use bursar_config::HttpUrl;

use crate::offer::Offer;

pub struct Support {
    pub facilitator: HttpUrl,
    /// The offers that it does not settle, each with the reason.
    pub refused: Vec<(Offer, String)>,
    /// Whether it publishes its payees. That list can change with any reload of its own.
    pub lists_payees: bool,
}
