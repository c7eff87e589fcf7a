// Runs the benchmark's parts and prints their figures. See docs/performance.md.
import { rmSync, writeFileSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { scratch } from "../stack/processes.mjs";
import { chart } from "./chart.mjs";
import { flags, wanted } from "./flags.mjs";
import { buying, relaying, selling } from "./peers.mjs";
import { reserving } from "./reserving.mjs";
import { settling } from "./settling.mjs";
import { growth, latency, overload, sizes } from "./whole.mjs";

const PARTS = { selling, buying, relaying, reserving, latency, sizes, overload, settling, growth };

/** @type {Record<string, {least?: number, most?: number}>} */
const TARGETS = {
  sellerVsExpress: { least: 12 },
  sellerVsAxum: { most: 1.5 },
  buyerVsFetch: { least: 5 },
  freeVsNginx: { most: 2.5 },
  hotBudgetSqlite: { least: 8 },
  hotBudgetPostgres: { least: 10 },
  addedLatency: { most: 15 },
  rssMb: { most: 80 },
  growth: { most: 1.2 },
};

const unknown = wanted.find((name) => !(name in PARTS));
if (unknown) throw new Error(`there is no part ${unknown}; the parts are ${Object.keys(PARTS).join(", ")}`);

const machine = `${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GB, Node ${process.version}`;
console.log(machine);

/** @type {Record<string, Record<string, Record<string, number>>>} */
const parts = {};
/** @type {Record<string, number>} */
const figures = {};
for (const [name, part] of Object.entries(PARTS).filter(([name]) => wanted.length === 0 || wanted.includes(name))) {
  const { rows, targets } = await part(flags.quick ? 1 : 3);
  parts[name] = Object.fromEntries(Object.entries(rows).map(([label, row]) => [label, rounded(row)]));
  Object.assign(figures, rounded(targets));
  console.log(`\n${name} (${Math.round(performance.now() / 1000)} s in)`);
  console.table(parts[name]);
}

console.log("\ntargets");
const verdicts = Object.entries(figures).map(([key, figure]) => {
  const { least = 0, most = Infinity } = TARGETS[key];
  const target = least ? `at least ${least}` : `at most ${most}`;
  return [key, { figure, target, holds: least <= figure && figure <= most }];
});
console.table(Object.fromEntries(verdicts));
if (flags.chart) writeFileSync(flags.chart, chart(parts));
if (flags.json) console.log(JSON.stringify({ ...figures, quick: flags.quick ?? false, machine, parts }));
rmSync(scratch, { recursive: true });

/** @param {Record<string, number>} row */
function rounded(row) {
  const round = (/** @type {number} */ value) => (value < 100 ? Number(value.toPrecision(3)) : Math.round(value));
  return Object.fromEntries(Object.entries(row).map(([key, value]) => [key, round(value)]));
}
