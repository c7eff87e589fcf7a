//! When a buyer's month is final, and that it then stays as it is.

use std::collections::BTreeMap;

use bursar_authority::refund_control::{NewMatch, mark_top_up, match_deposit, unmatch_deposit};
use bursar_authority::{Authority, control};
use bursar_books::reports::{Compare, Journal, Payments, Spending, Statements};
use bursar_books::{Books, Person, Report, from_query};
use bursar_chain::Finality;
use bursar_devnet::NETWORK;
use bursar_money::Assets;
use bursar_testkit::wallet::Wallet;
use serde_json::{Value, json};

use crate::buyer::Buyer;
use crate::journal::{ACCOUNTS, WALLET, books, journal, sums};
use crate::server::{EURO_NETWORK, Server, VIEWER};

const RESEARCH: &str = "Expenses:Research";
const SUSPENSE: &str = "Assets:Suspense";
const FUNDING: &str = "Assets:Wallet funding";

async fn pay(server: &Server, buyer: &Buyer<'_>, cc: &str, units: u128) {
    let mut proposal = buyer.proposal("scout", &format!("tool{units}"), units);
    proposal.token = server.records.agents.token_with("scout", json!({ "cc": cc, "exp": 4_000_000_000_u64 }));
    buyer.settle(proposal).await;
}

async fn read<R: Report>(books: &Books, query: &str) -> Value {
    json!(from_query::<R>(query).unwrap().read(books).await.unwrap())
}

fn dollars(statements: Value) -> Value {
    statements.as_array().unwrap().iter().find(|it| it["symbol"] == "USDC").unwrap().clone()
}

/// The dollars' statement, without what is meant to follow later events: the bridge to budgets, and how far it has read.
async fn chargeback(books: &Books, period: &str) -> Value {
    let mut it = dollars(read::<Statements>(books, &format!("period={period}&by=jwt.cc")).await);
    (it["bridge"], it["readThrough"]) = Default::default();
    it["lines"].as_array_mut().unwrap().iter_mut().for_each(|line| line["bridge"] = Value::Null);
    it
}

