//! The table of a role's troubles, which all its instances share.

use bursar_host::Trouble;
use bursar_store::{Row, StoreError, Tx, params};

use crate::notice::Notice;
use crate::outbox::Outbox;
use crate::time::{instant, seconds};

/// How long a trouble in doubt is still listed. An instance that has it raised confirms it well within this time.
const LISTED_IN_DOUBT_SECONDS: u64 = 5;

/// A trouble whose beginning has been announced, and whose end has not.
pub(crate) struct StoredTrouble {
    pub trouble: Trouble,
    /// When an instance last said that it has the trouble raised.
    pub confirmed_at: u64,
    /// When an instance said that it has not, unless another has confirmed it since.
    pub doubted_at: Option<u64>,
}

/// A write to the table.
pub(crate) enum Change {
    Begin(Trouble),
    /// Removes any doubt, and stores this message.
    Confirm(Trouble),
    Doubt(Trouble),
    End {
        trouble: Trouble,
        until: u64,
    },
}

impl Outbox {
    /// The troubles that any instance of the role has raised.
    pub fn troubles(self, tx: &mut Tx, now: u64) -> Result<Vec<Trouble>, StoreError> {
        let is_listed = |it: &StoredTrouble| it.doubted_at.is_none_or(|at| now < at + LISTED_IN_DOUBT_SECONDS);
        Ok(self.stored_troubles(tx)?.into_iter().filter(is_listed).map(|it| it.trouble).collect())
    }

    pub(crate) fn stored_troubles(self, tx: &mut Tx) -> Result<Vec<StoredTrouble>, StoreError> {
        let read = |row: &Row| {
            let (kind, subject, message) = (row.parsed("kind")?, row.get("subject")?, row.get("message")?);
            let trouble = Trouble { kind, subject, message, since: instant(row.get("since")?) };
            Ok(StoredTrouble { trouble, confirmed_at: row.get("confirmed_at")?, doubted_at: row.get("doubted_at")? })
        };
        let sql = format!("SELECT * FROM {}_troubles ORDER BY kind, subject", self.role);
        tx.query(&sql, [])?.iter().map(read).collect()
    }

    /// A beginning or an end is stored together with its notice.
    pub(crate) fn apply(self, tx: &mut Tx, change: &Change, now: u64) -> Result<(), StoreError> {
        let (Change::Begin(trouble) | Change::Confirm(trouble) | Change::Doubt(trouble) | Change::End { trouble, .. }) =
            change;
        let Trouble { kind, subject, message, since } = trouble;
        let (table, kind, this_row) =
            (format!("{}_troubles", self.role), kind.to_string(), "kind = $1 AND subject = $2");
        match change {
            Change::Begin(_) => {
                let sql = format!(
                    "INSERT INTO {table} (kind, subject, message, since, confirmed_at) VALUES ($1, $2, $3, $4, $5)"
                );
                tx.execute(&sql, params![kind, subject, message, seconds(*since), now])?;
                self.add(tx, &[Notice::trouble_began(trouble, now)])
            }
            Change::Confirm(_) => {
                let sql =
                    format!("UPDATE {table} SET message = $3, confirmed_at = $4, doubted_at = NULL WHERE {this_row}");
                tx.execute(&sql, params![kind, subject, message, now]).map(drop)
            }
            Change::Doubt(_) => {
                let sql = format!("UPDATE {table} SET doubted_at = $3 WHERE {this_row}");
                tx.execute(&sql, params![kind, subject, now]).map(drop)
            }
            Change::End { until, .. } => {
                tx.execute(&format!("DELETE FROM {table} WHERE {this_row}"), params![kind, subject])?;
                self.add(tx, &[Notice::trouble_ended(trouble, *until, now)])
            }
        }
    }
}
