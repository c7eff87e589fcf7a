//! What converting a tree and converting a text share: the count of steps, and the plain values.

use cel::common::types::{CelDouble, CelInt, CelNull, CelString, CelUInt};
use cel::common::value::Val;
use serde_json::Number;

use crate::cost::text_weight;

/// The steps that a conversion has taken. Each method gives `None` once they pass the limit.
pub(crate) struct Steps {
    pub taken: usize,
    pub limit: usize,
}

impl Steps {
    pub fn text(&mut self, text: &str) -> Option<CelString<'static>> {
        self.count(text_weight(text.len())).map(|()| text.to_owned().into())
    }

    pub fn count(&mut self, steps: usize) -> Option<()> {
        self.taken += steps;
        (self.taken <= self.limit).then_some(())
    }
}

/// Whole numbers are `int`, as CEL's literals are, so that `n * 100` works. That includes `3.0`: it has the same
/// canonical form as `3`, and calls that share a digest must get the same answer.
pub(crate) fn number(number: &Number) -> Box<dyn Val> {
    const EXACT_IN_A_DOUBLE: f64 = 9_007_199_254_740_992.0;
    match (number.as_i64(), number.as_u64(), number.as_f64()) {
        (Some(whole), ..) => Box::new(CelInt::from(whole)),
        (_, Some(large), _) => Box::new(CelUInt::from(large)),
        (.., Some(real)) if real.fract() == 0.0 && real.abs() <= EXACT_IN_A_DOUBLE => {
            Box::new(CelInt::from(real as i64))
        }
        (.., Some(real)) => Box::new(CelDouble::from(real)),
        (.., None) => Box::new(CelNull),
    }
}
