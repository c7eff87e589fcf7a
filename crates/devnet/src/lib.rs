//! An embedded EVM chain with an EIP-3009 token, behind JSON-RPC.
