//! The refunds that an authority's evidence may lack. The two databases share no transaction, so each row remembers.

use bursar_store::{Store, StoreError, params};

use crate::claim::refunds;
use crate::report::{self, Refund, Sale};

/// A refund whose present state is to be copied to the evidence.
pub struct Unrecorded {
    /// Its sale.
    pub sale: Sale,
    /// The refund.
    pub refund: Refund,
    fence: i64,
}

/// The oldest `limit` of them, of one sale or of all.
pub async fn unrecorded(store: &Store, sale: Option<i64>, limit: usize) -> Result<Vec<Unrecorded>, StoreError> {
    store
        .read(move |tx| {
            let rows = match sale {
                Some(id) => refunds::find(tx, "sale = $1 AND needs_evidence = 1 ORDER BY id", &params![id])?,
                None => refunds::find(tx, "needs_evidence = 1 ORDER BY id LIMIT $1", &params![limit])?,
            };
            let mut found = Vec::new();
            for row in rows {
                let sale = report::by_id(tx, row.sale)?.ok_or_else(|| StoreError::corrupt("a refund has no sale"))?;
                found.push(Unrecorded { sale, fence: row.fence, refund: Refund::of(row)? });
            }
            Ok(found)
        })
        .await
}

/// The evidence has it now. If it has changed meanwhile, it is listed again.
pub async fn note_recorded(store: &Store, recorded: &Unrecorded) -> Result<(), StoreError> {
    let values = params![recorded.refund.id, recorded.fence];
    let sql = "UPDATE paywall_refunds SET needs_evidence = 0 WHERE id = $1 AND fence = $2";
    store.write(move |tx| tx.execute(sql, values)).await.map(drop)
}
