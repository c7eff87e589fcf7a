//! A seller's statement, on a devnet whose clock crosses the turn of two months.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bursar_books::reports::Payee;
use bursar_books::{Books, StatementRuns};
use bursar_chain::{B256, Chain, ChainError, Chains, Finality, Transport, Tuning};
use bursar_devnet::{Devnet, Limits, NETWORK, Running, TOKEN};
use bursar_money::Address;
use bursar_store::{Location, Store, params};
use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::RwLock;

use crate::server::{Server, VIEWER, resolve, send};

const PAYEE: Address = Address::repeat_byte(0x11);
const FORMER_PAYEE: Address = Address::repeat_byte(0x10);
const BUYER: Address = Address::repeat_byte(0xb1);
const STRANGER: Address = Address::repeat_byte(0xc1);
/// March in this zone runs from 18:15 UTC on the last of February.
const MARCH: &str = "side=seller&month=2030-03&timezone=Asia/Kathmandu";

struct Shop {
    server: Server,
    devnet: Running,
    sales: Store,
    /// The provider answers nothing while this is held.
    provider_gate: Arc<RwLock<()>>,
}

struct Provider {
    devnet: Devnet,
    gate: Arc<RwLock<()>>,
    fault: Box<Fault>,
}

/// Is given each call, and may change its response.
type Fault = dyn Fn(&Value, &mut Value) + Send + Sync;

#[async_trait::async_trait]
impl Transport for Provider {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        drop(self.gate.read().await);
        let mut answer = self.devnet.exchange(request.clone()).await?;
        match (&request, &mut answer) {
            (Value::Array(calls), Value::Array(responses)) => {
                calls.iter().zip(responses).for_each(|(call, response)| (self.fault)(call, response));
            }
            (call, response) => (self.fault)(call, response),
        }
        Ok(answer)
    }
}

fn lose_logs(call: &Value, response: &mut Value) {
    if call["method"] == "eth_getLogs" {
        response["result"] = json!([]);
    }
}

