//! The buyer's statement and journal, in the API's types, on the page and as files.

use std::collections::BTreeMap;

use bursar_authority::refund_control::{NewMatch, match_deposit};
use bursar_books::reports::{Journal, JournalLine, Payments, StatementRow, Statements};
use bursar_books::{Books, Person, Report, from_query};
use bursar_devnet::Limits;
use bursar_testkit::wallet::Wallet;
use serde_json::{Value, json};

use crate::buyer::{Buyer, euro_chain};
use crate::server::{Server, VIEWER};

pub const ACCOUNTS: &str = "{by: jwt.cc, accounts: {4100: 'Expenses:Research', 0090: 0610}, dates: mdy}";
pub const WALLET: &str = "Assets:Agent wallet:USDC";
const MONTHS: [&str; 3] = ["2030-04", "2030-05", "2030-06"];

pub fn books(server: &Server, accounts: &str) -> Books {
    Books {
        timezone: "America/Los_Angeles".parse().unwrap(),
        accounts: bursar_config::parse(accounts).unwrap(),
        ..server.books()
    }
}

async fn go_to(server: &Server, buyer: &Buyer<'_>, time: &str) {
    server.set_time(time);
    buyer.advance_chains();
    buyer.reconcile().await;
}

/// Each month has payments and a top-up that all round the same way. Gives the balance after each month.
async fn three_months(server: &Server, buyer: &Buyer<'_>) -> Vec<i64> {
    let mut balances = Vec::new();
    for month in MONTHS {
        go_to(server, buyer, &format!("{month}-15T00:00:00Z")).await;
        for (cc, units) in
            [(json!(4100), 14_900), (json!("0090"), 4_800), (json!("=x:y  ;z"), 24_700), (Value::Null, 34_000)]
        {
            let mut proposal = buyer.proposal("scout", &format!("tool{month}{units}"), units);
            proposal.token = server.records.agents.token_with("scout", json!({ "cc": cc, "exp": 4_000_000_000_u64 }));
            buyer.settle(proposal).await;
        }
        buyer.dollars.fund(buyer.wallet.address(), 1_005_000);
        balances.push(buyer.dollars.balance(buyer.wallet.address()) as i64);
    }
    go_to(server, buyer, "2030-07-02T00:00:00Z").await;
    balances
}

pub async fn journal(books: &Books, query: &str) -> Vec<JournalLine> {
    let mut lines = from_query::<Journal>(query).unwrap().read(books).await.unwrap();
    lines.retain(|line| line.currency.to_string() == "USD");
    lines
}

/// The millionths under each name.
pub fn sums(lines: &[JournalLine], name: fn(&JournalLine) -> &str) -> BTreeMap<&str, i64> {
    let micros = |sum: &Option<String>| {
        let (whole, fraction) = sum.as_deref().unwrap_or("0.0").split_once('.').unwrap();
        format!("{whole}{fraction:0<6}").parse::<i64>().unwrap()
    };
    let mut sums = BTreeMap::new();
    lines.iter().for_each(|line| *sums.entry(name(line)).or_default() += micros(&line.debit) - micros(&line.credit));
    sums
}

