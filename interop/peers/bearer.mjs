// node bearer.mjs PORT URL TOKEN
// Passes every request on to URL with a token added, for clients that cannot send one.
import { createServer, request } from "node:http";
import { pipeline } from "node:stream";
import { HOST, loopback } from "./loopback.mjs";

const [port, url, token] = process.argv.slice(2);

createServer((incoming, outgoing) => {
  const headers = [...incoming.rawHeaders, "Authorization", `Bearer ${token}`];
  const onward = request(loopback(url), { method: incoming.method, headers, agent: false }, (answer) => {
    outgoing.writeHead(answer.statusCode ?? 502, answer.rawHeaders).flushHeaders();
    pipeline(answer, outgoing, () => {});
  });
  onward.on("error", () => outgoing.destroy());
  outgoing.on("close", () => onward.destroy());
  incoming.pipe(onward);
}).listen(Number(port), HOST);
