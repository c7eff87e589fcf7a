//! Reports from the roles' own databases: what the commands read locally, and what the admin API serves.

use async_trait::async_trait;
use bursar_admin::{Books, BooksError};
use bursar_authority::report as ledger;
use bursar_chain::Chains;
use bursar_edge::Clock;
use bursar_gate::Policy;
use bursar_money::{Address, Asset, Assets};
use bursar_store::Store;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{filters, wallet};

/// A report whose source is missing here is refused, with the section that it needs.
pub(crate) struct LocalBooks {
    pub(crate) assets: Assets,
    pub(crate) chains: Chains,
    pub(crate) ledger: Option<Store>,
    pub(crate) policy: Option<Policy>,
    pub(crate) sales: Option<Store>,
    /// The signer's wallet and the assets that it signs for.
    pub(crate) payer: Option<(Address, Vec<Asset>)>,
}

#[async_trait]
impl Books for LocalBooks {
    fn outline(&self) -> bursar_admin::Outline {
        bursar_admin::Outline { buys: false, sells: false, budgets: Vec::new(), assets: self.assets.clone() }
    }

    async fn control(&self, _: bursar_admin::Control, _: &bursar_admin::Operator) -> Result<Vec<Value>, BooksError> {
        Err(missing("authority"))
    }

    async fn evidence(&self, _: &str) -> Result<futures_util::stream::BoxStream<'static, Result<String, BooksError>>, BooksError> {
        Err(missing("authority"))
    }

    async fn report(&self, name: &str, filter: &str) -> Result<Vec<Value>, BooksError> {
        let ledger = || section(&self.ledger, "authority");
        match name {
            "budgets" => {
                let (policy, filter) = (section(&self.policy, "authority")?, read::<filters::Budgets>(filter)?);
                rows(ledger::budgets(ledger()?, policy, Clock::system().now(), filter.into()).await)
            }
            "payments" => rows(ledger::payments(ledger()?, read::<filters::Payments>(filter)?.into()).await),
            "alerts" => {
                let limit = read::<filters::Alerts>(filter)?.limit.unwrap_or(ledger::DEFAULT_LIMIT);
                rows(ledger::alerts(ledger()?, limit).await)
            }
            "sales" => {
                let filter = read::<filters::Sales>(filter)?.into();
                rows(bursar_paywall::report::sales(section(&self.sales, "paywall")?, &filter).await)
            }
            "wallet" if self.payer.is_none() && self.ledger.is_none() => Err(missing("signer")),
            "wallet" => rows(wallet::holdings(self).await),
            _ => Err(BooksError::Unknown("the reports are budgets, payments, sales, wallet and alerts".into())),
        }
    }

    async fn ready(&self) -> Result<(), String> {
        for store in self.ledger.iter().chain(&self.sales) {
            store.ping().await.map_err(|error| error.to_string())?;
        }
        Ok(())
    }
}

fn section<'a, T>(source: &'a Option<T>, name: &str) -> Result<&'a T, BooksError> {
    source.as_ref().ok_or_else(|| missing(name))
}

fn missing(section: &str) -> BooksError {
    BooksError::Unknown(format!("this report needs a configuration with a `{section}:` section"))
}

fn read<T: DeserializeOwned>(filter: &str) -> Result<T, BooksError> {
    serde_urlencoded::from_str(filter).map_err(|error| BooksError::Invalid(error.to_string()))
}

fn rows(rows: Result<Vec<impl Serialize>, impl ToString>) -> Result<Vec<Value>, BooksError> {
    let rows = rows.map_err(|error| BooksError::Unavailable(error.to_string()))?;
    Ok(rows.iter().map(|row| serde_json::to_value(row).expect("rows have only string keys")).collect())
}
