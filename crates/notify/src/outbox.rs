//! Stores a role's notices, and tracks which of them each webhook has been sent. They go in order, and one instance at
//! a time holds the lease to send.

use bursar_store::{StoreError, Tx, params};

use crate::kind::NoticeKind;
use crate::notice::Notice;

/// How far back a webhook begins when it is first seen.
const FIRST_BACKLOG_SECONDS: u64 = 3600;
/// Well over the time that one request may take.
const LEASE_SECONDS: u64 = 60;

/// The tables `ROLE_notices`, `ROLE_webhooks` and `ROLE_troubles`, which the role's own migrations make.
#[derive(Clone, Copy)]
pub struct Outbox {
    pub(crate) role: &'static str,
}

/// A notice on its way to one webhook.
pub(crate) struct PendingNotice {
    pub id: i64,
    pub notice: Notice,
    /// How many tries in a row have failed.
    pub failures: u32,
}

impl Outbox {
    /// `role` is the name of the role's schema.
    pub const fn of(role: &'static str) -> Self {
        Self { role }
    }

    /// Stores each notice whose occasion is new.
    pub fn add(self, tx: &mut Tx, notices: &[Notice]) -> Result<(), StoreError> {
        if notices.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "INSERT INTO {}_notices (occasion, kind, raised_at, sentence, details)
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT (occasion) DO NOTHING",
            self.role
        );
        let row =
            |it: &Notice| params![it.occasion, it.message_type, it.raised_at, it.sentence, it.details.to_string()];
        tx.execute_many(&sql, notices.iter().map(row)).map(drop)
    }

    /// Deletes up to `limit` of the notices that were raised before this second, and says whether more may be left.
    pub fn prune(self, tx: &mut Tx, before: u64, limit: usize) -> Result<bool, StoreError> {
        let role = self.role;
        let sql = format!(
            "DELETE FROM {role}_notices WHERE id IN (SELECT id FROM {role}_notices WHERE raised_at < $1 ORDER BY id LIMIT $2)"
        );
        Ok(tx.execute(&sql, params![before, limit])? == limit as u64)
    }

    /// Whether the oldest notice was raised before this second.
    pub fn begins_before(self, tx: &mut Tx, second: u64) -> Result<bool, StoreError> {
        let oldest = tx.query_opt(&format!("SELECT raised_at FROM {}_notices ORDER BY id LIMIT 1", self.role), [])?;
        oldest.map_or(Ok(false), |row| Ok(row.get::<u64>(0)? < second))
    }

    /// Whether [`Outbox::lease_next`] has anything to do. It only reads, so an idle webhook costs no commit.
    pub(crate) fn is_due(self, tx: &mut Tx, webhook: &str, kinds: &[NoticeKind], now: u64) -> Result<bool, StoreError> {
        Ok(!self.knows(tx, webhook)? || self.next(tx, webhook, kinds, now)?.is_some())
    }

    /// Takes the lease to send the webhook's next notice, if it has one and no other instance holds the lease.
    pub(crate) fn lease_next(
        self,
        tx: &mut Tx,
        webhook: &str,
        kinds: &[NoticeKind],
        now: u64,
    ) -> Result<Option<PendingNotice>, StoreError> {
        let role = self.role;
        if !self.knows(tx, webhook)? {
            let sql = format!(
                "INSERT INTO {role}_webhooks (name, sent_through, not_before, failures)
                 VALUES ($1, (SELECT COALESCE(MAX(id), 0) FROM {role}_notices WHERE raised_at < $2), 0, 0)"
            );
            tx.execute(&sql, params![webhook, now.saturating_sub(FIRST_BACKLOG_SECONDS)])?;
        }
        let notice = self.next(tx, webhook, kinds, now)?;
        if notice.is_some() {
            let sql = format!("UPDATE {role}_webhooks SET not_before = $2 WHERE name = $1");
            tx.execute(&sql, params![webhook, now + LEASE_SECONDS])?;
        }
        Ok(notice)
    }

    /// Marks a notice as done, and gives up the lease.
    pub(crate) fn advance(self, tx: &mut Tx, webhook: &str, id: i64) -> Result<(), StoreError> {
        let sql = format!(
            "UPDATE {}_webhooks SET sent_through = $2, not_before = 0, failures = 0
             WHERE name = $1 AND sent_through < $2",
            self.role
        );
        tx.execute(&sql, params![webhook, id]).map(drop)
    }

    /// Leaves a notice for another try.
    pub(crate) fn defer(self, tx: &mut Tx, webhook: &str, id: i64, until: u64) -> Result<(), StoreError> {
        let sql = format!(
            "UPDATE {}_webhooks SET not_before = $3, failures = failures + 1 WHERE name = $1 AND sent_through < $2",
            self.role
        );
        tx.execute(&sql, params![webhook, id, until]).map(drop)
    }

    fn knows(self, tx: &mut Tx, webhook: &str) -> Result<bool, StoreError> {
        let sql = format!("SELECT 1 FROM {}_webhooks WHERE name = $1", self.role);
        Ok(tx.query_opt(&sql, params![webhook])?.is_some())
    }

    fn next(
        self,
        tx: &mut Tx,
        webhook: &str,
        kinds: &[NoticeKind],
        now: u64,
    ) -> Result<Option<PendingNotice>, StoreError> {
        let role = self.role;
        let sql = format!("SELECT sent_through, failures FROM {role}_webhooks WHERE name = $1 AND not_before <= $2");
        let Some(progress) = tx.query_opt(&sql, params![webhook, now])? else { return Ok(None) };
        let types: Vec<_> = kinds.iter().flat_map(|kind| kind.types()).map(|name| format!("'{name}'")).collect();
        let types = types.join(", ");
        let sql = format!("SELECT * FROM {role}_notices WHERE id > $1 AND kind IN ({types}) ORDER BY id LIMIT 1");
        let Some(row) = tx.query_opt(&sql, params![progress.get::<i64>("sent_through")?])? else { return Ok(None) };
        let notice = Notice {
            occasion: row.get("occasion")?,
            message_type: row.get("kind")?,
            raised_at: row.get("raised_at")?,
            sentence: row.get("sentence")?,
            details: row.parsed("details")?,
        };
        Ok(Some(PendingNotice { id: row.get("id")?, notice, failures: progress.get("failures")? }))
    }
}