/// Refuses the calls of `method` with these numbers, counted from 0.
fn refusing(method: &'static str, numbers: std::ops::Range<usize>, why: &'static str) -> Box<Fault> {
    let seen = AtomicUsize::new(0);
    Box::new(move |call, response| {
        if call["method"] == method && numbers.contains(&seen.fetch_add(1, SeqCst)) {
            *response = json!({ "id": call["id"], "error": { "code": -32000, "message": why } });
        }
    })
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

impl Shop {
    async fn new() -> Self {
        let (server, devnet) = (Server::new().await, Devnet::start().await.unwrap());
        [BUYER, STRANGER].into_iter().for_each(|account| devnet.fund(account, 1_000_000_000));
        devnet.fund(PAYEE, 0);
        let shop = Self { sales: server.books().sales.unwrap(), server, devnet, provider_gate: Arc::default() };
        shop.restart();
        shop
    }

    /// A listener with only a paywall, that has learned and read nothing yet.
    fn restart(&self) {
        self.restart_with(|_, _| {});
    }

    fn restart_with(&self, fault: impl Fn(&Value, &mut Value) + Send + Sync + 'static) {
        self.restart_at(None, Box::new(fault));
    }

    /// With a `location`, the facilitator's journal is looked for there.
    fn restart_at(&self, location: Option<Location>, fault: Box<Fault>) {
        let provider =
            Arc::new(Provider { devnet: Devnet::clone(&self.devnet), gate: self.provider_gate.clone(), fault });
        let chain = Chain::new(NETWORK, provider, Tuning { finality: Finality::Finalized, ..Tuning::default() });
        let books = Books {
            journal: self.server.books().journal.filter(|_| location.is_none()),
            location,
            payees: vec![Payee { network: NETWORK, asset: TOKEN, pay_to: PAYEE }],
            statements: StatementRuns::in_server(self.server.host.tasks.clone(), Chains::from_iter([chain])),
            ledger: None,
            policy: None,
            authority: None,
            ..self.server.books()
        };
        self.server.admin.reload(resolve(json!({})).unwrap(), books);
    }

    fn go_to(&self, now: &str) {
        self.server.set_time(now);
        self.devnet.advance(Duration::from_secs(time(now).as_second().unsigned_abs() - self.devnet.time()));
    }

    fn transfer(&self, from: Address, to: Address, units: u128) -> B256 {
        let calldata = [&[0xa9, 0x05, 0x9c, 0xbb], &to.into_word()[..], &[0; 16], &units.to_be_bytes()].concat();
        self.devnet.call_token(from, calldata).unwrap()
    }

    /// Books a confirmed sale, whose payment was valid for ten minutes.
    async fn book(&self, id: i64, at: &str, pay_to: Address, units: u128, transaction: Option<B256>) {
        let sql = "INSERT INTO paywall_claims (id, network, asset, payer, nonce, call_digest, seal, tool, pay_to, amount_units,
                       currency, value_micros, valid_before, settle_first, claimed_at_ms, state, delivery, may_try_again,
                       transaction_hash, owner, fence, max_units)
                   VALUES ($1, $2, $3, $4, $5, $5, $5, 'report', $6, $7, 'USD', $8, $9, 0, $10, 'settled', 'done', 0, $11, 0, 1, $7)";
        let (nonce, valid_before) =
            (B256::with_last_byte(id as u8), (time(at) + SignedDuration::from_mins(10)).as_second());
        #[rustfmt::skip]
        let values = params![
            id, NETWORK.to_string(), TOKEN, BUYER, nonce, pay_to, units, units as i64, valid_before, time(at).as_millisecond(), transaction,
        ];
        self.sales.write(move |tx| tx.execute(sql, &values)).await.unwrap();
    }

    /// A sale whose transfer lands now.
    async fn sell(&self, id: i64, at: &str, units: u128) {
        self.book(id, at, PAYEE, units, Some(self.transfer(BUYER, PAYEE, units))).await;
    }

    async fn refund(&self, sale: i64, at: &str, units: u128, method: &'static str, state: &'static str) {
        let sql =
            "INSERT INTO paywall_refunds (sale, method, state, network, asset, payer, tool, currency, amount_units,
                       value_micros, ordered_at_ms, changed_at_ms, note, wallet, gas_wei)
                   SELECT id, $2, $3, network, asset, payer, tool, currency, $4, $5, $6, $6, '', $7, $8
                   FROM paywall_claims WHERE id = $1";
        let (wallet, gas_wei) =
            (state == "confirmed").then_some((Address::repeat_byte(0xd1), 21_000_000_000_001_u128)).unzip();
        let values = params![sale, method, state, units, units as i64, time(at).as_millisecond(), wallet, gas_wei];
        self.sales.write(move |tx| tx.execute(sql, &values)).await.unwrap();
    }

    async fn sql(&self, sql: impl Into<String>) {
        let sql = sql.into();
        self.sales.write(move |tx| tx.script(&sql)).await.unwrap();
    }

    async fn ask(&self, query: &str) -> Value {
        let bearer = format!("Bearer {VIEWER}");
        let reply =
            send(&self.server.admin, "GET", &format!("/api/statement?{query}"), &[("authorization", &bearer)], "")
                .await;
        serde_json::from_str(&reply.text).unwrap()
    }

    /// The parts of a statement, once the chain has been read or has failed.
    async fn statement(&self, query: &str) -> Vec<Value> {
        loop {
            let answer = self.ask(query).await;
            let parts = answer.as_array().unwrap_or_else(|| panic!("{answer}"));
            if parts.iter().all(|part| part["readPercent"].is_null()) {
                return parts.clone();
            }
        }
    }

    /// The present payee's March.
    async fn march(&self) -> Value {
        self.statement(MARCH).await.pop().unwrap()
    }

    async fn page(&self, path: &str) -> String {
        let reply = self.server.get(path, &self.server.sign_in(VIEWER).await).await;
        assert_eq!(reply.status, 200, "{}", reply.text);
        reply.text
    }

    /// A March with one of everything. It gives the hash of a stranger's transfer, and the payee's two balances.
    async fn trade_through_march(&self) -> (B256, [u128; 2]) {
        self.go_to("2030-02-10T00:00:00Z");
        self.sell(1, "2030-02-10T00:00:00Z", 1_000_000).await;
        let opening = self.devnet.balance(PAYEE);
        self.go_to("2030-02-28T18:16:00Z");
        self.sell(2, "2030-02-28T18:14:59.999Z", 2_000_000).await;
        self.book(3, "2030-02-28T18:15:00Z", FORMER_PAYEE, 7, Some(self.transfer(BUYER, FORMER_PAYEE, 7))).await;

        self.go_to("2030-03-10T00:00:00Z");
        self.sell(4, "2030-03-10T00:00:00Z", 4_000_001).await;
        self.book(5, "2030-03-10T00:00:01Z", PAYEE, 0, None).await;
        self.book(6, "2030-03-10T00:00:02Z", PAYEE, 60_000, Some(B256::repeat_byte(6))).await;
        self.sql("UPDATE paywall_claims SET state = 'unpaid' WHERE id = 6").await;
        self.book(7, "2030-03-10T00:00:03Z", PAYEE, 80_000, None).await;
        let untraced = "the nonce was spent, and no transfer can be tied to it";
        self.sql(format!("UPDATE paywall_claims SET state = 'failed', reason = '{untraced}' WHERE id = 7")).await;
        self.transfer(BUYER, PAYEE, 80_000);
        // More blocks than are read at once.
        self.devnet.pass(Duration::from_secs(450));
        let gift = self.transfer(STRANGER, PAYEE, 500_000);
        self.transfer(PAYEE, STRANGER, 3_000_000);
        self.refund(1, "2030-03-11T00:00:00Z", 1_000_000, "off_chain", "unchecked").await;
        self.refund(4, "2030-03-11T00:00:01Z", 900_000, "wallet", "failed").await;
        self.refund(4, "2030-03-12T00:00:00Z", 250_000, "wallet", "confirmed").await;

        let closing = self.devnet.balance(PAYEE);
        self.go_to("2030-03-31T18:16:00Z");
        self.sell(8, "2030-03-31T18:14:59.999Z", 16_000_000).await;
        self.sell(9, "2030-03-31T18:15:00Z", 32_000_000).await;
        self.go_to("2030-04-02T00:00:00Z");
        (gift, [opening, closing])
    }
}