#[tokio::test]
async fn the_journal_balances_and_its_wallet_follows_the_chain_month_after_month() {
    let server = Server::new().await;
    let buyer = Buyer::new(&server).await;
    let (balances, books) = (three_months(&server, &buyer).await, books(&server, ACCOUNTS));

    for (exact, quantum) in [("", 10_000), ("&exact=true", 1)] {
        let mut all = journal(&books, &format!("month=2030-03{exact}")).await;
        for (month, balance) in MONTHS.iter().zip(&balances) {
            all.extend(journal(&books, &format!("month={month}{exact}")).await);
            assert_eq!(sums(&all, |line| &line.account)[WALLET], (balance + quantum / 2) / quantum * quantum);
        }
        assert!(sums(&all, |line| &line.entry).iter().all(|(entry, sum)| *sum == 0 && entry.len() <= 21), "{all:#?}");
        // A longer export has the same entries under the same numbers.
        assert_eq!(journal(&books, &format!("since=2030-03-01&to=2030-06-30{exact}")).await, all);
    }

    let spent = |lines: &[JournalLine]| {
        let sums = sums(lines, |line| &line.account);
        ["Expenses:Research", "0610", "Expenses:Agents:_x_y _z", "Expenses:Unallocated", "Expenses:Rounding"]
            .map(|account| sums.get(account).copied().unwrap_or(0))
    };
    assert_eq!(spent(&journal(&books, "exact=true").await), [14_900, 4_800, 24_700, 34_000, 0]);
    // The 7.84 cents are shared out as eight, and the top-up was rounded up by half a cent.
    assert_eq!(spent(&journal(&books, "month=2030-04").await), [20_000, 10_000, 20_000, 30_000, 0]);
    assert_eq!(spent(&journal(&books, "month=2030-05").await), [20_000, 10_000, 20_000, 30_000, 10_000]);
    let one_account = self::books(&server, "{by: jwt.cc, defaultAccount: Agents}");
    assert_eq!(sums(&journal(&one_account, "exact=true").await, |line| &line.account)["Agents"], 78_400);

    buyer.withdraw();
    buyer.reconcile().await;
    let open = from_query::<Journal>("month=this").unwrap().read(&books).await;
    assert!(open.unwrap_err().to_string().contains("still open"));
    let draft = journal(&books, "month=this&draft=true&exact=true").await;
    assert_eq!(sums(&draft, |line| &line.account), BTreeMap::from([(WALLET, -1), ("Assets:Suspense", 1)]));
    assert!(bursar_config::parse::<bursar_authority::JournalConfig>("{wallet: '(Cash)'}").is_err());

    server.admin.reload(crate::server::resolve(json!({})).unwrap(), books);
    let cookie = server.sign_in(VIEWER).await;
    let number = &journal(&self::books(&server, ACCOUNTS), "").await.pop().unwrap().entry;
    let memo = format!(
        "\"Agents' payments from wallet {} (USDC on eip155:84532), 2030-06-01 to 2030-06-30\"",
        &format!("{:#x}", buyer.wallet.address())[..10]
    );
    for (format, row) in [
        ("quickbooks", format!("{number},06/30/2030,Expenses:Research,0.02,,jwt.cc 4100: 1 payment,USD")),
        ("netsuite", format!("{number},06/30/2030,USD,{memo},0610,0.01,,jwt.cc 0090: 1 payment")),
        ("xero", format!("\"{number} {},06/30/2030,{memo},{WALLET},Tax Exempt,-0.08", &memo[1..])),
    ] {
        let file = server.get(&format!("/download/journal?month=2030-06&format={format}"), &cookie).await;
        assert!(file.text.lines().any(|line| line == row), "{row}\n{}", file.text);
        assert!(file.header("content-disposition").contains("bursar-journal-2030-06.csv"));
    }
    let payments = server.get("/download/payments?claims=jwt.cc,jwt.none&month=2030-06", &cookie).await.text;
    let ends = [",jwt.cc,jwt.none", ",,", ",'=x:y  ;z,", ",0090,", ",4100,"];
    assert!(
        payments.lines().count() == 5 && ends.iter().all(|end| payments.lines().any(|line| line.ends_with(end))),
        "{payments}"
    );
    for (path, words) in [
        (
            "/statement?month=2030-06&by=jwt.cc",
            &["Statement for June 2030", "Unallocated", "4100", "Adds up to the chain"][..],
        ),
        ("/statement?period=today", &["Statement for 1 Jul 2030", "Still open", "this is a draft"]),
        ("/statement?month=2030-08", &["It has not begun yet"]),
        ("/spending?month=2030-06&by=jwt.cc", &["(unallocated)", "0090"]),
    ] {
        let page = server.get(path, &cookie).await.text;
        assert!(words.iter().all(|words| page.contains(words)), "{path}: {page}");
    }
}

#[tokio::test]
async fn a_refund_credits_its_payments_account_and_a_key_change_is_neither_spending_nor_funding() {
    let server = Server::new().await;
    let buyer = Buyer::new(&server).await;
    let (balance, books) = (three_months(&server, &buyer).await[2], books(&server, ACCOUNTS));
    let (ledger, now, ada) =
        (&server.records.ledger, server.host.clock.now(), Person { name: "ada".into(), aliases: Vec::new() });
    let (vendor, successor) = (Wallet::random(), Wallet::random().address());

    buyer.authority.watch(successor).await.unwrap();
    go_to(&server, &buyer, "2030-07-03T00:00:00Z").await;
    buyer.dollars.fund(vendor.address(), 19_700);
    let transaction = buyer.send(&vendor, buyer.wallet.address(), 19_700);
    go_to(&server, &buyer, "2030-07-04T00:00:00Z").await;
    let paid = from_query::<Payments>("month=2030-06").unwrap().read(&books).await.unwrap();
    let payments = paid.iter().filter(|it| ["14900", "4800"].contains(&&*it.amount)).map(|it| it.receipt_id).collect();
    let asked = NewMatch { transaction, payments, amount: None, from: Some(vendor.address()) };
    match_deposit(ledger, &books.assets, asked, &ada, Some("From their refund wallet"), now).await.unwrap();
    buyer.send(&buyer.wallet, successor, balance as u128 + 19_700);
    go_to(&server, &buyer, "2030-08-02T00:00:00Z").await;

    for (query, [wallet, research, other]) in [("exact=true", [19_700, -14_900, -4_800]), ("", [20_000, -20_000, 0])] {
        let lines = journal(&books, query).await;
        let mut accounts = sums(&lines, |line| &line.account);
        assert_eq!(accounts.remove("Assets:Wallet moves"), Some(0));
        assert_eq!(accounts.remove("0610").unwrap_or(0), other);
        assert_eq!(accounts, BTreeMap::from([(WALLET, wallet), ("Expenses:Research", research)]));
    }
    let rows = from_query::<Statements>("month=last").unwrap().read(&books).await.unwrap();
    let rows = rows.iter().map(|row| json!(row)).filter(|row| row["symbol"] == "USDC");
    let shown =
        rows.map(|it| json!(["moneyIn", "refunded", "movedIn", "movedOut", "otherOut", "closing"].map(|sum| &it[sum])));
    let old = json!(["0.00", "0.0197", "0.00", "1002.7995", "0.00", "0.00"]);
    assert_eq!(Vec::from_iter(shown), [old, json!(["0.00", "0.00", "1002.7995", "0.00", "0.00", "1002.7995"])]);
    let page = server.get("/statement?month=2030-07&by=jwt.cc", &server.sign_in(VIEWER).await).await.text;
    assert!(["Vendor’s refund", "Move between wallets", "Moved out"].iter().all(|it| page.contains(it)), "{page}");
}

