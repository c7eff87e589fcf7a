//! A buyer's statement as CSV. It is nested, so it takes several records: its sums, its lines, its transfers and
//! its reclassifications.

use bursar_authority::report::{Direction, ReclassificationRow, Statement, TransferRow};
use serde_json::{Value, json};

use crate::Sheet;

pub(crate) const HEADINGS: &str = "month,network,wallet,symbol,item,key,count,amount,held,time,transaction,explanation,\
    decided,broughtForward,carriedForward,mismatched,since,until,refunded,net,credited,refundsBroughtForward,\
    refundsCarriedForward,kind,isComplete,addsUp";

pub(crate) fn write(statement: &Statement, sheet: &mut Sheet) {
    let Statement { month, network, payer, symbol, since, until, bridge, .. } = statement;
    let mut push = |item: &str, amount: &str, more: &[Value]| {
        let mut record = json!({
            "month": month, "network": network, "wallet": payer, "symbol": symbol, "since": since, "until": until,
            "item": item, "amount": amount, "isComplete": statement.is_complete, "addsUp": statement.adds_up,
        });
        more.iter().filter_map(Value::as_object).flatten().for_each(|(name, value)| record[name] = value.clone());
        sheet.push(HEADINGS, &record);
    };
    push("opening", &statement.opening, &[]);
    push("moneyIn", &statement.money_in, &[]);
    push("unmatchedIn", &statement.unmatched_in, &[]);
    push(
        "settled",
        &statement.settled,
        &[json!(bridge), json!({ "refunded": statement.refunded, "net": statement.net })],
    );
    push("refunded", &statement.refunded, &[]);
    push("reclassified", &statement.reclassified, &[]);
    push("movedIn", &statement.moved_in, &[]);
    push("movedOut", &statement.moved_out, &[]);
    push("otherOut", &statement.other_out, &[]);
    push("unaccounted", &statement.unaccounted, &[]);
    push("closing", &statement.closing, &[]);
    push("held", &statement.held, &[]);
    for (item, shown) in
        statement.on_chain.iter().flat_map(|it| [("openingOnChain", &it.opening), ("closingOnChain", &it.closing)])
    {
        shown.iter().for_each(|shown| push(item, &shown.balance, &[]));
    }
    for line in &statement.lines {
        let item = if line.unallocated { "unallocated" } else { "line" };
        push(
            item,
            &line.settled,
            &[
                json!({ "key": line.key, "count": line.count, "held": line.held, "refunded": line.refunded, "net": line.net }),
                json!(line.bridge),
            ],
        );
    }
    for transfer in &statement.transfers {
        let item = if transfer.direction == Direction::In { "transferIn" } else { "transferOut" };
        push(item, &transfer.amount, &[details(transfer)]);
    }
    for ReclassificationRow { time, transfer, .. } in &statement.reclassifications {
        push("reclassification", &transfer.amount, &[details(transfer), json!({ "time": time })]);
    }
}

fn details(transfer: &TransferRow) -> Value {
    json!({
        "key": transfer.counterparty, "time": transfer.time, "transaction": transfer.transaction,
        "explanation": transfer.explanation, "kind": transfer.kind,
    })
}
