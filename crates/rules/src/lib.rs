//! CEL expressions over the facts of a call.
