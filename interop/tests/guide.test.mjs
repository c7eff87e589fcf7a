// The manual beside other people's software: the guide's SDK examples buy a call, and a validator accepts the schemas.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Ajv2020 } from "ajv/dist/2020.js";
import { parse } from "yaml";
import { Deployment } from "../stack/deployment.mjs";
import { eventually, freePort, here, run, scratch } from "../stack/processes.mjs";

const deployment = await Deployment.init("guide");
const ports = new Map();
for (const usual of [3000, 4021, 4025, 4050, 8545, 9000]) ports.set(`${usual}`, await freePort());
const moved = (text) => text.replace(/(?<=127\.0\.0\.1:|port: )\d+/g, (port) => ports.get(port) ?? port);
writeFileSync(deployment.config, moved(readFileSync(deployment.config, "utf8")));
await deployment.start(ports.get("3000"));

const guide = moved(readFileSync(here("../docs/guides/budgets.md"), "utf8"));
const examples = [
  ["js", "mjs", process.execPath],
  ["python", "py", here(".venv/bin/python")],
];
for (const [index, [language, extension, program]] of examples.entries()) {
  test(`the guide's ${language} example buys a call`, async () => {
    const file = join(scratch, `example.${extension}`);
    writeFileSync(file, guide.split(`\`\`\`${language}\n`)[1].split("```")[0]);
    const token = (await deployment.run("token", "--sub", "scout")).trim();
    const result = JSON.parse(await run("env", [`SCOUT=${token}`, program, file]));
    assert.deepEqual([JSON.parse(result.content[0].text).words, result._meta["bursar/payment"].amount], [2, "20000"]);
    const settled = async () => (await deployment.totals("payments")).settled === BigInt(20_000 * (index + 1));
    await eventually("the chain shows the payment", settled);
  });
}

test("the schemas accept the files that init writes and those in deploy/, and no unknown key", () => {
  const deployed = ["authority", "facilitator", "gateway", "paywall", "signer"];
  const files = {
    config: [deployment.config, ...deployed.map((role) => here(`../deploy/config/${role}.yaml`))],
    policy: [join(deployment.folder, "policy.yaml"), here("../deploy/config/policy.yaml")],
  };
  for (const [name, paths] of Object.entries(files)) {
    const schema = JSON.parse(readFileSync(here(`../docs/schema/${name}.json`), "utf8"));
    const fits = new Ajv2020({ validateFormats: false, allowUnionTypes: true }).compile(schema);
    for (const path of paths) {
      const content = parse(readFileSync(path, "utf8"));
      assert.ok(fits(content), `${path}: ${JSON.stringify(fits.errors)}`);
      assert.ok(!fits({ ...content, budget: [] }));
    }
  }
});
