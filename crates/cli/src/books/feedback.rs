//! What a command says after it has applied a control.

use bursar_books::controls::{Approve, Deny, Explain, Freeze, FreezeRequest, Refund, Unfreeze};
use bursar_books::reports::{ActiveFreeze, AlertRow, ApprovalRow, Freezes, Payments, Sale, Scope};
use bursar_books::{Control, Report};
use bursar_money::Address;

use super::cells::{text, tokens};
use super::layout::Layout;
use super::source::Source;

pub(super) trait Feedback: Control<Report: Layout> {
    /// A sentence about one row that it changed.
    fn confirmation(row: &<Self::Report as Report>::Row) -> String;

    /// A warning that it may not have had the effect that was meant.
    async fn warning(&self, _source: &Source) -> anyhow::Result<Option<String>> {
        Ok(None)
    }
}

impl Feedback for Approve {
    fn confirmation(row: &ApprovalRow) -> String {
        format!("Approved {}. It can be made once, until {}.", describe_call(row), row.expires_at)
    }
}

impl Feedback for Deny {
    fn confirmation(row: &ApprovalRow) -> String {
        format!("Denied {}.", describe_call(row))
    }
}

impl Feedback for Freeze {
    fn confirmation(row: &ActiveFreeze) -> String {
        format!("Froze {}. Payments that are already signed can still settle.", describe_freeze(row))
    }

    /// A freeze with a misspelt name stops nothing.
    async fn warning(&self, source: &Source) -> anyhow::Result<Option<String>> {
        let FreezeRequest { scope, name, .. } = &self.0;
        let Some(name) = name.as_deref().filter(|name| name.parse::<Address>().is_err()) else { return Ok(None) };
        let mut filter = Payments { limit: Some(1), ..Payments::default() };
        if *scope == Scope::Agent {
            filter.agent = Some(name.split_once('#').map_or(name, |(_, subject)| subject).to_owned());
        } else {
            filter.target = Some(name.to_owned());
        }
        let is_unknown = source.read(filter).await?.is_empty();
        Ok(is_unknown.then(|| format!("No payment on record has the name `{name}`. Check its spelling.")))
    }
}

impl Feedback for Unfreeze {
    fn confirmation(row: &ActiveFreeze) -> String {
        format!("Lifted the freeze on {}.", describe_freeze(row))
    }

    async fn warning(&self, source: &Source) -> anyhow::Result<Option<String>> {
        let others = source.read(Freezes {}).await?;
        Ok((!others.is_empty()).then(|| "Other freezes are still in force: see `bursar freezes`.".into()))
    }
}

impl Feedback for Explain {
    fn confirmation(row: &AlertRow) -> String {
        let amount = tokens(row.amount.as_deref(), row.network, Some(row.asset));
        format!("Explained the {amount} that left in {}.", row.transaction)
    }
}

impl Feedback for Refund {
    fn confirmation(sale: &Sale) -> String {
        let amount = tokens(Some(&sale.amount), sale.network, Some(sale.asset));
        format!("Marked sale {} as refunded: {amount} to {}.", sale.id, text(&sale.payer))
    }
}

fn describe_call(row: &ApprovalRow) -> String {
    let price = tokens(Some(&row.amount), row.network, Some(row.asset));
    format!("{}'s call of {} at {} for {price}", row.agent, row.tool, row.target)
}

fn describe_freeze(row: &ActiveFreeze) -> String {
    row.name.as_ref().map_or("all spending".into(), |name| format!("{} {name}", text(&row.scope)))
}
