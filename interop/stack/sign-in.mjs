// A person at the OpenID provider's pages, and the application that sends them there.
import assert from "node:assert/strict";
import { HOST, loopback } from "../peers/loopback.mjs";

/**
 * Signs in and consents as a browser would, and gives the address that the provider then redirects to, unvisited.
 * @param {URL} start
 * @param {string} login
 */
export async function signIn(start, login) {
  const cookies = new Map();
  let [url, body] = [start, /** @type {URLSearchParams | undefined} */ (undefined)];
  while (url.origin === start.origin) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const page = await fetch(loopback(url.href), { method: body ? "POST" : "GET", body, headers, redirect: "manual" });
    for (const cookie of page.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    const [location, html] = [page.headers.get("location"), await page.text()];
    if (location) {
      [url, body] = [new URL(location, url), undefined];
    } else {
      const prompt = /name="prompt" value="(\w+)"/.exec(html)?.[1];
      assert.ok(prompt, `expected a form at ${url}: ${html}`);
      body = new URLSearchParams({ prompt, login, password: "any" });
    }
  }
  return url;
}

/** What the official MCP clients ask of an application that uses OAuth. With no `client` it registers itself. */
export class Application {
  redirectUrl = `http://${HOST}/callback`;
  /** @type {Record<string, any>} */
  #saved = {};

  /**
   * @param {string} login
   * @param {{client?: {client_id: string, issuer: string}, scope?: string}} settings
   */
  constructor(login, { client, scope } = {}) {
    this.login = login;
    this.#saved.client = client;
    this.clientMetadata = {
      application_type: "native",
      redirect_uris: [this.redirectUrl],
      token_endpoint_auth_method: "none",
      scope,
    };
  }

  /** @param {URL} url */
  async redirectToAuthorization(url) {
    this.callback = (await signIn(url, this.login)).searchParams;
  }

  clientInformation = () => this.#saved.client;
  saveClientInformation = (/** @type {object} */ client) => void (this.#saved.client = client);
  codeVerifier = () => this.#saved.verifier;
  saveCodeVerifier = (/** @type {string} */ verifier) => void (this.#saved.verifier = verifier);
  discoveryState = () => this.#saved.discovery;
  saveDiscoveryState = (/** @type {object} */ discovery) => void (this.#saved.discovery = discovery);
  tokens = () => this.#saved.tokens;
  saveTokens = (/** @type {object} */ tokens) => void (this.#saved.tokens = tokens);
}
