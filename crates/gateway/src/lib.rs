//! The agents' way out: buys tool calls that the authority approved.
