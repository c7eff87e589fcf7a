//! The levels of finality that a chain can be read at.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How settled a block must be before anything is concluded from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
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

impl Finality {
    /// How long a healthy chain may go without a new block of this finality. A rollup's moves with Ethereum's epochs.
    pub fn longest_standstill(self) -> Duration {
        Duration::from_secs(if self == Self::Latest { 120 } else { 1800 })
    }
}

impl fmt::Display for Finality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
