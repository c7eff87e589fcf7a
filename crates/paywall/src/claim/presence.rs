//! The statements that tell every instance whether a sale's buyer is still waiting. None moves the fence.

use bursar_store::{StoreError, params};

use super::{Digest, Fingerprint, Tables, row};

/// With a `client_hash`, the condition of the index `paywall_claims_by_client`.
const AWAITED: &str = "buyer_left = 0 AND delivery <> 'done'
        AND state IN ('claimed', 'settling', 'unknown', 'paid', 'serving', 'settled')";

impl Tables<'_, '_> {
    /// Records that a buyer who is being held is still connected. The record lasts as long as a lease.
    pub fn renew_presence(&mut self, sale: i64) -> Result<(), StoreError> {
        let sql = "UPDATE {claims} SET present_until_ms = $1 WHERE id = $2 AND answer_unwanted = 0";
        row::change(self.tx, sql, &params![self.timing.lease_end_ms(self.now_ms), sale]).map(drop)
    }

    /// Nobody is waiting for this sale's answer.
    pub fn note_buyer_left(&mut self, sale: i64) -> Result<(), StoreError> {
        let sql = "UPDATE {claims} SET buyer_left = 1, present_until_ms = NULL WHERE id = $1";
        row::change(self.tx, sql, &params![sale]).map(drop)
    }

    /// A later request now waits for the answer, so it is that one which can be cancelled.
    pub fn note_buyer_returned(&mut self, sale: i64, fingerprint: &Fingerprint) -> Result<(), StoreError> {
        let sql = "UPDATE {claims} SET buyer_left = 0, answer_unwanted = 0, client_hash = $1, request_hash = $2
                   WHERE id = $3";
        row::change(self.tx, sql, &params![fingerprint.client, fingerprint.request, sale]).map(drop)
    }

    /// The buyer will ignore the answer, although their connection may stay open and take it.
    pub fn note_answer_unwanted(&mut self, sale: i64) -> Result<(), StoreError> {
        let sql = "UPDATE {claims} SET answer_unwanted = 1, buyer_left = 1, present_until_ms = NULL
                   WHERE id = $1 AND delivery <> 'done'";
        row::change(self.tx, sql, &params![sale]).map(drop)
    }

    /// The sale that a request waits for. With no session two clients can use the same request id, and then none is returned.
    pub fn awaited_by_request(&mut self, client: Digest, request: Digest) -> Result<Vec<i64>, StoreError> {
        let sql = row::select_all("id", &format!("client_hash = $1 AND request_hash = $2 AND {AWAITED}"));
        match self.tx.query(&sql, params![client, request])?.as_slice() {
            [only] => Ok(vec![only.get(0)?]),
            _ => Ok(Vec::new()),
        }
    }

    /// The sales that a session waits for. A result that is being sent is left out, since a client often ends its
    /// session as soon as it has read one.
    pub fn awaited_in_session(&mut self, client: Digest) -> Result<Vec<i64>, StoreError> {
        let sql = row::select_all("id", &format!("client_hash = $1 AND {AWAITED} AND delivery = 'waiting'"));
        self.tx.query(&sql, params![client])?.iter().map(|row| row.get(0)).collect()
    }
}
