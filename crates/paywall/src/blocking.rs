//! Blocking a payer, and lifting the block. A claim's transaction reads the same table, so either holds at once on
//! every instance.

use bursar_money::Address;
use bursar_store::{Store, StoreError, Tx, params};
use jiff::Timestamp;

use crate::report::{self, Block};

const MAX_NOTE_CHARS: usize = 1000;
const MAX_NAME_CHARS: usize = 300;

/// Why a payer was not blocked or unblocked.
#[derive(Debug, thiserror::Error)]
pub enum BlockError {
    /// The first block stays, with its reason.
    #[error("{} is blocked already, by {} at {}", .0.payer, .0.by, .0.at.strftime("%F %T UTC"))]
    AlreadyBlocked(Box<Block>),
    /// There is no block to lift.
    #[error("{0} is not blocked")]
    NotBlocked(Address),
    /// The note is too long.
    #[error("a note may have at most {MAX_NOTE_CHARS} characters")]
    LongNote,
    /// It may or may not have been recorded.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// From now on no sale to `payer` begins. Those that have begun finish, and their results can still be fetched.
pub async fn block(
    store: &Store,
    payer: Address,
    by: &str,
    note: Option<&str>,
    now: Timestamp,
) -> Result<Block, BlockError> {
    let (by, note) = checked(by, note)?;
    let write = move |tx: &mut Tx| {
        if let Some(id) = in_force(tx, payer)? {
            return Ok(Err(BlockError::AlreadyBlocked(report::block_by_id(tx, id)?.into())));
        }
        let sql = "INSERT INTO paywall_blocks (payer, blocked_at_ms, blocked_by, block_note) VALUES ($1, $2, $3, $4)";
        let id = tx.insert(sql, params![payer, now.as_millisecond(), by, note])?;
        report::block_by_id(tx, id).map(Ok)
    };
    store.write(write).await?
}

/// Lifts the block of `payer`, which stays on record.
pub async fn unblock(
    store: &Store,
    payer: Address,
    by: &str,
    note: Option<&str>,
    now: Timestamp,
) -> Result<Block, BlockError> {
    let (by, note) = checked(by, note)?;
    let write = move |tx: &mut Tx| {
        let Some(id) = in_force(tx, payer)? else { return Ok(Err(BlockError::NotBlocked(payer))) };
        let sql = "UPDATE paywall_blocks SET lifted_at_ms = $1, lifted_by = $2, lift_note = $3 WHERE id = $4";
        tx.execute(sql, params![now.as_millisecond(), by, note, id])?;
        report::block_by_id(tx, id).map(Ok)
    };
    store.write(write).await?
}

fn in_force(tx: &mut Tx, payer: Address) -> Result<Option<i64>, StoreError> {
    let sql = "SELECT id FROM paywall_blocks WHERE payer = $1 AND lifted_at_ms IS NULL";
    tx.query_opt(sql, params![payer])?.map(|row| row.get(0)).transpose()
}

/// The name and the note as they are stored: each on one line, and a blank note as none.
fn checked(by: &str, note: Option<&str>) -> Result<(String, Option<String>), BlockError> {
    let note = note.map(str::trim).filter(|note| !note.is_empty());
    if note.is_some_and(|note| note.chars().count() > MAX_NOTE_CHARS) {
        return Err(BlockError::LongNote);
    }
    Ok((bursar_wire::one_line(by, MAX_NAME_CHARS), note.map(|note| bursar_wire::one_line(note, MAX_NOTE_CHARS))))
}
