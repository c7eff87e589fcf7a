//! Refusals in a period: whole hours from the rollup, and the edges from the denials and the evidence.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bursar_audit::{Event, Record};
use bursar_receipt::{Code, RefusalCount};
use bursar_store::{Store, StoreError, Tx, params};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::period::{self, HOUR_MS, Millis};
use crate::ledger::{first_id_at, from_json};

/// How often one role refused with one code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusalRow {
    /// `authority`, `signer` or `gateway`.
    pub role: String,
    /// The refusal's code.
    pub code: Code,
    /// How many times.
    pub count: u64,
}

/// Every denial, and each refusal that a gateway reported, at or after `since` and before `until`. Repeats that were
/// only counted have the time when their count was written. The most frequent come first.
pub async fn refusals(
    store: &Store,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
) -> Result<Vec<RefusalRow>, StoreError> {
    let (hours, edges) = period::split(&period::between(since, until), HOUR_MS);
    let count = move |tx: &mut Tx| {
        let mut counts = Counts::default();
        counts.add_hours(tx, &hours)?;
        for edge in &edges {
            counts.add_denials(tx, edge)?;
            counts.add_reported(tx, edge)?;
            counts.add_repeats(tx, edge)?;
        }
        Ok(counts)
    };
    let Counts(counts) = store.read(count).await?;
    let mut rows: Vec<_> = counts.into_iter().map(|((role, code), count)| RefusalRow { role, code, count }).collect();
    rows.sort_by_cached_key(|row| (Reverse(row.count), row.role.clone(), row.code.to_string()));
    Ok(rows)
}

/// The role that a refusal is counted under. The signer's codes are the signer's, whichever role recorded them.
pub(crate) fn refusing_role(code: Code, recorded_by: &'static str) -> &'static str {
    let is_signers = matches!(code, Code::SignerLimit | Code::SignerPayee | Code::SignerAsset | Code::GrantInvalid);
    if is_signers { "signer" } else { recorded_by }
}

/// By role and code.
#[derive(Default)]
struct Counts(BTreeMap<(String, Code), u64>);

impl Counts {
    fn add_hours(&mut self, tx: &mut Tx, hours: &Millis) -> Result<(), StoreError> {
        let sql = "SELECT role, code, CAST(SUM(refusals) AS BIGINT) FROM authority_refusals
                   WHERE start >= $1 AND start < $2 GROUP BY 1, 2";
        for row in tx.query(sql, params![hours.start / 1000, hours.end / 1000])? {
            self.add(&row.get::<String>(0)?, row.parsed("code")?, row.get(2)?);
        }
        Ok(())
    }

    fn add_denials(&mut self, tx: &mut Tx, edge: &Millis) -> Result<(), StoreError> {
        let sql = "SELECT code, COUNT(*) FROM authority_history
                   WHERE id >= $1 AND id < $2 AND state = 'denied' GROUP BY 1";
        for row in tx.query(sql, params![first_id_at(edge.start).to_bytes(), first_id_at(edge.end).to_bytes()])? {
            let code = row.parsed("code")?;
            self.add(refusing_role(code, "authority"), code, row.get(1)?);
        }
        Ok(())
    }

    fn add_reported(&mut self, tx: &mut Tx, edge: &Millis) -> Result<(), StoreError> {
        // The first two terms are the condition of the index `authority_evidence_refusals`, word for word.
        let sql = r#"SELECT body FROM authority_evidence
                     WHERE kind = 'outcome' AND body LIKE '%"code":%' AND written_at >= $1 AND written_at <= $2"#;
        for row in tx.query(sql, params![edge.start / 1000, edge.end / 1000])? {
            if let Record { time, event: Event::Outcome { code: Some(code), .. }, .. } = from_json(&row, "body")?
                && edge.contains(&period::millis(time))
            {
                self.add(refusing_role(code, "gateway"), code, 1);
            }
        }
        Ok(())
    }

    fn add_repeats(&mut self, tx: &mut Tx, edge: &Millis) -> Result<(), StoreError> {
        let sql = "SELECT body FROM authority_evidence
                   WHERE subject IS NULL AND kind = 'refusals' AND written_at >= $1 AND written_at <= $2";
        for row in tx.query(sql, params![edge.start / 1000, edge.end / 1000])? {
            if let Record { time, event: Event::Refusals { counts, .. }, .. } = from_json(&row, "body")?
                && edge.contains(&period::millis(time))
            {
                for RefusalCount { kind, count } in counts {
                    self.add(refusing_role(kind.code, kind.role.into()), kind.code, count.into());
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, role: &str, code: Code, count: u64) {
        *self.0.entry((role.to_owned(), code)).or_default() += count;
    }
}
