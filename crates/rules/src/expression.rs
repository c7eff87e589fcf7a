//! A compiled expression, and the three kinds of answer it can give.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use cel::Value;
use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

use crate::analysis::Analysis;
use crate::environment::ENVIRONMENT;
use crate::evaluation::evaluate;
use crate::metering::Metered;
use crate::{CompileError, EvalError, Facts};

/// A CEL expression whose syntax, functions and variables have been checked. Cheap to clone.
#[derive(Clone)]
pub struct Expression(Arc<Compiled>);

/// Where an expression is used, which decides the variables it can see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// An access rule: `jwt`, `agent` and `mcp`.
    Access,
    /// A spending rule or a budget: those, `payment` and `task`.
    Spending,
    /// A price: `arguments`, `mcp`, `jwt` and `agent`.
    Price,
    /// A metered charge: those, `result` and `elapsedMs`.
    Charge,
}

impl Expression {
    /// Evaluates a condition.
    pub fn holds(&self, facts: &Facts) -> Result<bool, EvalError> {
        match self.evaluate(facts)? {
            Value::Bool(answer) => Ok(answer),
            _ => Err(EvalError::WrongResult("true or false")),
        }
    }

    /// Evaluates a price. A `double` is refused even when it is whole: no float touches money.
    pub fn units(&self, facts: &Facts) -> Result<u128, EvalError> {
        let units = match self.evaluate(facts)? {
            Value::Int(units) => u128::try_from(units).ok(),
            Value::UInt(units) => Some(units.into()),
            _ => None,
        };
        units.ok_or(EvalError::WrongResult("a whole number of units, zero or more"))
    }

    /// Evaluates budget keys: a string or a whole number, or a list of them. Sorted, with no repeats.
    pub fn keys(&self, facts: &Facts) -> Result<Vec<String>, EvalError> {
        let mut keys = match self.evaluate(facts)? {
            Value::List(elements) => elements.iter().map(key).collect::<Result<_, _>>()?,
            single => vec![key(&single)?],
        };
        keys.sort();
        keys.dedup();
        Ok(keys)
    }

    /// Refuses an expression that reads a variable which is never bound for `purpose`, or that has a character which
    /// cannot be seen. A name with one in it never matches, so a deny rule or a budget would silently not apply.
    pub fn check_for(&self, purpose: Purpose) -> Result<(), CompileError> {
        let ignorable = CodePointSetData::new::<DefaultIgnorableCodePoint>();
        let is_hidden = |it: &char| ignorable.contains(*it) || (it.is_whitespace() && !it.is_ascii());
        if let Some(hidden) = self.source().chars().find(is_hidden) {
            return Err(CompileError::HiddenCharacter(hidden.into()));
        }
        let visible: &[&str] = match purpose {
            Purpose::Access => &["jwt", "agent", "mcp"],
            Purpose::Spending => &["jwt", "agent", "mcp", "payment", "task"],
            Purpose::Price => &["arguments", "mcp", "jwt", "agent"],
            Purpose::Charge => &["arguments", "mcp", "jwt", "agent", "result", "elapsedMs"],
        };
        match self.0.analysis.variables().find(|name| !visible.contains(name)) {
            Some(name) => Err(CompileError::UnknownName { name: name.into(), known: visible.join(", ") }),
            None => Ok(()),
        }
    }

    /// Whether the answer can depend on the call's arguments. In doubt, true.
    pub fn reads_arguments(&self) -> bool {
        self.0.analysis.may_read(&["arguments"]) || self.0.analysis.may_read(&["mcp", "tool", "arguments"])
    }

    /// Whether the answer can depend on `task`. In doubt, true.
    pub fn reads_task(&self) -> bool {
        self.0.analysis.may_read(&["task"])
    }

    /// Whether the answer can depend on a dotted name such as `mcp.tool`. In doubt, true.
    pub fn reads(&self, name: &str) -> bool {
        self.0.analysis.may_read(&name.split('.').collect::<Vec<_>>())
    }

    /// Whether everything that it reads lies within these dotted names. In doubt, false.
    pub fn reads_only(&self, names: &[&str]) -> bool {
        self.0.analysis.reads_only(&names.iter().map(|name| name.split('.').collect()).collect::<Vec<_>>())
    }

    /// The expression with spacing, comments, quoting and redundant brackets taken out.
    pub fn canonical(&self) -> &str {
        &self.0.analysis.canonical
    }

    /// The expression as it was written.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    fn evaluate(&self, facts: &Facts) -> Result<Value, EvalError> {
        let withheld: Vec<_> = facts.withheld_claims().filter(|name| self.0.analysis.may_read_claim(name)).collect();
        evaluate(&self.0.metered, facts, &withheld, self.source())
    }
}

impl FromStr for Expression {
    type Err = CompileError;

    fn from_str(source: &str) -> Result<Self, CompileError> {
        if source.len() > MAX_BYTES {
            return Err(CompileError::TooLong(MAX_BYTES));
        }
        let compile = || {
            let tree = ENVIRONMENT.parser().parse(source).map_err(|errors| {
                let first = errors.errors.first();
                CompileError::Syntax(
                    first.map(|e| format!("{} (at {}:{})", e.msg, e.pos.0, e.pos.1)).unwrap_or_default(),
                )
            })?;
            let analysis = Analysis::of(&tree)?;
            Ok(Self(Arc::new(Compiled { source: source.into(), metered: Metered::of(tree), analysis })))
        };
        // The generated parser recurses deeply before its own limit stops it, so it gets a stack of its own.
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, compile);
            let parser =
                parser.map_err(|error| CompileError::Syntax(format!("the parser could not start: {error}")))?;
            parser.join().map_err(|_| CompileError::Syntax("the parser panicked".into()))?
        })
    }
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Expression {
    fn schema_name() -> Cow<'static, str> {
        "Expression".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "description": "A CEL expression." })
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source().fmt(f)
    }
}

const MAX_BYTES: usize = 16 * 1024;
const PARSER_STACK_BYTES: usize = 128 * 1024 * 1024;

struct Compiled {
    source: String,
    metered: Metered,
    analysis: Analysis,
}

fn key(value: &Value) -> Result<String, EvalError> {
    match value {
        Value::String(text) => Ok(text.to_string()),
        Value::Int(number) => Ok(number.to_string()),
        Value::UInt(number) => Ok(number.to_string()),
        _ => Err(EvalError::WrongResult("a string or a list of strings")),
    }
}
