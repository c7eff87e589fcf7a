//! Charges for the tools of an unmodified MCP server.
