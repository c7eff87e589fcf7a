//! Sending a refund, recording one that was made in another way, or taking one back.

use std::ops::Not;
use std::time::Duration;

use bursar_authority::control::Person;
use bursar_money::{Address, Amount};
use bursar_paywall::refund::{self, Action, RefundError, Request};
use bursar_paywall::report::{self as sales, RefundState, Sale};
use bursar_store::Store;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::refund_evidence::record_refunds;
use super::transaction::parse_hash;
use crate::horizon::Horizon;
use crate::reports::Sales;
use crate::{Books, BooksError, Control, Needs};

/// Does one of four things with a sale's refund. Only `send` moves money.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Refund {
    /// The sale's id.
    pub id: i64,
    /// Has the paywall send it from the refund wallet.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub send: bool,
    /// Records the transaction that paid it back, if the chain shows that it did.
    pub transaction: Option<String>,
    /// Records that it was paid back in a way that the chain cannot show.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub off_chain: bool,
    /// Takes back a wrong record, or an order that has not been signed.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub withdraw: bool,
    /// Part of the sale, such as `$0.01`. By default all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<String>,
    /// With `transaction` or `offChain`: corrects the sale's present record.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub replace: bool,
    /// Who the caller takes the sale's payer to be. If it is someone else, nothing is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payer: Option<Address>,
    /// Why, or how it was paid back.
    pub note: Option<String>,
}

/// These are checked before the sale is touched. Otherwise the evidence could refuse what the sale already has.
const MAX_NOTE_CHARS: usize = 1000;
const MAX_NAME_CHARS: usize = 300;
const MAX_AMOUNT_CHARS: usize = 80;

/// How long `send` waits for a block, so that its answer can usually name the transaction.
const SENDING_WAIT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Control for Refund {
    const NAME: &'static str = "refund";
    const NEEDS: Needs = Needs { sales: true, chains: true, ..Needs::LEDGER };
    type Report = Sales;

    async fn apply(self, books: &Books, by: &Person) -> Result<Vec<Sale>, BooksError> {
        let (store, action, note) = (books.sales()?, self.action(books)?, self.note.clone().unwrap_or_default());
        if note.chars().count() > MAX_NOTE_CHARS {
            return Err(BooksError::Invalid(format!("a refund's note may have at most {MAX_NOTE_CHARS} characters")));
        }
        if by.name.trim().is_empty() || by.name.chars().count() > MAX_NAME_CHARS {
            return Err(BooksError::Invalid(format!("a name must have from 1 to {MAX_NAME_CHARS} characters")));
        }
        let Some(sale) = sales::sale(store, self.id).await? else {
            Horizon::of_sales(books).await?.check_missing(&format!("sale {}", self.id), None)?;
            return Err(RefundError::NotFound.into());
        };
        if self.payer.is_some_and(|payer| payer != sale.payer) {
            return Err(BooksError::Conflict(format!("that sale's payer is {}; nothing was done", sale.payer)));
        }
        let units = Some(self.units(books, &sale)?).filter(|_| self.amount.is_some());
        let request = Request { action, units, replaces: self.replace, by: by.name.clone(), note };
        let outcome = refund::record(store, &books.chains, self.id, request, books.clock.now()).await;

        // A request that is refused as a repeat still writes the evidence that its first try could not.
        let copy = async || match &books.ledger {
            Some(ledger) => record_refunds(store, ledger, Some(self.id), &books.clock).await,
            None => Ok(()),
        };
        let (mut copied, mut sale) = (copy().await, outcome?);
        if action == Action::Send {
            sale = wait_for_block(store, sale).await;
            copied = copy().await;
            if let (None, Some(ended)) = (&sale.refund, sale.past_refunds.last()) {
                let why = ended.reason.as_deref().unwrap_or("it was withdrawn");
                return Err(BooksError::Conflict(format!("the refund was not sent: {why}")));
            }
        }
        copied.map(|()| vec![sale]).map_err(|error| {
            BooksError::Unavailable(format!("the request has taken effect, and is not yet in the evidence: {error}"))
        })
    }
}

