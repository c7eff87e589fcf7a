//! No report comes out short, without saying so, because its rows are past retention.

use bursar_audit::{Cut, Event, Link};
use bursar_books::reports::{Payments, Revenue, Sales};
use bursar_books::{Books, Report, from_query};
use bursar_money::Assets;
use bursar_receipt::ReceiptKey;
use bursar_store::{Store, params};
use jiff::Timestamp;

const HASH: &str = "0x1111111111111111111111111111111111111111111111111111111111111111";
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn empty() -> Books {
    let store = |schema| Store::in_memory(schema).ok();
    let (ledger, sales) = (store(&bursar_authority::SCHEMA), store(&bursar_paywall::SCHEMA));
    Books { ledger, sales, ..Books::new(Assets::built_in()) }
}

/// Books from which all before March 2026 has been deleted.
async fn pruned() -> Books {
    let (books, horizon) = (empty(), "2026-03-01T00:00:00Z".parse::<Timestamp>().expect("a time"));
    let cut = Cut {
        horizon,
        retention: "35d".into(),
        through: Link::default(),
        previous: Link::default(),
        kept: Default::default(),
        checkpoint: String::new(),
        wallets: Vec::new(),
    };
    let event = Event::Cut(Box::new(cut.seal(&ReceiptKey::from_seed(&[1; 32]))));
    let body = Link::default().next_body(horizon, &serde_json::to_string(&event).expect("JSON"));
    let record = params![Link::default().next(&body).hash, body];
    for (store, sql, values) in [
        (
            &books.ledger,
            "INSERT INTO authority_evidence (seq, written_at, kind, hash, body) VALUES (1, 0, 'cut', $1, $2)",
            record.to_vec(),
        ),
        (&books.sales, "UPDATE paywall_horizon SET horizon_ms = $1", params![horizon.as_millisecond()].to_vec()),
    ] {
        store.as_ref().expect("a store").write(move |tx| tx.execute(sql, values)).await.expect("a write");
    }
    books
}

/// Why the report is refused, or nothing.
async fn refusal<R: Report>(books: &Books, query: &str) -> String {
    let read = from_query::<R>(query).expect("a filter").read(books).await;
    read.err().map(|error| error.to_string()).unwrap_or_default()
}

#[tokio::test]
async fn what_is_not_found_by_any_of_its_ids_is_said_to_be_possibly_past_retention() {
    let (whole, pruned) = (empty(), pruned().await);
    for (field, id) in [("transaction", HASH), ("nonce", HASH), ("trace", TRACE), ("search", HASH), ("search", TRACE)] {
        let query = format!("{field}={id}");
        assert!(refusal::<Payments>(&pruned, &query).await.contains("may be past retention"), "{query}");
        assert_eq!(refusal::<Payments>(&pruned, &format!("{query}&since=2026-03-01")).await, "");
        assert_eq!(refusal::<Payments>(&whole, &query).await, "");
    }
    let query = format!("transaction={HASH}");
    assert!(refusal::<Sales>(&pruned, &query).await.contains("may be past retention"));
    assert_eq!(refusal::<Sales>(&whole, &query).await, "");
}

#[tokio::test]
async fn a_period_that_reaches_before_the_horizon_is_refused() {
    let (whole, pruned) = (empty(), pruned().await);
    for period in ["since=2026-02-28", "until=2026-02-10", "until=2026-04-01"] {
        assert!(refusal::<Sales>(&pruned, period).await.contains("is past retention"), "{period}");
        assert!(refusal::<Payments>(&pruned, period).await.contains("is past retention"), "{period}");
        assert_eq!(refusal::<Sales>(&whole, period).await, "");
    }
    for period in ["", "since=2026-03-01&until=2026-04-01"] {
        assert_eq!(refusal::<Sales>(&pruned, period).await + &refusal::<Payments>(&pruned, period).await, "");
    }
    let sum = "INSERT INTO paywall_revenue_by_tool VALUES (1770719400000, 'report', 'USD', 1, 20000)";
    pruned.sales.as_ref().unwrap().write(|tx| tx.script(sum)).await.unwrap();
    assert!(refusal::<Revenue>(&pruned, "since=2026-02-10T10:40:00Z").await.contains("on a quarter hour"));
    assert_eq!(refusal::<Revenue>(&pruned, "since=2026-02-10T10:30:00Z").await, "");
}