/// The lines of a section that are not zero, as `item amount`.
fn lines(statement: &Value, section: &str) -> Vec<String> {
    let all =
        statement["lines"].as_array().unwrap().iter().filter(|it| it["section"] == section && it["amount"] != "0.00");
    all.map(|line| format!("{} {}", line["item"].as_str().unwrap(), line["amount"].as_str().unwrap())).collect()
}

fn units(decimal: &Value) -> i128 {
    let (whole, fraction) = decimal.as_str().unwrap().split_once('.').unwrap();
    format!("{whole}{fraction:0<6}").parse().unwrap()
}

fn amount(statement: &Value, item: &str) -> i128 {
    units(&statement["lines"].as_array().unwrap().iter().find(|line| line["item"] == item).unwrap()["amount"])
}

const MARCH_RECEIPTS: [&str; 6] = [
    "sales 20.000001",
    "landedLater -16.00",
    "earlierSales 2.00",
    "untracedReceipts 0.08",
    "otherReceipts 0.50",
    "received 6.580001",
];

#[tokio::test]
async fn a_month_adds_up_to_the_unit_with_a_line_for_each_difference() {
    let shop = Shop::new().await;
    let (gift, [opening, closing]) = shop.trade_through_march().await;

    let [former, march] = &shop.statement(MARCH).await[..] else { panic!("two payees") };

    assert_eq!(
        [&former["payTo"], &former["received"], &former["isClosed"]],
        [&json!(FORMER_PAYEE), &json!("0.000007"), &json!(true)]
    );
    assert_eq!([&march["since"], &march["until"]], ["2030-02-28T18:15:00Z", "2030-03-31T18:15:00Z"]);
    assert_eq!(
        lines(march, "revenue"),
        ["sales 20.000001", "refunds -0.25", "refundsOfEarlierSales -1.00", "net 18.750001"]
    );
    assert_eq!(lines(march, "refunds"), ["refundedByWallet 0.25", "refundedUnchecked 1.00", "refundsMade 1.25"]);
    assert_eq!(lines(march, "receipts"), MARCH_RECEIPTS);
    assert_eq!(lines(march, "balance"), ["opening 1.00", "received 6.580001", "sent -3.00", "closing 4.580001"]);
    assert_eq!(lines(march, "uncounted"), ["neverArrived 0.06", "untraced 0.08"]);
    assert_eq!(lines(march, "gas"), ["refundGas 0.000021000000000001", "gas 0.000021000000000001"]);
    assert_eq!([amount(march, "opening"), amount(march, "closing")], [opening as i128, closing as i128]);
    assert_eq!(
        [&march["addsUp"], &march["isClosed"], &march["open"], &march["count"]],
        [&json!(true), &json!(true), &json!([]), &json!(3)]
    );
    assert!(march["notes"][0].as_str().unwrap().contains("someone else's"), "{march}");
    let no_sale = march["entries"].as_array().unwrap().iter().find(|entry| entry["item"] == "otherReceipts").unwrap();
    assert_eq!([&no_sale["transaction"], &no_sale["counterparty"]], [&json!(gift), &json!(STRANGER)]);

    // What one month leaves to the next, that one has, and the three come to all that the payee holds.
    let month = async |name| shop.statement(&MARCH.replace("2030-03", name)).await.pop().unwrap();
    let (february, april) = (month("2030-02").await, month("2030-04").await);
    assert_eq!([amount(&february, "landedLater"), amount(&april, "earlierSales")], [-2_000_000, 16_000_000]);
    let received: i128 = [&february, march, &april].iter().map(|it| units(&it["received"])).sum();
    assert_eq!(received - 3_000_000, shop.devnet.balance(PAYEE) as i128);
    assert_eq!(
        [&april["addsUp"], &april["isClosed"], &april["open"][0]],
        [&json!(true), &json!(false), &json!("The period is not over.")]
    );

    let html = shop.page("/statement?month=2030-03&timezone=Asia/Kathmandu").await;
    for part in [
        "March 2030",
        ">Closed<",
        "Adds up to the chain",
        "Receipts that are no sale",
        &gift.to_string(),
        "2030-03-31 23:59:59",
    ] {
        assert!(html.contains(part), "{part}: {html}");
    }
}