impl Refund {
    /// How many of the token's units it asks to refund of `sale`.
    pub fn units(&self, books: &Books, sale: &Sale) -> Result<u128, BooksError> {
        let charge_units = sale.amount.parse().map_err(bursar_store::StoreError::corrupt)?;
        let Some(text) = &self.amount else { return Ok(charge_units) };
        let invalid = |why: &dyn ToString| BooksError::Invalid(why.to_string());
        if text.chars().count() > MAX_AMOUNT_CHARS {
            return Err(invalid(&format!("an amount may have at most {MAX_AMOUNT_CHARS} characters")));
        }
        let amount: Amount = text.parse().map_err(|error| invalid(&error))?;
        let units = match books.assets.find(sale.network, sale.asset) {
            Some(asset) => amount.units_of(asset).map_err(|error| invalid(&error))?,
            None => amount.as_units().ok_or_else(|| invalid(&"that sale's token is not configured; give units"))?,
        };
        if (1..=charge_units).contains(&units) { Ok(units) } else { Err(RefundError::Amount(charge_units).into()) }
    }

    /// A request that names no action is a mark, as it was before Bursar could send. It is refused wherever its sender
    /// might believe that money will move.
    fn action(&self, books: &Books) -> Result<Action, BooksError> {
        let invalid = |why: &str| Err(BooksError::Invalid(why.into()));
        let transaction = self.transaction.as_deref().map(parse_hash).transpose()?;
        let named = [
            self.send.then_some(Action::Send),
            transaction.map(Action::Transaction),
            self.off_chain.then_some(Action::OffChain),
            self.withdraw.then_some(Action::Withdraw),
        ];
        let is_unclear = self.amount.is_some() || books.has_refund_wallet && self.note.is_none();
        match Vec::from_iter(named.into_iter().flatten())[..] {
            [] if is_unclear => invalid(
                "say how the money goes back: `--send` pays it from the refund wallet; `--transaction` and \
                 `--off-chain` record that you have paid it (in the API: `send`, `transaction`, `offChain`)",
            ),
            [] => Ok(Action::OffChain),
            [Action::Send | Action::Withdraw] if self.replace => {
                invalid("`replace` goes with `transaction` or `offChain`; before sending, withdraw the wrong record")
            }
            [Action::Withdraw] if self.amount.is_some() => invalid("a refund is withdrawn whole, so give no amount"),
            [Action::Send] if !books.has_refund_wallet => {
                Err(BooksError::Conflict("there is no refund wallet to send from; add `paywall.refunds`".into()))
            }
            [action] => Ok(action),
            _ => invalid("give only one of `send`, `transaction`, `offChain` and `withdraw`"),
        }
    }
}

impl From<RefundError> for BooksError {
    fn from(error: RefundError) -> Self {
        match error {
            RefundError::NotFound => Self::NotFound(error.to_string()),
            RefundError::Amount(_) => Self::Invalid(error.to_string()),
            RefundError::Chain(_) => Self::Unavailable(error.to_string()),
            RefundError::Store(error) => {
                Self::Unavailable(format!("{error}; it may have been recorded, and is safe to ask again"))
            }
            _ => Self::Conflict(error.to_string()),
        }
    }
}

/// The sale once its refund is in a block, has ended or is blocked, or else as it stands after a while.
async fn wait_for_block(store: &Store, mut sale: Sale) -> Sale {
    let deadline = Instant::now() + SENDING_WAIT;
    let is_underway =
        |it: &sales::Refund| matches!(it.state, RefundState::Ordered | RefundState::Sending) && !it.blocked;
    while sale.refund.as_ref().is_some_and(is_underway) && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        sale = sales::sale(store, sale.id).await.ok().flatten().unwrap_or(sale);
    }
    sale
}
