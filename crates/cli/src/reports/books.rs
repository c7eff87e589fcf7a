//! The roles' own databases as one set of books: what the commands use locally, and what the admin listener serves.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bursar_admin::{Books, BooksError, Control, Operator, Outline};
use bursar_authority::report::{self as ledger, Grouping, Month};
use bursar_authority::{Authority, Period};
use bursar_chain::Chains;
use bursar_gate::Policy;
use bursar_host::Clock;
use bursar_money::{Address, Asset, Assets};
use bursar_paywall::report as sales;
use bursar_store::Store;
use futures_util::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{filters, wallet};
use crate::config::Deployment;
use crate::controls;

/// A report whose source is missing here is refused, with the section that it needs.
pub(crate) struct LocalBooks {
    pub(super) assets: Assets,
    pub(super) chains: Chains,
    pub(crate) ledger: Option<Store>,
    pub(super) policy: Option<Policy>,
    pub(super) sales: Option<Store>,
    /// The signer's wallet and the assets that it signs for.
    pub(crate) payer: Option<(Address, Vec<Asset>)>,
    /// It signs exports of the evidence.
    pub(crate) authority: Option<Authority>,
}

/// The most rows that one request may ask for of a report that has pages.
const PAGE_LIMIT: u32 = 1000;

#[async_trait]
impl Books for LocalBooks {
    fn outline(&self) -> Outline {
        let budgets = self.policy.iter().flat_map(Policy::budgets).map(|budget| budget.name().to_owned()).collect();
        Outline { buys: self.ledger.is_some(), sells: self.sales.is_some(), budgets, assets: self.assets.clone() }
    }

    async fn report(&self, name: &str, filter: &str) -> Result<Vec<Value>, BooksError> {
        let now = Clock::system().now();
        match name {
            "budgets" => {
                let (policy, filter) = (section(&self.policy, "authority")?, read::<filters::Budgets>(filter)?);
                rows(ledger::budgets(self.ledger()?, policy, now, filter.into()).await?)
            }
            "payments" => {
                let filter: filters::Payments = read(filter)?;
                check_page(filter.limit)?;
                rows(ledger::payments(self.ledger()?, filter.into()).await?)
            }
            "approvals" => {
                let filter: filters::Approvals = read(filter)?;
                check_page(filter.limit)?;
                rows(ledger::approvals(self.ledger()?, filter.into(), now).await?)
            }
            "spending" => rows(ledger::spending(self.ledger()?, read::<filters::Spending>(filter)?.at(now)).await?),
            "refusals" => {
                let (since, until) = read::<filters::Period>(filter)?.bounds();
                rows(ledger::refusals(self.ledger()?, since, until).await?)
            }
            "freezes" => {
                let filters::Freezes {} = read(filter)?;
                Ok(ledger::freezes(self.ledger()?).await?.iter().map(controls::freeze_row).collect())
            }
            "alerts" => rows(ledger::alerts(self.ledger()?, read::<filters::Alerts>(filter)?.into()).await?),
            "story" => self.story(read(filter)?).await,
            "statement" => self.statement(read(filter)?, now).await,
            "sales" => self.sold(read(filter)?).await,
            "revenue" => self.revenue(read(filter)?, now).await,
            "wallet" if self.payer.is_none() && self.ledger.is_none() => Err(missing("signer")),
            "wallet" => rows(wallet::holdings(self, read::<filters::Wallet>(filter)?.offline).await?),
            _ => Err(BooksError::Unknown(
                "the reports are wallet, budgets, payments, story, spending, refusals, statement, approvals, freezes, \
                 alerts, sales and revenue"
                    .into(),
            )),
        }
    }

    async fn control(&self, control: Control, by: &Operator) -> Result<Vec<Value>, BooksError> {
        controls::apply(self, control, by, Clock::system().now()).await
    }

    async fn evidence(&self, filter: &str) -> Result<BoxStream<'static, Result<String, BooksError>>, BooksError> {
        let (since, until) = read::<filters::Period>(filter)?.bounds();
        let export = section(&self.authority, "authority")?.export(Period { since, until }).await?;
        Ok(stream::try_unfold(export, async |mut export| Ok(export.next().await?.map(|lines| (lines, export)))).boxed())
    }

    async fn ready(&self) -> Result<(), String> {
        for store in self.ledger.iter().chain(&self.sales) {
            store.ping().await.map_err(|error| error.to_string())?;
        }
        Ok(())
    }
}

