//! What the ledger holds against the vendors of a group of calls. For vendors that deliver, no other query is needed.

use std::collections::{BTreeMap, BTreeSet};

use bursar_store::{StoreError, Tx};

use super::from_json;
use crate::pause_scope::PauseScope;

#[derive(Default)]
pub struct Standing {
    pub has_pauses: bool,
    /// The scopes whose runs have failures.
    pub failing: BTreeSet<PauseScope>,
    /// The scopes of the agents that have unanswered payments on record.
    pub awaiting: BTreeSet<PauseScope>,
    /// How many results each vendor has given on probation.
    results: BTreeMap<String, u32>,
}

impl Standing {
    /// Reads what concerns these spenders, in one round trip.
    pub fn load(tx: &mut Tx, spenders: impl Iterator<Item = PauseScope>) -> Result<Self, StoreError> {
        let sql = "SELECT 'vendor' AS kind, scope, results FROM authority_vendors WHERE scope IN ({keys})
                   UNION SELECT 'pause', scope, 0 FROM authority_pauses WHERE scope IN ({keys})
                   UNION SELECT 'failure', run, 0 FROM authority_failures WHERE run IN ({keys})
                   UNION SELECT 'unanswered', agent, 0 FROM authority_unanswered WHERE agent IN ({keys})";
        let (spenders, mut standing) = (BTreeSet::from_iter(spenders), Self::default());
        let scopes = BTreeSet::from_iter(spenders.iter().flat_map(PauseScope::with_wider));
        for row in tx.query_in(sql, &[], scopes.iter().map(PauseScope::key))? {
            let scope: PauseScope = from_json(&row, "scope")?;
            match &*row.get::<String>("kind")? {
                "vendor" => _ = standing.results.insert(scope.target, row.get("results")?),
                "pause" => standing.has_pauses = true,
                "failure" => _ = standing.failing.insert(scope),
                _ => _ = standing.awaiting.insert(scope),
            }
        }
        Ok(standing)
    }

    pub fn results(&self, target: &str) -> u32 {
        self.results.get(target).copied().unwrap_or(0)
    }

    /// Whether any failure counts in a scope of this spender's.
    pub fn is_failing(&self, spender: &PauseScope) -> bool {
        self.failing.iter().any(|run| run.contains(spender))
    }
}
