//! Lets AI agents pay for MCP tools over x402, and lets anyone charge for an MCP server.