#[tokio::test]
async fn nothing_that_happens_later_changes_a_closed_month() {
    let shop = Shop::new().await;
    shop.trade_through_march().await;
    let closed = shop.statement(MARCH).await;

    shop.refund(8, "2030-04-02T00:00:00Z", 16_000_000, "hand", "confirmed").await;
    let withdrawn_ms = time("2030-04-02T00:00:00Z").as_millisecond();
    shop.sql(format!("UPDATE paywall_refunds SET state = 'withdrawn', changed_at_ms = {withdrawn_ms} WHERE sale = 1"))
        .await;
    shop.book(10, "2030-03-31T18:20:00Z", STRANGER, 5, Some(shop.transfer(BUYER, STRANGER, 5))).await;
    shop.transfer(PAYEE, STRANGER, 1);
    shop.restart();

    assert_eq!(shop.statement(MARCH).await, closed);
    let april = shop.statement(&MARCH.replace("2030-03", "2030-04")).await.remove(0);
    assert_eq!(
        lines(&april, "revenue"),
        ["sales 32.00", "refundsOfEarlierSales -16.00", "refundsWithdrawn 1.00", "net 17.00"]
    );
    let revenue = shop.page("/download/revenue?since=2030-03-01&step=month&by=none&timezone=Asia/Kathmandu").await;
    let refunded: Vec<_> = revenue.lines().map(|line| line.split(',').nth(5).unwrap()).collect();
    assert_eq!(refunded, ["refunded", closed[1]["refunds"].as_str().unwrap(), april["refunds"].as_str().unwrap()]);
}

