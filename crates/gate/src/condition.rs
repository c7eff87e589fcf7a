//! The `when` of a rule or a budget.

use bursar_rules::{EvalError, Expression, Facts};

/// A `when`. One that was left out always holds.
#[derive(Clone, Debug)]
pub(crate) struct Condition(pub Option<Expression>);

impl Condition {
    pub fn holds(&self, facts: &Facts) -> Result<bool, EvalError> {
        self.0.as_ref().map_or(Ok(true), |when| when.holds(facts))
    }

    /// The form in which it is hashed and compared.
    pub fn canonical(&self) -> &str {
        self.0.as_ref().map_or("true", Expression::canonical)
    }
}
