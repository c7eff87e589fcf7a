//! JSON-RPC reads, and finding an authorization on chain.
