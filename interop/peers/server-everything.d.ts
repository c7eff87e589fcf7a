// The reference server is published without types.
declare module "@modelcontextprotocol/server-everything/*";
