//! What an expression can see of a call. Each fact is converted at most once, and only if it is read.

use std::collections::HashMap;
use std::sync::OnceLock;

use cel::Value;
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use serde_json::{Map, Number, Value as Json};

/// The variables of one call. Reading one that was not given is an error, except `task`, which is then `null`.
#[derive(Default)]
pub struct Facts<'a> {
    claims: Option<&'a Map<String, Json>>,
    item: Option<Item<'a>>,
    arguments: Option<&'a Json>,
    payment: Option<PaymentFacts<'a>>,
    task: Option<&'a str>,
    result: Option<&'a Json>,
    elapsed_ms: Option<i64>,
    converted: Converted,
}

/// The payment that a spending rule judges.
#[derive(Debug, Clone, Copy)]
pub struct PaymentFacts<'a> {
    /// `payment.amount`, in the token's units. Past 2^64 it is missing, so a rule that reads it cannot be evaluated.
    pub amount_units: u128,
    /// `payment.payTo`. Expressions see it in lower case.
    pub pay_to: &'a str,
    /// `payment.network`, such as `eip155:8453`.
    pub network: &'a str,
    /// `payment.asset`.
    pub asset: &'a str,
}

/// The value of `agent`. An issuer's URL has no fragment, so two agents never share a name.
pub fn agent_name(issuer: &str, subject: &str) -> String {
    format!("{issuer}#{subject}")
}

impl<'a> Facts<'a> {
    /// Binds `jwt` to a validated token's claims, and `agent` to its `iss` and `sub`.
    pub fn jwt(self, claims: &'a Map<String, Json>) -> Self {
        Self { claims: Some(claims), ..self.without_cache() }
    }

    /// Binds `mcp.tool.name` and `mcp.tool.target`.
    pub fn tool(self, name: &'a str, target: &'a str) -> Self {
        Self { item: Some(Item { kind: "tool", name, target }), ..self.without_cache() }
    }

    /// Binds `mcp.prompt.name` and `mcp.prompt.target`, in place of a tool.
    pub fn prompt(self, name: &'a str, target: &'a str) -> Self {
        Self { item: Some(Item { kind: "prompt", name, target }), ..self.without_cache() }
    }

    /// Binds `mcp.resource.name` and `mcp.resource.target`, in place of a tool.
    pub fn resource(self, name: &'a str, target: &'a str) -> Self {
        Self { item: Some(Item { kind: "resource", name, target }), ..self.without_cache() }
    }

    /// Binds `arguments` and `mcp.tool.arguments`. A call that has none is given an empty map.
    pub fn arguments(self, arguments: Option<&'a Json>) -> Self {
        Self { arguments: Some(arguments.unwrap_or(&Json::Null)), ..self.without_cache() }
    }

    /// Binds `payment`.
    pub fn payment(self, payment: PaymentFacts<'a>) -> Self {
        Self { payment: Some(payment), ..self.without_cache() }
    }

    /// Binds `task`.
    pub fn task(self, task: Option<&'a str>) -> Self {
        Self { task, ..self.without_cache() }
    }

    /// Binds `result` to a call's JSON-RPC result, and `elapsedMs` to the time that the call took.
    pub fn outcome(self, result: &'a Json, elapsed_ms: i64) -> Self {
        Self { result: Some(result), elapsed_ms: Some(elapsed_ms), ..self.without_cache() }
    }

    pub(crate) fn bindings(&self, with_arguments: bool) -> impl VariableResolver {
        Bindings { facts: self, with_arguments }
    }

    fn without_cache(self) -> Self {
        Self { converted: Converted::default(), ..self }
    }

    fn agent_value(&self) -> Option<Value> {
        let claim = |name| self.claims?.get(name)?.as_str();
        Some(agent_name(claim("iss")?, claim("sub")?).into())
    }