#[tokio::test]
async fn a_month_stays_open_and_says_why_until_all_of_it_is_decided_and_final() {
    let shop = Shop::new().await;
    shop.go_to("2030-03-31T18:00:00Z");
    shop.sell(1, "2030-03-31T18:00:00Z", 1_000_000).await;
    shop.sell(2, "2030-03-31T18:00:01Z", 2_000_000).await;
    shop.book(3, "2030-03-31T18:00:02Z", PAYEE, 4_000_000, Some(B256::repeat_byte(3))).await;
    shop.sql("UPDATE paywall_claims SET state = 'unknown' WHERE id = 2; UPDATE paywall_claims SET confirm_due_ms = 1 WHERE id = 3").await;
    shop.refund(1, "2030-03-31T18:00:03Z", 100_000, "wallet", "sent").await;
    shop.server.set_time("2030-03-31T19:00:00Z");

    let march = shop.march().await;

    assert_eq!(
        lines(&march, "receipts"),
        ["sales 5.00", "unconfirmed -4.00", "undecidedReceipts 2.00", "received 3.00"]
    );
    let open = march["open"].to_string();
    for point in [
        "chain is final only up to",
        "still undecided: 1",
        "not yet confirmed on chain: 1",
        "not yet in a final block: 1",
    ] {
        assert!(open.contains(point), "{point}: {open}");
    }
    assert_eq!([&march["addsUp"], &march["isClosed"]], [true, false]);

    shop.go_to("2030-03-31T19:00:00Z");
    shop.sql("UPDATE paywall_claims SET state = 'settled', confirm_due_ms = NULL; UPDATE paywall_refunds SET state = 'confirmed'").await;
    let march = shop.march().await;
    assert_eq!(lines(&march, "receipts"), ["sales 7.00", "missing -4.00", "received 3.00"]);
    assert_eq!([&march["addsUp"], &march["isClosed"]], [false, false]);
    assert!(shop.page(&format!("/statement?{MARCH}")).await.contains("Does not add up"));

    shop.sql("UPDATE paywall_claims SET state = 'unpaid' WHERE id = 3").await;
    assert_eq!(shop.march().await["isClosed"], true);
    let may = shop.statement("month=2030-05").await.remove(0);
    assert_eq!([&may["received"], &may["addsUp"], &may["isClosed"]], [&Value::Null, &Value::Null, &json!(false)]);
}