#[tokio::test]
async fn what_people_do_after_the_close_is_in_the_month_when_they_do_it() {
    let server = Server::new().await;
    let (buyer, books, vendor) = (Buyer::new(&server).await, books(&server, ACCOUNTS), Wallet::random());
    let (ledger, assets) = (&server.records.ledger, &books.assets);
    let ada = Person { name: "ada".into(), aliases: Vec::new() };
    buyer.travel("2030-04-15T00:00:00Z").await;
    pay(&server, &buyer, "4100", 24_700).await;
    pay(&server, &buyer, "0090", 34_000).await;
    let paid = Payments::default().read(&books).await.unwrap();
    let [research, other] =
        ["24700", "34000"].map(|units| paid.iter().find(|it| it.amount == units).unwrap().receipt_id);
    let now = || server.host.clock.now();
    let matched = async |transaction, payment, at| {
        let asked = NewMatch { transaction, payments: vec![payment], amount: None, from: Some(vendor.address()) };
        match_deposit(ledger, assets, asked, &ada, Some("From their refund wallet"), at).await.unwrap();
    };

    // April ends with one deposit unmatched, one matched, one a top-up, and one of two withdrawals explained.
    buyer.dollars.fund(vendor.address(), 1_000_000);
    let [late, wrong] = [30_500, 14_900].map(|units| buyer.send(&vendor, buyer.wallet.address(), units));
    let [unexplained, explained] = [15_000, 7_000].map(|units| buyer.send(&buyer.wallet, vendor.address(), units));
    buyer.reconcile().await;
    let top_up = buyer.send(&vendor, buyer.wallet.address(), 105_000);
    buyer.reconcile().await;
    matched(wrong, other, now()).await;
    control::explain(ledger, explained, &ada, "Fees", now()).await.unwrap();
    let in_april = now();
    buyer.travel("2030-05-02T00:00:00Z").await;
    let closed = async |month: &str| {
        let [cents, exact] = ["", "&exact=true"].map(|exact| format!("month={month}{exact}"));
        (journal(&books, &cents).await, journal(&books, &exact).await, chargeback(&books, month).await)
    };
    let april = closed("2030-04").await;
    assert_eq!(sums(&april.1, |line| &line.account)[SUSPENSE], 15_000 - 30_500);

    // The first is done by a clock that still shows April.
    matched(late, research, in_april).await;
    mark_top_up(ledger, assets, late, &ada, None, now()).await.unwrap();
    unmatch_deposit(ledger, assets, (wrong, None), &ada, None, now()).await.unwrap();
    matched(top_up, other, now()).await;
    control::explain(ledger, unexplained, &ada, "Surplus", now()).await.unwrap();
    control::explain(ledger, explained, &ada, "Gas", now()).await.unwrap();
    let draft = journal(&books, "month=2030-05&draft=true&exact=true").await;
    buyer.travel("2030-06-02T00:00:00Z").await;
    let may = closed("2030-05").await;
    assert_eq!((closed("2030-04").await, &draft), (april.clone(), &may.1));
    let expected = [(RESEARCH, -24_700), ("0610", 14_900 - 34_000), (SUSPENSE, 600), (FUNDING, 43_200)];
    assert_eq!(sums(&may.1, |line| &line.account), BTreeMap::from(expected));
    let totals = ["moneyIn", "refunded", "reclassified", "net", "addsUp"].map(|sum| &may.2[sum]);
    assert_eq!(json!(totals), json!(["0.00", "0.0438", "-0.0438", "-0.0438", true]));
    let nets = may.2["lines"].as_array().unwrap().iter().map(|line| [&line["key"], &line["net"]]);
    assert_eq!(json!(Vec::from_iter(nets)), json!([["0090", "-0.0191"], ["4100", "-0.0247"], ["", "0.00"]]));
    let balance = buyer.dollars.balance(buyer.wallet.address());
    assert_eq!(
        (&may.2["closing"], &april.2["closing"], balance),
        (&json!("1000.0697"), &may.2["opening"], 1_000_069_700)
    );

    // In June a match of May is undone, and the last deposit is filed.
    unmatch_deposit(ledger, assets, (late, None), &ada, None, now()).await.unwrap();
    for transaction in [late, wrong] {
        mark_top_up(ledger, assets, transaction, &ada, None, now()).await.unwrap();
    }
    buyer.travel("2030-07-02T00:00:00Z").await;
    let june = closed("2030-06").await;
    assert_eq!([closed("2030-04").await, closed("2030-05").await], [april.clone(), may.clone()]);
    for (months, research) in [([&april.0, &may.0, &june.0], 20_000), ([&april.1, &may.1, &june.1], 24_700)] {
        let all = Vec::from_iter(months.into_iter().flatten().cloned());
        let (entries, accounts) = (sums(&all, |line| &line.entry), sums(&all, |line| &line.account));
        assert!(entries.values().all(|sum| *sum == 0), "{all:#?}");
        assert_eq!(entries.len(), months.iter().map(|month| sums(month, |line| &line.entry).len()).sum::<usize>());
        assert_eq!((accounts[SUSPENSE], accounts[RESEARCH]), (0, research), "{accounts:?}");
    }
    let whole = chargeback(&books, "2030-Q2").await;
    let spent = read::<Spending>(&books, "period=2030-Q2").await;
    assert_eq!([&whole["net"], &spent[0]["net"], &whole["reclassified"]], ["0.0247", "0.0247", "0.00"]);

    server.admin.reload(crate::server::resolve(json!({})).unwrap(), self::books(&server, ACCOUNTS));
    let cookie = server.sign_in(VIEWER).await;
    for (path, words) in [
        ("/statement?month=2030-04", &["was unexplained at the close", "was unmatched at the close"][..]),
        ("/statement?month=2030-04", &["A later explanation counts in", "A later match counts in"]),
        ("/statement?month=2030-05", &["Reclassified from earlier periods", "Was unexplained. Changed by ada"]),
        ("/download/statement?month=2030-04", &[",unmatchedIn,,,0.0305,", ",isComplete,addsUp", ",true,true"]),
        ("/download/statement?month=2030-05", &[",reclassified,,,-0.0438,", ",reclassification,"]),
    ] {
        let page = server.get(path, &cookie).await.text;
        assert!(words.iter().all(|words| page.contains(words)), "{path}: {page}");
    }
}

