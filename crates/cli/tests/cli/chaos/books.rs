//! What the chain, the buyer's ledger and the seller's sales say once nothing is open, and how they must agree.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use bursar_chain::token::Transfer;
use bursar_chain::{Log, RpcCall};
use bursar_money::Address;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::agents::{JobHistory, Workload, agent_of, price_units};
use super::buyers::Purchase;
use super::fleet::{FUNDS_UNITS, Fleet};
use super::tool::Tool;
use crate::site::VENDOR;

const LONGEST_WAIT_SECONDS: u32 = 180;
const BLOCKS_PER_QUERY: u64 = 500;

pub struct FinalRecords {
    transfers: Vec<Entry>,
    payments: Vec<Value>,
    sales: Vec<Value>,
    budgets: Vec<Value>,
    spent_units: u128,
    earned_units: u128,
    /// The same of the buyers who use no gateway.
    buyers_transfers: Vec<Entry>,
    buyers_sales: Vec<Value>,
    buyers_spent_units: u128,
    refunds: Vec<Entry>,
}

/// The units, which name the job, and the transaction.
type Entry = (u128, String);

impl FinalRecords {
    pub async fn at_rest(fleet: &Fleet) -> Self {
        let report = |args: &[&str]| block_in_place(|| fleet.site.rows(args));
        let open = [("payments", "held"), ("sales", "claimed"), ("sales", "settling"), ("sales", "unknown")];
        let mut waited = 0;
        for (book, state) in open {
            while let [row, ..] = &report(&[book, "--state", state])[..] {
                assert!(waited < LONGEST_WAIT_SECONDS, "this stays open in {book}: {row}");
                sleep(Duration::from_secs(1)).await;
                waited += 1;
            }
        }

        // The devnet, like a provider, gives no more than 10,000 logs at once.
        let (chain, mut logs) = (fleet.site.chain(), Vec::new());
        let last = chain.head().await.unwrap().number;
        for first in (0..=last).step_by(BLOCKS_PER_QUERY as usize) {
            let [from, to] = [first, last.min(first + BLOCKS_PER_QUERY - 1)].map(|block| format!("{block:#x}"));
            let filter = json!([{ "address": bursar_devnet::TOKEN, "fromBlock": from, "toBlock": to }]);
            logs.extend(chain.ask::<Vec<Log>>(RpcCall::new("eth_getLogs", filter)).await.unwrap());
        }
        let paid_by = |payer: Address| {
            sorted(logs.iter().filter_map(|log| {
                let transfer = log.decode::<Transfer>().filter(|transfer| transfer.from == payer)?;
                Some((transfer.value.to(), log.transaction_hash.to_string()))
            }))
        };
        let sold_to = |payer: Address| report(&["sales", "--payer", &payer.to_string()]);
        let (sales, buyers_sales) = (sold_to(fleet.payer), sold_to(fleet.buyer.address()));
        // No two jobs cost the same, so equal lists mean that each payment went back once.
        let refunds = paid_by(fleet.refund_wallet);
        let amounts = |transfers: &[Entry]| Vec::from_iter(transfers.iter().map(|(units, _)| *units));
        assert_eq!(amounts(&refunds), amounts(&paid_by(fleet.unlucky_buyer.address())), "refunds, and their sales");
        let recorded = sold_to(fleet.unlucky_buyer.address());
        let recorded = recorded.iter().map(|sale| &sale["refund"]).filter(|refund| !refund.is_null());
        assert_eq!(sorted(recorded.map(|it| (units(it), text(it, "transaction").to_owned()))), refunds);
        Self {
            transfers: paid_by(fleet.payer),
            buyers_transfers: paid_by(fleet.buyer.address()),
            buyers_sales,
            buyers_spent_units: FUNDS_UNITS - fleet.site.balance(fleet.buyer.address()).await,
            payments: report(&["payments"]),
            sales,
            budgets: report(&["budgets"]),
            spent_units: FUNDS_UNITS - fleet.site.balance(fleet.payer).await,
            earned_units: fleet.site.balance(VENDOR).await - amounts(&refunds).iter().sum::<u128>(),
            refunds,
        }
    }

