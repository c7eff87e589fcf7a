//! Actions, receipts, grants, nonces and the messages between buyer roles.
