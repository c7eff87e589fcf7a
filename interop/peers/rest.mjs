// node rest.mjs PORT
// A REST API on Express that knows nothing about payments. rest.py has the same routes.
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import { HOST } from "./loopback.mjs";

let runs = 0;
const api = express
  .Router()
  .use((_, __, next) => (runs++, next()))
  .get("/weather", ({ query, headers }, response) =>
    response.json({ city: query.city, payer: headers["bursar-payer"] }),
  )
  .post("/orders", express.json(), ({ body }, response) => response.status(201).location("/v1/orders/7").json(body))
  .post("/uploads", express.raw({ type: "*/*", limit: "1mb" }), async ({ body, headers }, response) => {
    const form = await new Response(body, { headers: { "content-type": `${headers["content-type"]}` } }).formData();
    const file = /** @type {File} */ (form.get("file"));
    response.json({
      sha256: createHash("sha256")
        .update(Buffer.from(await file.arrayBuffer()))
        .digest("hex"),
    });
  })
  .get("/archive", ({ query }, response) => response.sendFile(`${query.name}`, { root: process.cwd() }))
  .post("/summaries", express.json(), ({ body }, response) => response.json({ usage: { tokens: body.tokens } }))
  // It redirects a folder's path to the same with a final slash, and then serves its index.
  .use("/cities", express.static("cities"))
  .post("/failures", express.json(), ({ body }, response) => response.status(body.status).send("it went wrong"))
  .get("/slow", async ({ query }, response) => response.json(await sleep(Number(query.seconds) * 1000, "done")));

express()
  .get("/runs", (_, response) => response.json(runs))
  .use("/v1", api)
  .listen(Number(process.argv[2]), HOST);