    pub fn assert_agreement(&self, stories: &[JobHistory], tool: &Tool) {
        // One transfer for each job that got its result, and no other.
        let served = stories.iter().filter(|story| story.result.is_some()).map(|story| price_units(story.job));
        let paid: Vec<_> = self.transfers.iter().map(|(units, _)| *units).collect();
        assert_eq!(paid, sorted(served), "the chain's transfers, and the results that agents got");
        assert_eq!([self.spent_units, self.earned_units - self.buyers_spent_units], [paid.iter().sum::<u128>(); 2]);

        let entry = |row: &Value| (units(row), text(row, "transaction").to_owned());
        assert_eq!(sorted(settled(&self.payments).map(entry)), self.transfers, "the ledger, and the chain");
        assert_eq!(sorted(settled(&self.sales).map(entry)), self.transfers, "the sales, and the chain");
        let nonces = |rows| sorted(settled(rows).map(|row| text(row, "nonce")));
        assert_eq!(nonces(&self.payments), nonces(&self.sales));
        for row in self.payments.iter().chain(&self.sales) {
            assert!(["settled", "released", "denied", "failed", "interrupted"].contains(&text(row, "state")), "{row}");
        }

        let receipts: BTreeMap<_, _> =
            settled(&self.payments).map(|row| (units(row), text(row, "receiptId"))).collect();
        let runs = tool.runs();
        for JobHistory { job, result, .. } in stories {
            if let Some((run, receipt)) = result {
                assert_eq!(runs[run.parse::<usize>().unwrap()], *job, "the result is another job's");
                assert_eq!(receipt, receipts[&price_units(*job)], "job {job} was shown another payment");
            }
        }
        let claims = census(self.sales.iter().chain(&self.buyers_sales).map(units));
        for (job, runs) in census(runs) {
            assert!(runs <= claims[&price_units(job)], "the tool ran {runs} times for job {job}, on fewer payments");
        }
    }

    /// Each of the buyers' jobs was paid for once, whatever broke, and got a run of its own.
    pub fn assert_buyers(&self, bought: &[Purchase], tool: &Tool) {
        let paid: Vec<_> = self.buyers_transfers.iter().map(|(units, _)| *units).collect();
        assert_eq!(
            paid,
            sorted(bought.iter().map(|it| price_units(it.job))),
            "the buyers' transfers, and their results"
        );
        assert_eq!(self.buyers_spent_units, paid.iter().sum::<u128>());
        let entry = |row: &Value| (units(row), text(row, "transaction").to_owned());
        assert_eq!(sorted(settled(&self.buyers_sales).map(entry)), self.buyers_transfers, "the sales, and the chain");
        let runs = tool.runs();
        for Purchase { job, result, .. } in bought {
            assert_eq!(runs[result.parse::<usize>().unwrap()], *job, "the result is another job's");
        }
    }

    /// The spending is the chain's, since [`FinalRecords::assert_agreement`] has matched it to the stories.
    pub fn assert_budgets(&self, stories: &[JobHistory], workload: &Workload) {
        assert!(stories.iter().any(|story| story.result.is_none()), "no budget was ever reached");
        let mut spent = BTreeMap::<String, u128>::new();
        for story in stories.iter().filter(|story| story.result.is_some()) {
            *spent.entry(agent_of(story.job).to_string()).or_default() += price_units(story.job);
        }
        assert!(spent.values().all(|units| *units <= workload.budget_units), "{spent:?} of {}", workload.budget_units);

        let shown =
            |row: &Value| (text(row, "key").to_owned(), micros(text(row, "settled")) + micros(text(row, "held")));
        assert_eq!(BTreeMap::from_iter(self.budgets.iter().map(shown)), spent, "the budgets' report, and the chain");
    }
}

impl fmt::Display for FinalRecords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "chain: {} transfers, {} units", self.transfers.len(), self.spent_units)?;
        writeln!(
            f,
            "chain, from buyers: {} transfers, {} units",
            self.buyers_transfers.len(),
            self.buyers_spent_units
        )?;
        writeln!(f, "chain, from the refund wallet: {} transfers", self.refunds.len())?;
        for (name, rows) in
            [("ledger", &self.payments), ("sales", &self.sales), ("sales to buyers", &self.buyers_sales)]
        {
            let states = census(rows.iter().map(|row| text(row, "state")));
            writeln!(f, "{name}: {states:?}, {} units", settled(rows).map(units).sum::<u128>())?;
        }
        Ok(())
    }
}

/// How often each item occurs.
pub fn census<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort();
    items
}

fn settled(rows: &[Value]) -> impl Iterator<Item = &Value> {
    rows.iter().filter(|row| row["state"] == "settled")
}

fn text<'a>(row: &'a Value, field: &str) -> &'a str {
    row[field].as_str().unwrap_or_else(|| panic!("no {field} in {row}"))
}

fn units(row: &Value) -> u128 {
    text(row, "amount").parse().unwrap()
}

/// A millionth of a dollar is one unit of USDC.
fn micros(dollars: &str) -> u128 {
    let (whole, fraction) = dollars.split_once('.').unwrap_or((dollars, ""));
    format!("{whole}{fraction:0<6}").parse().unwrap()
}