#[tokio::test]
async fn nothing_that_a_pending_deposit_can_change_passes_for_final() {
    let server = Server::new().await;
    let (buyer, books, vendor) = (Buyer::new(&server).await, books(&server, ACCOUNTS), Wallet::random());
    buyer.travel("2030-04-15T00:00:00Z").await;
    pay(&server, &buyer, "4100", 20_000).await;
    buyer.dollars.fund(vendor.address(), 10_000);
    buyer.send(&vendor, buyer.wallet.address(), 10_000);
    buyer.dollars.set_finality_lag(10);
    server.set_time("2030-05-02T00:00:00Z");
    buyer.advance_chains();
    let chains = [buyer.dollars.chain().with_finality(Finality::Latest), crate::buyer::euro_chain(&buyer.euros)];
    let (settings, ledger) = (server.records.authority_settings(), server.records.ledger.clone());
    let hasty = Authority::new(settings, ledger, chains.into_iter().collect(), server.host.clone());
    hasty.reconcile().await.unwrap();

    let refusal = Journal::default().read(&books).await.unwrap_err().to_string();
    assert!(refusal.contains(&format!("a deposit to wallet {}", buyer.wallet.address())), "{refusal}");
    let series = async |query| {
        let lines = journal(&books, query).await.into_iter().filter(|line| line.account == WALLET);
        Vec::from_iter(lines.map(|line| format!("{} {}", line.kind, line.entry.split('-').next().unwrap())))
    };
    assert_eq!(series("draft=true").await, ["pending DRAFT", "payments DRAFT"]);
    // It may yet lower a team's net, so the chargeback is not to be signed either.
    assert_eq!(chargeback(&books, "2030-04").await["isComplete"], false);
    let page = server.get("/statement?month=2030-04", &server.sign_in(VIEWER).await).await.text;
    assert!(page.contains("Still open") && page.contains("Not final yet"), "{page}");
    buyer.dollars.set_finality_lag(0);
    hasty.reconcile().await.unwrap();
    assert_eq!(series("").await, ["unmatched BT", "payments BP"]);
    assert_eq!(chargeback(&books, "2030-04").await["isComplete"], true);
}

#[tokio::test]
async fn an_emptied_wallet_on_a_removed_network_closes_its_last_month_and_is_in_no_later_one() {
    let server = Server::new().await;
    let (buyer, books) = (Buyer::new(&server).await, books(&server, ACCOUNTS));
    buyer.travel("2030-04-15T00:00:00Z").await;
    buyer.send(&buyer.wallet, Wallet::random().address(), 1_000_000_000);
    buyer.reconcile().await;
    server.set_time("2030-06-02T00:00:00Z");
    buyer.advance_chains();
    let (settings, ledger) = (server.records.authority_settings(), server.records.ledger.clone());
    let chains = [crate::buyer::euro_chain(&buyer.euros)].into_iter().collect();
    Authority::new(settings, ledger, chains, server.host.clone()).reconcile().await.unwrap();

    let refusal = async |books: &Books| Journal::default().read(books).await.unwrap_err().to_string();
    assert!(refusal(&books).await.contains("has not been read past its end"), "while its network is configured");
    let books = Books { networks: Some(vec![EURO_NETWORK.parse().unwrap()]), ..books };
    assert_eq!(sums(&journal(&books, "month=2030-04").await, |line| &line.account)[WALLET], -1_000_000_000);
    assert_eq!(read::<Statements>(&books, "month=2030-05").await.as_array().unwrap().len(), 1);
    // A token in which nothing moved need not be declared.
    let books = Books { assets: Assets::built_in(), ..books };
    assert_eq!(read::<Journal>(&books, "month=2030-05").await, json!([]));

    server.set_time("2030-07-02T00:00:00Z");
    let with_money = refusal(&Books { networks: Some(vec![NETWORK]), ..books }).await;
    assert!(with_money.contains(&format!("on {EURO_NETWORK}) are not closed")), "{with_money}");
}

#[tokio::test]
async fn a_claim_cannot_name_one_of_the_journals_own_accounts() {
    let server = Server::new().await;
    let buyer = Buyer::new(&server).await;
    buyer.travel("2030-04-15T00:00:00Z").await;
    for (cc, units) in [("Unallocated", 1000), ("rounding", 2000), ("Sales", 3000)] {
        pay(&server, &buyer, cc, units).await;
    }
    let books = books(&server, "{by: jwt.cc, defaultAccount: 'Expenses:{}'}");
    let lines = journal(&books, "month=this&draft=true&exact=true").await;
    let expected =
        [("Expenses:Unallocated_", 1000), ("Expenses:rounding_", 2000), ("Expenses:Sales", 3000), (WALLET, -6000)];
    assert_eq!(sums(&lines, |line| &line.account), BTreeMap::from(expected));
}

#[tokio::test]
async fn every_report_takes_a_budget_named_tool_for_that_budget() {
    let server = Server::new().await;
    server.set_budgets("{name: tool, per: jwt.sub, limit: $1, window: total}");
    let (buyer, books) = (Buyer::new(&server).await, server.books());
    buyer.settle(buyer.proposal("scout", "search", 1000)).await;
    let query = "by=tool&period=today";
    let (spent, compared) = (read::<Spending>(&books, query).await, read::<Compare>(&books, query).await);
    let stated = dollars(read::<Statements>(&books, query).await);
    assert_eq!([&spent[0]["key"], &compared[0]["key"], &stated["lines"][0]["key"]], ["scout"; 3]);
}