#[tokio::test]
async fn refunds_of_less_than_a_cent_reach_their_team_and_not_rounding() {
    let server = Server::new().await;
    let (buyer, books, vendor) = (Buyer::new(&server).await, books(&server, ACCOUNTS), Wallet::random());
    go_to(&server, &buyer, "2030-04-15T00:00:00Z").await;
    for number in 0..10 {
        let mut proposal = buyer.proposal("scout", &format!("tool{number}"), 4_000);
        proposal.token = server.records.agents.token_with("scout", json!({ "cc": 4100, "exp": 4_000_000_000_u64 }));
        buyer.settle(proposal).await;
    }
    buyer.dollars.fund(vendor.address(), 20_000);
    let transactions = [(); 5].map(|()| buyer.send(&vendor, buyer.wallet.address(), 4_000));
    go_to(&server, &buyer, "2030-04-16T00:00:00Z").await;
    let (ledger, now, ada) =
        (&server.records.ledger, server.host.clock.now(), Person { name: "ada".into(), aliases: Vec::new() });
    for (transaction, paid) in transactions.into_iter().zip(Payments::default().read(&books).await.unwrap()) {
        let asked =
            NewMatch { transaction, payments: vec![paid.receipt_id], amount: None, from: Some(vendor.address()) };
        match_deposit(ledger, &books.assets, asked, &ada, Some("From their refund wallet"), now).await.unwrap();
    }
    go_to(&server, &buyer, "2030-05-02T00:00:00Z").await;

    let lines = journal(&books, "month=2030-04").await;
    let accounts = sums(&lines, |line| &line.account);
    assert_eq!((accounts["Expenses:Research"], accounts.get("Expenses:Rounding")), (20_000, None), "{accounts:?}");
}

#[tokio::test]
async fn verifying_finds_a_closing_balance_that_books_without_logs_have_wrong() {
    let server = Server::new().await;
    let buyer = Buyer::new(&server).await;
    buyer.dollars.set_limits(Limits { refuses_logs: true, ..Limits::default() });
    go_to(&server, &buyer, "2030-04-30T00:00:00Z").await;
    // A deposit in April and an equal withdrawal in May cancel each other between two looks.
    buyer.dollars.fund(buyer.wallet.address(), 1);
    server.set_time("2030-05-02T00:00:00Z");
    buyer.advance_chains();
    buyer.withdraw();
    go_to(&server, &buyer, "2030-06-02T00:00:00Z").await;

    let chains = [buyer.dollars.chain().clone(), euro_chain(&buyer.euros)].into_iter().collect();
    let books = Books { chains, ..books(&server, "{}") };
    let verified = async |period: &str| {
        let rows = from_query::<Statements>(&format!("{period}&verify=true")).unwrap().read(&books).await.unwrap();
        let is_dollars = |row: &StatementRow| matches!(row, StatementRow::Buyer(it) if it.symbol == "USDC");
        let it = json!(rows.into_iter().find(is_dollars));
        json!([it["closing"], it["onChain"]["opening"]["balance"], it["onChain"]["closing"]["balance"], it["addsUp"]])
    };
    assert_eq!(verified("month=2030-04").await, json!(["1000.00", "1000.00", "1000.000001", false]));
    assert_eq!(verified("since=2030-03-01&to=2030-05-31").await, json!(["1000.00", "1000.00", "1000.00", true]));
    assert_eq!(verified("month=2030-06").await, json!(["1000.00", "1000.00", null, true]));
}
