//! Replacements of the payment key, and the moves of money from each old wallet to its successor.

use alloy_primitives::Address;
use bursar_audit::{Event, KeyChangeStep};
use bursar_chain::Outflow;
use bursar_store::{Row, StoreError, Tx, params};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::wallets::WalletKey;
use super::{evidence, instant, seconds};

/// How long an unfinished change keeps its wallets from being reported as low.
const LONGEST_MOVE_SECONDS: u64 = 86_400;
/// A balance that was read before the last move may be stored this long after it.
const LATE_READING_SECONDS: u64 = 60;
/// How long signers have to load the new key before a call with the old one is worth a notice.
const RELOAD_SECONDS: u64 = 60;

/// One replacement of the payment key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyChangeRow {
    /// Rises with each change.
    pub id: i64,
    /// The old wallet.
    pub from: Address,
    /// The new wallet.
    pub to: Address,
    /// How far it has got.
    pub state: KeyChangeStep,
    /// When it began.
    pub time: Timestamp,
    /// Who began it.
    pub by: String,
    /// When the old wallet had been emptied.
    pub finished_at: Option<Timestamp>,
}

/// Every change, newest first.
pub struct KeyChanges(pub Vec<KeyChangeRow>);

impl KeyChanges {
    pub fn load(tx: &mut Tx) -> Result<Self, StoreError> {
        let rows = tx.query("SELECT * FROM authority_key_changes ORDER BY id DESC", [])?;
        rows.iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    /// Whether a transfer between these accounts only moves money from a wallet to its successor.
    pub fn is_move(&self, from: Address, to: Address) -> bool {
        self.0.iter().any(|it| (it.from, it.to) == (from, to))
    }

    /// The change between these wallets, unless a later one has taken `from` back into use or replaced it again.
    pub fn current(&self, from: Address, to: Address) -> Option<&KeyChangeRow> {
        self.0.iter().find(|it| it.from == from || it.to == from).filter(|it| (it.from, it.to) == (from, to))
    }
}

/// Takes a change to `step`, unless it has got that far.
pub fn advance(
    tx: &mut Tx,
    [from, to]: [Address; 2],
    step: KeyChangeStep,
    by: String,
    time: Timestamp,
) -> Result<(), StoreError> {
    let (known, now) = (KeyChanges::load(tx)?.current(from, to).cloned(), seconds(time));
    if known.as_ref().is_some_and(|it| it.state >= step) {
        return Ok(());
    }
    let set_wallets = "UPDATE authority_wallets SET is_retired = $2, moving_until = $3 WHERE payer = $1";
    let id = known.map(|it| it.id);
    match step {
        KeyChangeStep::Begun => {
            let sql = "INSERT INTO authority_key_changes (old_payer, new_payer, begun_at, begun_by)
                       VALUES ($1, $2, $3, $4)";
            tx.execute(sql, params![from, to, now, by])?;
            tx.execute_many(set_wallets, [from, to].map(|payer| params![payer, false, now + LONGEST_MOVE_SECONDS]))?;
        }
        KeyChangeStep::Retired => {
            tx.execute("UPDATE authority_key_changes SET retired_at = $2 WHERE id = $1", params![id, now])?;
            tx.execute(set_wallets, params![from, true, now + RELOAD_SECONDS])?;
        }
        KeyChangeStep::Finished => {
            // The wallet is empty, so nothing is left either of a change from it that was given up for this one.
            let sql = "UPDATE authority_key_changes SET finished_at = $2 WHERE old_payer = $1 AND finished_at IS NULL";
            tx.execute(sql, params![from, now])?;
            let sql = "UPDATE authority_wallets SET moving_until = $2 WHERE payer = $1";
            tx.execute(sql, params![to, now + LATE_READING_SECONDS])?;
        }
    }
    evidence::record(tx, &Event::KeyChange { from, to, step, by }, time)
}

/// Adds a move to the evidence. A block that is read again after a reorganisation adds nothing.
pub fn record_move(
    tx: &mut Tx,
    wallet: WalletKey,
    &Outflow { transaction, block, .. }: &Outflow,
    to: Address,
    units: u128,
    now: Timestamp,
) -> Result<(), StoreError> {
    let event = Event::Move { wallet, to, transaction, block: block.number, amount: units.to_string() };
    if evidence::about(tx, &transaction.to_string())?.iter().any(|record| record.event == event) {
        return Ok(());
    }
    evidence::record(tx, &event, now)
}

fn read(row: &Row) -> Result<KeyChangeRow, StoreError> {
    let finished_at = row.get::<Option<u64>>("finished_at")?.map(instant);
    let state = match (row.get::<Option<u64>>("retired_at")?, finished_at) {
        (_, Some(_)) => KeyChangeStep::Finished,
        (Some(_), None) => KeyChangeStep::Retired,
        (None, None) => KeyChangeStep::Begun,
    };
    Ok(KeyChangeRow {
        id: row.get("id")?,
        from: row.get("old_payer")?,
        to: row.get("new_payer")?,
        state,
        time: instant(row.get("begun_at")?),
        by: row.get("begun_by")?,
        finished_at,
    })
}
