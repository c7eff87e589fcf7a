//! What each metering call in a [rewritten tree](crate::metering) charges when it runs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelNull, CelOptional, CelString};
use cel::common::value::{CowVal, Val};
use cel::{ExecutionError, IdedExpr, Value};

use crate::cost::{Meter, text_weight, weight};
use crate::environment::context;
use crate::pattern::{Matcher, Pattern};

/// One place in an expression where work depends on the size of a value.
pub(crate) enum Charge {
    /// An operand that is copied or read through, at this many times its weight.
    Whole(usize),
    /// The operand of `size`, which counts a string's characters.
    Size,
    /// The right side of `in`, where a list is searched.
    Searched,
    /// What a field or an element is taken from. Taking it from an optional value makes a copy.
    Selected,
    /// An index or a key.
    Key,
    /// What a macro runs over, with the steps of one iteration. All its iterations are charged before the first.
    Range(usize),
    /// A function whose work can be the product of its operands' sizes. `call` calls it on the [`operand_name`]s.
    Product { function: Product, call: IdedExpr },
    /// `matches`, with its pattern if that is a literal.
    Matches(Option<Arc<Pattern>>),
}

#[derive(Clone, Copy)]
pub(crate) enum Product {
    IndexOf,
    Join,
    Replace,
    Split,
}

/// Applies the charges of one evaluation.
pub(crate) struct Charger {
    pub meter: Meter,
    matchers: Mutex<BTreeMap<String, Matcher>>,
}

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub(crate) fn operand_name(position: usize) -> String {
    format!("@{position}")
}

impl Charger {
    pub fn new(limit: usize) -> Self {
        Self { meter: Meter::new(limit), matchers: Mutex::default() }
    }

    /// Charges for the work, and gives the operand back or calls the function.
    pub fn apply<'b, 'v>(&self, charge: &Charge, mut operands: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
        let value = &*operands[0];
        self.meter.charge(match charge {
            Charge::Whole(times) => weight(value) * times,
            Charge::Size => text(value).map_or(0, |text| text_weight(text.len())),
            Charge::Searched => value.downcast_ref::<CelList>().map_or(0, |_| weight(value) / 2),
            Charge::Selected => value.downcast_ref::<CelOptional>().map_or(0, |_| weight(value)),
            // It is an error either way, but the library's error for a fraction holds a copy of the whole list.
            Charge::Key if is_fraction(value) => return Ok(CowVal::owned(CelNull)),
            Charge::Key => weight(value),
            Charge::Range(steps) => return Ok(self.range(operands.remove(0), *steps)),
            Charge::Product { function, call } => return self.call(*function, call, operands),
            Charge::Matches(literal) => return self.matches(literal.as_ref(), &operands),
        });
        Ok(operands.remove(0))
    }

    /// A map's keys are put in order. Its own order differs from run to run, and so would the cost of a macro that
    /// stops early.
    fn range<'b, 'v>(&self, range: CowVal<'b, 'v>, steps: usize) -> CowVal<'b, 'v> {
        if let Some(list) = range.downcast_ref::<CelList>() {
            self.meter.charge(list.len() * steps + weight(list));
        }
        let Some(map) = range.downcast_ref::<CelMap>() else { return range };
        let sorting = 2 + map.len().max(1).ilog2() as usize / 2;
        self.meter.charge(map.keys().map(|key| steps + sorting * weight(key.inner())).sum());
        let mut keys: Vec<_> = map.keys().collect();
        keys.sort_unstable();
        let keys: Vec<Box<dyn Val + 'v>> = keys.into_iter().map(|key| key.inner().clone_as_boxed()).collect();
        CowVal::owned(CelList::from(keys))
    }

    fn call<'b, 'v>(&self, function: Product, call: &IdedExpr, operands: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
        self.meter.charge(operands.iter().map(|operand| 4 + 2 * weight(&**operand)).sum());
        self.meter.charge(function.steps(&operands, self.meter.left()));
        let mut scope = context();
        for (position, operand) in operands.into_iter().enumerate() {
            scope.add_variable_as_val(operand_name(position), operand.into_owned());
        }
        Ok(CowVal::Owned(Value::resolve_val(call, &scope)?.into_owned()))
    }

    fn matches<'b, 'v>(&self, literal: Option<&Arc<Pattern>>, operands: &[CowVal]) -> Outcome<'b, 'v> {
        let (Some(subject), Some(source)) = (text(&*operands[0]), text(&*operands[1])) else {
            let types = operands.iter().map(|operand| operand.get_type().name().to_owned());
            return Err(ExecutionError::no_such_member_overload("matches", types.collect()));
        };
        let invalid = || ExecutionError::function_error("matches", "the pattern is not valid");
        self.meter.charge(2 * text_weight(source.len()));
        let mut matchers = self.matchers.lock().unwrap_or_else(PoisonError::into_inner);
        let matcher = match matchers.entry(source.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let pattern = literal.cloned().or_else(|| Pattern::of_value(source, &self.meter).map(Arc::new));
                new.insert(Matcher::new(pattern.ok_or_else(invalid)?, &self.meter))
            }
        };
        Ok(CowVal::owned(CelBool::from(matcher.is_match(subject, &self.meter).ok_or_else(invalid)?)))
    }
}

impl Product {
    pub fn named(function: &str) -> Option<Self> {
        Some(match function {
            "indexOf" | "lastIndexOf" => Self::IndexOf,
            "join" => Self::Join,
            "replace" => Self::Replace,
            "split" => Self::Split,
            _ => return None,
        })
    }

    /// The work beyond reading the operands. Counting stops once it is past `left`.
    fn steps(self, operands: &[CowVal], left: usize) -> usize {
        let text_at = |position: usize| operands.get(position).and_then(|it| text(&**it)).unwrap_or_default();
        let (subject, sought) = (text_at(0), text_at(1));
        let occurrences = |limit_at: usize| {
            let limit =
                operands.get(limit_at).and_then(|it| usize::try_from(*it.downcast_ref::<CelInt>()?.inner()).ok());
            subject.matches(sought).take(limit.unwrap_or(usize::MAX).min(left + 1)).count()
        };
        match self {
            // The library widens both to four bytes a character, and compares them at every position.
            Self::IndexOf => (subject.len() + sought.len()) / 8 + subject.len().saturating_mul(sought.len()) / 256,
            Self::Join => operands[0].downcast_ref::<CelList>().map_or(0, |it| it.len() * text_weight(sought.len())),
            Self::Replace => occurrences(3).saturating_mul(text_weight(text_at(2).len())),
            Self::Split => 3 * occurrences(2),
        }
    }
}

fn text<'b>(value: &'b (dyn Val + '_)) -> Option<&'b str> {
    value.downcast_ref::<CelString>().map(|text| text.inner())
}

/// Whether it is a `double` that no `int` equals.
fn is_fraction(value: &dyn Val) -> bool {
    let is_whole = |number: f64| number.fract() == 0.0 && number.abs() < i64::MAX as f64;
    value.downcast_ref::<CelDouble>().is_some_and(|number| !is_whole(*number.inner()))
}