#[tokio::test]
async fn a_provider_with_limits_gives_the_same_receipts_or_none_and_never_a_zero() {
    let shop = Shop::new().await;
    shop.trade_through_march().await;
    let (any, with) = (Limits::default(), async |limits| {
        shop.devnet.set_limits(limits);
        shop.restart();
        shop.march().await
    });

    for (limits, has_balances, note) in [
        (Limits { log_range: 100, log_results: 2, batch_size: 5, ..any }, true, ""),
        (Limits { log_range: 5, ..any }, true, "did not serve this period's logs"),
        (Limits { refuses_logs: true, ..any }, true, "did not serve this period's logs"),
        (Limits { log_range: 500, state_blocks: 2, ..any }, false, "no longer has this period's balances"),
    ] {
        let march = with(limits).await;
        assert_eq!(lines(&march, "receipts"), MARCH_RECEIPTS, "{limits:?}");
        assert_eq!(
            (lines(&march, "balance").len(), &march["isClosed"]),
            (4 * usize::from(has_balances), &json!(true)),
            "{limits:?}"
        );
        assert!(march["notes"].to_string().contains(note), "{march}");
    }
    for limits in [Limits { refuses_logs: true, state_blocks: 2, ..any }, Limits { is_down: true, ..any }] {
        let march = with(limits).await;
        assert_eq!(
            [&march["received"], &march["addsUp"], &march["isClosed"]],
            [&Value::Null, &Value::Null, &json!(false)]
        );
        assert_eq!((&march["net"], lines(&march, "receipts")), (&json!("18.750001"), vec![]));
        assert!(
            march["open"][0].as_str().unwrap().starts_with("The chain has not been read: the RPC provider"),
            "{march}"
        );
    }
    let html = shop.page(&format!("/statement?{MARCH}")).await;
    assert!(html.contains("Not checked against the chain") && !html.contains("Adds up"), "{html}");
}

#[tokio::test]
async fn logs_that_a_provider_loses_are_found_by_the_balances_or_the_month_does_not_add_up() {
    let shop = Shop::new().await;
    shop.trade_through_march().await;
    shop.restart_with(lose_logs);
    assert_eq!(lines(&shop.march().await, "receipts"), MARCH_RECEIPTS);

    shop.devnet.set_limits(Limits { state_blocks: 2, ..Limits::default() });
    shop.restart_with(lose_logs);
    let march = shop.march().await;

    assert_eq!((amount(&march, "missing"), [&march["addsUp"], &march["isClosed"]]), (-4_000_001, [&json!(false); 2]));
    shop.sql("UPDATE paywall_claims SET max_units = NULL").await;
    assert_eq!(amount(&shop.march().await, "missing"), -4_000_001, "as a sale of the last release");
}

#[tokio::test]
async fn sales_of_the_last_release_are_matched_without_their_hashes_and_keep_no_month_open() {
    let shop = Shop::new().await;
    shop.go_to("2030-02-28T18:16:00Z");
    shop.book(1, "2030-02-28T18:14:00Z", PAYEE, 8_000_000, None).await;
    shop.transfer(BUYER, PAYEE, 8_000_000);
    shop.go_to("2030-03-10T00:00:00Z");
    shop.book(2, "2030-03-10T00:00:00Z", PAYEE, 1_000_000, None).await;
    shop.book(3, "2030-03-10T00:00:00Z", PAYEE, 2_000_000, Some(B256::repeat_byte(3))).await;
    shop.book(4, "2030-03-10T00:00:00Z", PAYEE, 4_000_000, Some(B256::repeat_byte(4))).await;
    [1_000_000, 2_000_000].into_iter().for_each(|units| _ = shop.transfer(BUYER, PAYEE, units));
    shop.sell(5, "2030-03-10T00:00:01Z", 4_000_000).await;
    // Sale 4 has expired by now.
    shop.go_to("2030-03-11T00:00:00Z");
    shop.transfer(BUYER, PAYEE, 4_000_000);
    shop.go_to("2030-04-02T00:00:00Z");
    shop.sql("UPDATE paywall_claims SET max_units = NULL").await;

    let march = shop.march().await;

    assert_eq!(
        lines(&march, "receipts"),
        ["sales 11.00", "uncheckedSales -4.00", "earlierSales 8.00", "otherReceipts 4.00", "received 19.00"]
    );
    assert_eq!([&march["isClosed"], &march["entries"][0]["sale"]], [&json!(true), &json!(4)]);
    assert!(march["notes"].to_string().contains("may never have been paid"), "{march}");
}

