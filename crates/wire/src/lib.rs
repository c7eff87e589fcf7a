//! x402 and MCP messages, strict JSON and EIP-3009 hashing.
