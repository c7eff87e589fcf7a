//! The evidence of a running deployment, exported and checked by the real binary.
