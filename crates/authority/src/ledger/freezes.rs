//! The freezes in force. Every group of decisions reads them, so one takes hold on all instances as it commits.

use alloy_primitives::Address;
use bursar_audit::Scope;
use bursar_receipt::Principal;
use bursar_store::{StoreError, Tx, params};

use super::from_json;

pub struct Freezes(Vec<Scope>);

impl Freezes {
    pub fn load(tx: &mut Tx) -> Result<Self, StoreError> {
        let rows = tx.query("SELECT scope FROM authority_freezes ORDER BY scope", params![])?;
        rows.iter().map(|row| from_json(row, "scope")).collect::<Result<_, _>>().map(Self)
    }

    /// A freeze that stops this agent from paying this vendor.
    pub fn stopping(&self, Principal { iss, sub }: &Principal, target: &str, pay_to: Address) -> Option<&Scope> {
        self.0.iter().find(|scope| match scope {
            Scope::All => true,
            Scope::Agent(name) => name == sub || *name == format!("{iss}#{sub}"),
            Scope::Vendor(name) => name == target || name.parse::<Address>() == Ok(pay_to),
        })
    }
}
