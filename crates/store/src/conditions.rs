//! A `WHERE` clause, built from a filter.

use crate::{Param, Value};

/// Only the filters that were given add a term, so that the planner can use an index.
#[derive(Default)]
pub struct Conditions {
    /// What follows `WHERE TRUE`.
    pub sql: String,
    /// Its parameters.
    pub values: Vec<Value>,
}

impl Conditions {
    /// Adds `term` if there is a value, which each `?` in it stands for.
    pub fn add(&mut self, term: &str, value: Option<impl Param>) -> &mut Self {
        if let Some(value) = value {
            let slot = self.slot(value);
            self.sql += &format!(" AND {}", term.replace('?', &slot));
        }
        self
    }

    /// Adds a parameter, and returns its placeholder, such as `$3`.
    pub fn slot(&mut self, value: impl Param) -> String {
        self.values.push(value.to_value());
        format!("${}", self.values.len())
    }
}
