// node provider.mjs PORT [CLIENT_METADATA_FILE]
// A real OpenID provider, with its own sign-in pages. Any password works, and `alice@eng` is in the department `eng`.
import { readFileSync } from "node:fs";
import { exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";
import { HOST } from "./loopback.mjs";

const port = Number(process.argv[2]);
const { privateKey } = await generateKeyPair("RS256", { extractable: true });

/** @type {import("oidc-provider").AllClientMetadata} */
const native = {
  application_type: "native",
  grant_types: ["authorization_code", "refresh_token"],
  redirect_uris: [`http://${HOST}/callback`],
  token_endpoint_auth_method: "none",
};

new Provider(`http://${HOST}:${port}`, {
  jwks: { keys: [await exportJWK(privateKey)] },
  routes: { jwks: "/protocol/openid-connect/certs" },
  scopes: ["openid", "offline_access", "tools"],
  clients: [
    { client_id: "desktop", ...native },
    { client_id: "fixed-audience", ...native },
    { client_id: "short-lived", ...native },
    { client_id: "robot@eng", client_secret: "throwaway", grant_types: ["client_credentials"], response_types: [] },
  ],
  extraTokenClaims: (_, token) => ({ dept: ("accountId" in token ? token.accountId : token.clientId)?.split("@")[1] }),
  // All that it fetches is a client's metadata document, which the file stands in for.
  fetch: async () => Response.json(JSON.parse(readFileSync(process.argv[3], "utf8"))),
  features: {
    clientIdMetadataDocument: { enabled: true, ack: "draft-03" },
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      // Okta and Entra take the audience from the client's registration, and not from the `resource` that it asks for.
      getResourceServerInfo: (_, resource, client) => ({
        audience: client.clientId === "fixed-audience" ? "api://bursar" : resource,
        scope: "tools",
        accessTokenTTL: client.clientId === "short-lived" ? 5 : 3600,
        accessTokenFormat: "jwt",
      }),
    },
  },
}).listen(port, HOST);