#[tokio::test]
async fn a_sale_at_either_edge_is_found_on_a_node_that_has_no_old_receipts() {
    let shop = Shop::new().await;
    shop.go_to("2030-02-28T18:14:00Z");
    shop.sell(1, "2030-02-28T18:15:01Z", 1_000_000).await;
    shop.go_to("2030-03-31T18:16:00Z");
    shop.sell(2, "2030-03-31T18:14:59Z", 2_000_000).await;
    shop.go_to("2030-04-02T00:00:00Z");
    shop.restart_with(|call, response| {
        if call["method"] == "eth_getTransactionReceipt" {
            response["result"] = Value::Null;
        }
    });

    let march = shop.march().await;

    assert_eq!(lines(&march, "receipts"), ["sales 3.00", "landedLater -2.00", "landedEarlier -1.00"]);
    assert_eq!(march["isClosed"], true);
}

#[tokio::test]
async fn a_month_is_never_closed_without_what_a_provider_refused_for_a_moment() {
    let shop = Shop::new().await;
    shop.trade_through_march().await;
    shop.devnet.take_calls();
    let whole = shop.statement(MARCH).await;
    let balances = shop.devnet.take_calls().iter().filter(|method| *method == "eth_call").count();
    assert!(balances > 4, "{balances}");

    for number in 0..balances {
        shop.restart_at(None, refusing("eth_call", number..number + 1, "missing trie node"));
        assert_eq!(shop.statement(MARCH).await, whole, "balance {number} was refused");
    }
    shop.restart_at(None, refusing("eth_getLogs", 1..usize::MAX, "rate limit exceeded"));
    let march = shop.march().await;
    assert_eq!([&march["addsUp"], &march["isClosed"]], [&Value::Null, &json!(false)], "{march}");
}

#[tokio::test]
async fn a_month_is_open_while_the_facilitators_journal_cannot_be_read() {
    let (shop, folder) = (Shop::new().await, tempfile::tempdir().unwrap());
    shop.trade_through_march().await;
    let journal = folder.path().join("facilitator.db");
    std::fs::write(&journal, [b'x'; 4096]).unwrap();
    shop.restart_at(Some(Location::sqlite(folder.path())), Box::new(|_, _| {}));

    let march = shop.march().await;

    assert!(march["isClosed"] == false && march["open"][0].as_str().unwrap().starts_with("Gas is left out"), "{march}");
    std::fs::remove_file(journal).unwrap();
    assert_eq!(shop.march().await["isClosed"], true);
}

#[tokio::test]
async fn a_fifth_period_waits_for_its_turn_and_stops_none_of_the_others() {
    let shop = Shop::new().await;
    shop.trade_through_march().await;
    let queries = Vec::from_iter((1..=5).map(|day| format!("since=2030-03-0{day}&until=2030-03-20")));
    let held = shop.provider_gate.write().await;

    for _ in 0..2 {
        let answers = join_all(queries.iter().map(|query| shop.ask(query))).await;
        assert!(answers.iter().all(|answer| answer[0]["readPercent"] == 0 && answer[0]["sales"] == "4.000001"));
        let is_waiting = answers.iter().map(|answer| answer[0]["open"].to_string().contains("waits for its turn"));
        assert_eq!(Vec::from_iter(is_waiting), [false, false, false, false, true]);
    }

    drop(held);
    let statements = join_all(queries.iter().map(|query| shop.statement(query))).await;
    assert!(statements.iter().all(|parts| parts[0]["isClosed"] == true), "{statements:?}");
}

#[tokio::test]
async fn the_chain_is_not_read_for_a_viewer_who_has_left() {
    let shop = Shop::new().await;
    shop.trade_through_march().await;
    let held = shop.provider_gate.write().await;
    assert_eq!(shop.ask(MARCH).await[0]["readPercent"], 0);
    shop.devnet.take_calls();

    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(61)).await;
    drop(held);
    tokio::time::sleep(Duration::from_secs(61)).await;
    tokio::time::resume();

    assert_eq!(shop.devnet.take_calls(), [""; 0]);
    assert_eq!(shop.march().await["isClosed"], true);
}

