//! Offers, payments and signatures, against what other people's software writes.
#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod eip3009;
mod envelopes;
mod permit2;

use serde_json::Value;

fn changed(mut value: Value, pointer: &str, to: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    value.pointer_mut(parent).unwrap()[key] = to;
    value
}
