//! Spending policy: facts in, decision out.
