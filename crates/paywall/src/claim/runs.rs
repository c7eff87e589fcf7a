//! What other instances must know of a running call that was settled first, so that none refunds it wrongly.

use bursar_store::{StoreError, params};

use super::state::EFFECT_UNKNOWN;
use super::{Digest, Progress, State, Tables, row};

/// A call whose tool is about to run. The request that runs it need not be the one that paid, or that last asked for it.
#[derive(Clone, Copy)]
pub struct PaidRun {
    pub sale: i64,
    /// The names by which its session can be ended and its request cancelled.
    pub client: Option<Digest>,
    pub request: Option<Digest>,
    pub is_cancellable: bool,
}

impl Tables<'_, '_> {
    pub fn begin_run(&mut self, run: PaidRun) -> Result<(), StoreError> {
        if self.by_id(run.sale)?.is_none_or(|sale| sale.progress.state != State::Serving) {
            return Ok(());
        }
        let sql = "INSERT INTO paywall_runs (sale, client_hash, request_hash, is_cancellable) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (sale) DO NOTHING";
        self.tx.execute(sql, params![run.sale, run.client, run.request, run.is_cancellable]).map(drop)
    }

    /// The sales whose runs are stopped by cancelling `request` or, with none, by ending the session.
    pub fn runs_to_stop(&mut self, client: Digest, request: Option<Digest>) -> Result<Vec<i64>, StoreError> {
        let sql = "SELECT sale FROM paywall_runs WHERE client_hash = $1 AND is_stopped = 0";
        let rows = match request {
            Some(request) => {
                let sql = format!("{sql} AND request_hash = $2 AND is_cancellable = 1");
                self.tx.query(&sql, params![client, request])?
            }
            None => self.tx.query(sql, params![client])?,
        };
        rows.iter().map(|row| row.get(0)).collect()
    }

    pub fn stop_run(&mut self, sale: i64) -> Result<(), StoreError> {
        self.tx.execute("UPDATE paywall_runs SET is_stopped = 1 WHERE sale = $1", params![sale]).map(drop)
    }

    pub fn is_run_stopped(&mut self, sale: i64) -> Result<bool, StoreError> {
        let sql = "SELECT sale FROM paywall_runs WHERE sale = $1 AND is_stopped = 1";
        Ok(self.tx.query_opt(sql, params![sale])?.is_some())
    }

    /// Forgets the run. If it leaves an unserved sale that a person must decide on, this returns true and adds why to its reason.
    pub(super) fn end_run(&mut self, sale: i64, next: &Progress, has_lapsed: bool) -> Result<bool, StoreError> {
        let sql = "DELETE FROM paywall_runs WHERE sale = $1 RETURNING is_stopped, is_cancellable";
        let Some(run) = self.tx.query_opt(sql, params![sale])? else { return Ok(false) };
        let opening = match (next.state, run.get("is_stopped")?, run.get("is_cancellable")?) {
            (State::Unserved, true, _) => "the buyer had cancelled the call, or ended its session: ",
            (State::Unserved, _, false) if has_lapsed => EFFECT_UNKNOWN,
            _ => return Ok(false),
        };
        let reason = format!("{opening}{}", next.reason.as_deref().unwrap_or_default());
        row::change(self.tx, "UPDATE {claims} SET reason = $1 WHERE id = $2", &params![reason, sale]).map(|_| true)
    }
}
