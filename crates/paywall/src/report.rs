//! Sales, for the command line and the admin API. Nothing here writes.

use bursar_chain::B256;
use bursar_money::{Address, Network, Value};
use bursar_store::{Store, StoreError, params};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use crate::claim::State;
use crate::claim::{self, Claim, Delivery};

/// One authorization, and what became of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sale {
    /// Rises with time.
    pub id: i64,
    /// When the payment was claimed.
    pub at: Timestamp,
    /// Where it stands.
    pub state: State,
    /// Whether the result was handed over.
    pub delivered: bool,
    /// The tool that was called.
    pub tool: String,
    /// The authenticated principal, as `issuer#subject`.
    pub caller: Option<String>,
    /// Who pays, and so where a refund goes.
    pub payer: Address,
    /// Who is paid.
    pub pay_to: Address,
    /// The token's network.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The token's units, in decimal.
    pub amount: String,
    /// What they are worth.
    pub value: Value,
    /// The authorization's nonce.
    pub nonce: B256,
    /// The transfer. While the state is `unknown`, only one that the facilitator has named.
    pub transaction: Option<B256>,
    /// Why it is not settled.
    pub reason: Option<String>,
}

/// Which sales to list. The default is the newest hundred.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Filter {
    /// Only in this state.
    pub state: Option<State>,
    /// Only what may need the operator: unknown, or paid for and never handed over.
    pub unresolved: bool,
    /// Only from this payer.
    pub payer: Option<Address>,
    /// Only of this tool.
    pub tool: Option<String>,
    /// Only with this transaction.
    pub transaction: Option<B256>,
    /// Only at or after this moment.
    pub since: Option<Timestamp>,
    /// Only before this moment.
    pub until: Option<Timestamp>,
    /// Only with a lower id: the next page.
    pub before: Option<i64>,
    /// At most this many.
    pub limit: Option<u32>,
}

/// The sales that match, newest first.
pub async fn sales(store: &Store, filter: &Filter) -> Result<Vec<Sale>, StoreError> {
    let sql = "SELECT * FROM paywall_claims
               WHERE id < $1 AND claimed_at_ms >= $2 AND claimed_at_ms < $3
                 AND ($4 IS NULL OR state = $4) AND ($5 IS NULL OR payer = $5)
                 AND ($6 IS NULL OR tool = $6) AND ($7 IS NULL OR transaction_hash = $7)
                 AND ($8 = 0 OR state IN ('unknown', 'paid', 'unserved') OR state = 'settled' AND delivery = 'waiting')
               ORDER BY id DESC LIMIT $9";
    let values = params![
        filter.before.unwrap_or(i64::MAX),
        filter.since.map_or(i64::MIN, Timestamp::as_millisecond),
        filter.until.map_or(i64::MAX, Timestamp::as_millisecond),
        filter.state.map(<&str>::from),
        filter.payer,
        filter.tool,
        filter.transaction,
        filter.unresolved,
        filter.limit.unwrap_or(100),
    ];
    store.read(move |tx| tx.query(sql, values)?.iter().map(|row| sale(claim::read(row)?)).collect()).await
}

fn sale(Claim { id, order, progress, .. }: Claim) -> Result<Sale, StoreError> {
    Ok(Sale {
        id,
        at: Timestamp::from_millisecond(order.claimed_at_ms).map_err(StoreError::corrupt)?,
        state: progress.state,
        delivered: progress.delivery == Delivery::Done,
        tool: order.tool,
        caller: order.attempt.caller,
        payer: order.key.payer,
        pay_to: order.pay_to,
        network: order.key.network,
        asset: order.key.asset,
        amount: order.amount_units.to_string(),
        value: order.value,
        nonce: order.key.nonce,
        transaction: progress.transaction,
        reason: progress.reason,
    })
}
