// node provider.mjs PORT
// A real OpenID provider, with its own sign-in pages. Any password works, and `alice@eng` is in the department `eng`.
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
    { client_id: "robot@eng", client_secret: "throwaway", grant_types: ["client_credentials"], response_types: [] },
  ],
  extraTokenClaims: (_, token) => ({ dept: ("accountId" in token ? token.accountId : token.clientId)?.split("@")[1] }),
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    resourceIndicators: {
      // Okta and Entra take the audience from the client's registration, and not from the `resource` that it asks for.
      getResourceServerInfo: (_, resource, client) => ({
        audience: client.clientId === "fixed-audience" ? "api://bursar" : resource,
        scope: "tools",
        accessTokenFormat: "jwt",
      }),
    },
  },
}).listen(port, HOST);
