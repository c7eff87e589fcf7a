// node protected.mjs PORT ISSUER
// An MCP server behind the official SDK's bearer-token middleware. Its one tool says whose token it was called with.
import { InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import express from "express";
import { createRemoteJWKSet, decodeJwt, jwtVerify } from "jose";
import { HOST, loopback } from "./loopback.mjs";
import { mcpHandler } from "./mcp-handler.mjs";

const [port, issuer] = process.argv.slice(2);
const [origin, metadataPath] = [`http://${HOST}:${port}`, "/.well-known/oauth-protected-resource/mcp"];
const resource = `${origin}/mcp`;
const keys = createRemoteJWKSet(new URL(`${loopback(issuer)}/protocol/openid-connect/certs`));

const guard = requireBearerAuth({
  requiredScopes: ["tools"],
  resourceMetadataUrl: `${origin}${metadataPath}`,
  verifier: {
    async verifyAccessToken(token) {
      const { payload } = await jwtVerify(token, keys, { issuer, audience: resource }).catch((error) => {
        throw new InvalidTokenError(error.code);
      });
      return { token, clientId: `${payload.client_id}`, scopes: `${payload.scope}`.split(" "), expiresAt: payload.exp };
    },
  },
});

const tools = createMcpHandler(() => {
  const server = new McpServer({ name: "protected", version: "0" });
  server.registerTool("whoami", {}, ({ http }) => {
    const { sub, client_id, exp } = decodeJwt(`${http?.req?.headers.get("authorization")?.split(" ")[1]}`);
    return { content: [], structuredContent: { sub, client_id, exp } };
  });
  return server;
});

express()
  .get(metadataPath, (_, response) => response.json({ resource, authorization_servers: [issuer] }))
  .all("/mcp", guard, express.raw({ type: "*/*" }), mcpHandler(tools.fetch))
  .listen(Number(port), HOST);
