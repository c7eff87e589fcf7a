//! The levels of finality that a chain can be read at.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How settled a block must be before anything is concluded from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Finality {
    /// The newest block, which a reorganisation may still undo.
    Latest,
    /// A block that an honest majority will not undo.
    Safe,
    /// A block that the chain's consensus has finalized.
    #[default]
    Finalized,
}

impl fmt::Display for Finality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