impl LocalBooks {
    /// For the admin listener. `stores` are by role.
    pub(crate) fn new(deployment: &Deployment, stores: &BTreeMap<&'static str, Store>) -> Self {
        Self {
            assets: deployment.assets.clone(),
            chains: deployment.chains.clone(),
            ledger: stores.get("authority").cloned(),
            policy: deployment.authority.as_ref().map(|authority| Policy::clone(&authority.policy)),
            sales: stores.get("paywall").cloned(),
            payer: deployment.signer.as_ref().map(|signer| (signer.payer(), signer.assets().cloned().collect())),
            authority: None,
        }
    }

    pub(super) fn empty(assets: Assets) -> Self {
        Self {
            assets,
            chains: Chains::default(),
            ledger: None,
            policy: None,
            sales: None,
            payer: None,
            authority: None,
        }
    }

    pub(crate) fn ledger(&self) -> Result<&Store, BooksError> {
        section(&self.ledger, "authority")
    }

    pub(crate) fn sales(&self) -> Result<&Store, BooksError> {
        section(&self.sales, "paywall")
    }

    async fn story(&self, filters::Story { id }: filters::Story) -> Result<Vec<Value>, BooksError> {
        let told = |record: ledger::Record| {
            let mut row = json!(record);
            row["summary"] = record.event.to_string().into();
            row
        };
        Ok(ledger::stories(self.ledger()?, &id).await?.into_iter().map(told).collect())
    }

    async fn statement(&self, filter: filters::Statement, now: Timestamp) -> Result<Vec<Value>, BooksError> {
        let month = filter.month.map_or(Ok(Month::of(now)), |month| month.parse());
        let month = month.map_err(|_| BooksError::Invalid("write the month as YYYY-MM, such as 2026-03".into()))?;
        let Ok(by) = filter.by.as_deref().unwrap_or("agent").parse::<Grouping>();
        let statements = ledger::statement(self.ledger()?, &self.assets, month, &by).await?;
        // A budget that has left the policy is still good for the months in which it was charged.
        let (known, has_lines) =
            (self.outline().budgets, statements.iter().any(|statement| !statement.lines.is_empty()));
        match by {
            Grouping::Budget(name) if !has_lines && !known.contains(&name) => Err(BooksError::Invalid(format!(
                "there is no budget `{name}`; sum by one of {}",
                [vec!["agent".into(), "vendor".into()], known].concat().join(", ")
            ))),
            _ => rows(statements),
        }
    }

    async fn sold(&self, filter: filters::Sales) -> Result<Vec<Value>, BooksError> {
        check_page(filter.limit)?;
        match filter.id {
            Some(id) => rows(sales::sale(self.sales()?, id).await?),
            None => rows(sales::sales(self.sales()?, &filter.into()).await?),
        }
    }

    async fn revenue(&self, filter: filters::Revenue, now: Timestamp) -> Result<Vec<Value>, BooksError> {
        let (since, until, step) = filter.at(now);
        let shown = |sales::Revenue { start, tool, currency, micros, refunded_micros, count }| {
            let [paid, refunded] =
                [micros, refunded_micros].map(|micros| bursar_money::Value { currency, micros }.decimal());
            json!({ "start": start, "tool": tool, "currency": currency, "count": count, "paid": paid, "refunded": refunded })
        };
        Ok(sales::revenue(self.sales()?, since, until, step).await?.into_iter().map(shown).collect())
    }
}

fn section<'a, T>(source: &'a Option<T>, name: &str) -> Result<&'a T, BooksError> {
    source.as_ref().ok_or_else(|| missing(name))
}

fn missing(section: &str) -> BooksError {
    BooksError::Unknown(format!("this needs a configuration with a `{section}:` section"))
}

fn read<T: DeserializeOwned>(filter: &str) -> Result<T, BooksError> {
    serde_urlencoded::from_str(filter).map_err(|error| BooksError::Invalid(error.to_string()))
}

fn check_page(limit: Option<u32>) -> Result<(), BooksError> {
    if limit.is_some_and(|limit| limit > PAGE_LIMIT) {
        return Err(BooksError::Invalid(format!(
            "`limit` is at most {PAGE_LIMIT}; ask for the next page with `before`"
        )));
    }
    Ok(())
}

fn rows(rows: impl IntoIterator<Item = impl Serialize>) -> Result<Vec<Value>, BooksError> {
    Ok(rows.into_iter().map(|row| json!(row)).collect())
}
