//! The `budgets` report.

use bursar_authority::report::{self as ledger, BudgetFilter, BudgetRow};
use serde::{Deserialize, Serialize};

use crate::{Books, BooksError, Needs, Paging, Report};

/// Each budget's totals in its present window, one row for each key.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budgets {
    /// Only this budget
    #[arg(long, value_name = "NAME")]
    pub budget: Option<String>,
    /// Only this value of a budget's `per`
    #[arg(long)]
    pub key: Option<String>,
    /// The most keys to show of each budget [default: all]
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,
}

impl Report for Budgets {
    const NAME: &'static str = "budgets";
    const NEEDS: Needs = Needs { policy: true, ..Needs::LEDGER };
    const PAGING: Paging<Self> =
        Paging::Groups { limit: |filter| &mut filter.limit, is_same_group: |one, next| one.budget == next.budget };
    const HEADINGS: &'static str = "budget,key,window,resetsAt,currency,limit,settled,held,left";
    type Row = BudgetRow;

    async fn read(self, books: &Books) -> Result<Vec<BudgetRow>, BooksError> {
        let filter = BudgetFilter { budget: self.budget, key: self.key, limit: self.limit };
        Ok(ledger::budgets(books.ledger()?, books.policy()?, books.clock.now(), filter).await?)
    }
}
