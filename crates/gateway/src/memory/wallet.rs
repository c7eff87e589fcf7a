//! The signer's address, which is known only for as long as the signer is known to be up.
//!
//! A reservation needs the address. So none is made while the signer is down, when it could only tie up budget.

use std::time::Duration;

use bursar_money::Address;
use bursar_receipt::Refusal;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::peers::Peers;

/// Bounds how long a signer's death can go unnoticed, at the cost of one more question in that time.
const TRUSTED_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Wallet(Mutex<Option<(Address, Instant)>>);

impl Wallet {
    pub async fn address(&self, peers: &Peers) -> Result<Address, Refusal> {
        if let Some((address, _)) = self.0.lock().filter(|(_, heard)| heard.elapsed() < TRUSTED_FOR) {
            return Ok(address);
        }
        let address = peers.payer().await?.address;
        *self.0.lock() = Some((address, Instant::now()));
        Ok(address)
    }

    /// Makes the next purchase ask the signer first.
    pub fn forget(&self) {
        *self.0.lock() = None;
    }
}