#[tokio::test]
async fn a_slow_chain_is_read_in_the_background_and_a_closed_month_is_not_read_again() {
    let shop = Shop::new().await;
    shop.trade_through_march().await;
    let held = shop.provider_gate.write().await;

    let path = format!("/statement?{MARCH}");
    let (early, html) = tokio::join!(shop.ask(MARCH), shop.page(&path));

    let early = &early[1];
    assert_eq!(
        [&early["readPercent"], &early["net"], &early["received"]],
        [&json!(0), &json!("18.750001"), &Value::Null]
    );
    assert!(
        html.contains("http-equiv=\"refresh\"") && html.contains("0% done") && !html.contains("Download CSV"),
        "{html}"
    );
    assert_eq!(shop.ask(&format!("{MARCH}&offline=true")).await[1]["open"], json!(["The chain was not asked."]));
    drop(held);
    let march = shop.march().await;
    assert_eq!(march["isClosed"], true);
    shop.devnet.take_calls();
    assert_eq!((shop.march().await, shop.devnet.take_calls()), (march, vec![]));
}

#[tokio::test]
async fn a_statement_that_cannot_be_right_is_refused() {
    let shop = Shop::new().await;
    shop.sql(format!("UPDATE paywall_horizon SET horizon_ms = {}", time("2030-03-01T00:00:00Z").as_millisecond()))
        .await;
    for (query, words) in [
        (MARCH, "past retention"),
        ("timezone=Mars/Olympus", "not an IANA time zone"),
        ("timezone=Etc/Unknown", "not an IANA time zone"),
        ("month=2030-13", "YYYY-MM"),
        ("month=2030-03&since=2030-03-01", "either"),
        ("since=2030-03-02&until=2030-03-01", "must end after"),
        ("since=2030-03-02&until=2032-03-01", "within a year"),
        ("by=tool", "takes no `by`"),
        ("side=buyer", "authority"),
    ] {
        let answer = shop.ask(query).await;
        assert!(answer["error"]["message"].as_str().is_some_and(|it| it.contains(words)), "{query}: {answer}");
    }
}

#[tokio::test]
async fn a_download_is_named_for_its_period() {
    let server = Server::new().await;
    let cookie = server.sign_in(VIEWER).await;
    for (path, name) in [
        ("sales?month=last&timezone=America/New_York", "sales-2030-02.csv"),
        ("payments?since=2030-03-01&until=2030-03-16", "payments-2030-03-01-to-2030-03-15.csv"),
        ("refusals?since=2030-03-30T13:00:00Z", "refusals-2030-03-30T1300-to-2030-03-31.csv"),
        ("sales?until=2030-03-01", "sales-to-2030-02-28.csv"),
        ("revenue?timezone=Pacific/Auckland", "revenue-2030-03-03-to-2030-04-01.csv"),
        ("spending?step=month", "spending-2029-04-01-to-2030-03-31.csv"),
        ("customers", "customers-2030-03-02-to-2030-03-31.csv"),
        ("customers?month=last&timezone=Europe/Berlin", "customers-2030-02.csv"),
        ("statement", "statement-2030-03.csv"),
        ("statement?side=seller&timezone=Pacific/Auckland", "seller-statement-2030-04.csv"),
        ("budgets", "budgets-2030-03-31.csv"),
        ("evidence?since=2030-02-01&until=2030-03-01", "evidence-2030-02.jsonl"),
    ] {
        let reply = server.get(&format!("/download/{path}"), &cookie).await;
        assert_eq!(reply.header("content-disposition"), format!("attachment; filename=\"bursar-{name}\""));
    }
}

#[tokio::test]
async fn a_download_with_no_rows_has_its_heading_row() {
    let shop = Shop::new().await;
    for (report, start) in [("sales", "id,at,state,"), ("revenue", "start,tool,"), ("customers", "payer,currency,")] {
        let text = shop.page(&format!("/download/{report}")).await;
        assert!(text.starts_with(&format!("\u{feff}{start}")) && text.lines().count() == 1, "{text}");
    }
}
