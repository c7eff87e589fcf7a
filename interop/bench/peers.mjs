// Bursar beside other software that does the same job: selling, buying and relaying.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { HOST } from "../peers/loopback.mjs";
import { freePort, here, scratch, serve, servePeer, stop } from "../stack/processes.mjs";
import { Bursar } from "./bursar.mjs";
import { PAYEE, agreeing, load, market } from "./market.mjs";
import { cost, inTurn } from "./meter.mjs";

/** @param {number} scale */
export async function selling(scale) {
  const args = [`${market}/facilitator`, PAYEE, `${market}/tools`];
  const [express, axum] = [
    await servePeer("forwarding-seller.mjs", ...args),
    await serveRust("forwarding-seller", args),
  ];
  const bursar = await Bursar.start("seller");
  const turn = (/** @type {string} */ url, /** @type {number} */ calls) => () =>
    cost(url, () => load(`${url}/mcp/402`, { calls, pay: true }));
  const rows = await inTurn({
    "@x402/express": turn(express, 1500 * scale),
    "x402-axum": turn(axum, 10_000 * scale),
    Bursar: () => bursar.cost({ calls: 10_000 * scale }),
  });
  await Promise.all([stop(express, axum), bursar.close()]);
  const sellerVsExpress = rows["@x402/express"].cpuMicros / rows.Bursar.cpuMicros;
  return { rows, targets: { sellerVsExpress, sellerVsAxum: rows.Bursar.cpuMicros / rows["x402-axum"].cpuMicros } };
}

/** @param {number} scale */
export async function buying(scale) {
  const seller = `${market}/seller`;
  const [viem, reqwest] = [await servePeer("busy-buyer.mjs", seller), await serveRust("busy-buyer", [seller])];
  const bursar = await Bursar.start("buyer");
  const turn = (/** @type {string} */ url, /** @type {number} */ calls) => () =>
    cost(url, () =>
      agreeing(calls, "paid", async () => /** @type {any} */ ((await fetch(`${url}/buy/${calls}`)).json())),
    );
  const rows = await inTurn({
    "@x402/fetch": turn(viem, 1500 * scale),
    "x402-reqwest": turn(reqwest, 8000 * scale),
    Bursar: () => bursar.cost({ calls: 8000 * scale }),
  });
  await Promise.all([stop(viem, reqwest), bursar.close()]);
  return { rows, targets: { buyerVsFetch: rows["@x402/fetch"].cpuMicros / rows.Bursar.cpuMicros } };
}

/** @param {number} scale */
export async function relaying(scale) {
  const [nginx, seller, buyer] = [await serveNginx(), await Bursar.start("seller"), await Bursar.start("buyer")];
  const turn =
    (/** @type {string} */ url, /** @type {string} */ path, token = "") =>
    () =>
      cost(url, () => load(`${url}${path}`, { calls: 40_000 * scale, tool: "free", token: token || undefined }));
  const rows = await inTurn({
    nginx: turn(nginx, "/tools"),
    "Bursar's paywall": turn(seller.url, "/mcp"),
    "Bursar's gateway": turn(buyer.url, "/mcp/tools", buyer.token),
  });
  await Promise.all([stop(nginx), seller.close(), buyer.close()]);
  const dearer = Math.max(rows["Bursar's paywall"].cpuMicros, rows["Bursar's gateway"].cpuMicros);
  return { rows, targets: { freeVsNginx: dearer / rows.nginx.cpuMicros } };
}

/**
 * @param {string} name
 * @param {string[]} args
 */
async function serveRust(name, args) {
  const port = await freePort();
  return serve(name, port, here(`peers/rust/target/release/${name}`), [`${port}`, ...args]);
}

/** One process, with no access log and with connections kept open on both sides. */
async function serveNginx() {
  const [port, file] = [await freePort(), join(scratch, "nginx.conf")];
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
  writeFileSync(
    file,
    `daemon off; master_process off; pid nginx.pid;
    events {}
    http {
      access_log off; keepalive_requests 100000000; ${folders.join(" ")}
      upstream tools { server ${new URL(market).host}; keepalive 128; keepalive_requests 100000000; }
      server {
        listen ${HOST}:${port};
        location / { proxy_pass http://tools; proxy_http_version 1.1; proxy_set_header Connection ""; }
      }
    }`,
  );
  return serve("nginx", port, "nginx", ["-p", scratch, "-c", file, "-e", "stderr"]);
}