    fn arguments_value(&self) -> Option<Value> {
        self.arguments.map(|arguments| if arguments.is_null() { object(&Map::new()) } else { convert(arguments) })
    }

    fn mcp_value(&self, arguments: Option<Value>) -> Option<Value> {
        let Item { kind, name, target } = self.item?;
        let mut fields = HashMap::from([("name", Value::from(name)), ("target", target.into())]);
        fields.extend(arguments.map(|arguments| ("arguments", arguments)));
        Some(HashMap::from([(kind, Value::from(fields))]).into())
    }

    fn payment_value(&self) -> Option<Value> {
        let PaymentFacts { amount_units, pay_to, network, asset } = self.payment?;
        let pay_to = Value::from(pay_to.to_ascii_lowercase());
        let mut fields = HashMap::from([("payTo", pay_to), ("network", network.into()), ("asset", asset.into())]);
        fields.extend(Number::from_u128(amount_units).map(|amount| ("amount", number(&amount))));
        Some(fields.into())
    }
}

#[derive(Clone, Copy)]
struct Item<'a> {
    kind: &'static str,
    name: &'a str,
    target: &'a str,
}

type Slot = OnceLock<Option<Box<dyn Val>>>;

#[derive(Default)]
struct Converted {
    jwt: Slot,
    agent: Slot,
    mcp: Slot,
    mcp_with_arguments: Slot,
    arguments: Slot,
    payment: Slot,
    task: Slot,
    result: Slot,
    elapsed_ms: Slot,
}

struct Bindings<'a> {
    facts: &'a Facts<'a>,
    with_arguments: bool,
}

impl VariableResolver for Bindings<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let (facts, slots) = (self.facts, &self.facts.converted);
        match variable {
            "jwt" => fill(&slots.jwt, || facts.claims.map(object)),
            "agent" => fill(&slots.agent, || facts.agent_value()),
            "mcp" if self.with_arguments => {
                fill(&slots.mcp_with_arguments, || facts.mcp_value(facts.arguments_value()))
            }
            "mcp" => fill(&slots.mcp, || facts.mcp_value(None)),
            "arguments" => fill(&slots.arguments, || facts.arguments_value()),
            "payment" => fill(&slots.payment, || facts.payment_value()),
            "result" => fill(&slots.result, || facts.result.map(convert)),
            "elapsedMs" => fill(&slots.elapsed_ms, || facts.elapsed_ms.map(Value::Int)),
            "task" => fill(&slots.task, || Some(facts.task.into())),
            _ => None,
        }
    }
}

fn fill<'b>(slot: &'b Slot, value: impl FnOnce() -> Option<Value>) -> Option<CowVal<'b, 'b>> {
    let value = slot.get_or_init(|| value()?.try_into().ok()).as_deref()?;
    Some(CowVal::Borrowed(value))
}

fn convert(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(value) => number(value),
        Json::String(text) => text.as_str().into(),
        Json::Array(elements) => elements.iter().map(convert).collect::<Vec<_>>().into(),
        Json::Object(fields) => object(fields),
    }
}

fn object(fields: &Map<String, Json>) -> Value {
    fields.iter().map(|(name, value)| (name.as_str(), convert(value))).collect::<HashMap<_, _>>().into()
}

/// Whole numbers are `int`, as CEL's literals are, so that `n * 100` works. That includes `3.0`: it has the same
/// canonical form as `3`, and calls that share a digest must get the same answer.
fn number(number: &Number) -> Value {
    const EXACT_IN_A_DOUBLE: f64 = 9_007_199_254_740_992.0;
    match (number.as_i64(), number.as_u64(), number.as_f64()) {
        (Some(whole), ..) => Value::Int(whole),
        (_, Some(large), _) => Value::UInt(large),
        (.., Some(real)) if real.fract() == 0.0 && real.abs() <= EXACT_IN_A_DOUBLE => Value::Int(real as i64),
        (.., real) => real.into(),
    }
}
