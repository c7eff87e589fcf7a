//! Holds the payment key, and limits that no approval can raise.
