// Gateway, authority, signer and paywall in one process: latency, large calls, overload, and a long run.
import assert from "node:assert/strict";
import { closeSync, fdatasyncSync, fsyncSync, openSync, writeSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { scratch } from "../stack/processes.mjs";
import { Bursar } from "./bursar.mjs";
import { counts, drive, load, market } from "./market.mjs";
import { inTurn, memoryMb, resetPeak } from "./meter.mjs";

const RATE = 500;

/** @param {number} scale */
export async function latency(scale) {
  const [bursar, calls] = [await Bursar.start("seller", "buyer"), 1500 * scale];
  const percentiles = (/** @type {{p50Micros: number, p99Micros: number}} */ { p50Micros, p99Micros }) => ({
    p50Micros,
    p99Micros,
  });
  const rows = await inTurn({
    "One fdatasync": () => syncing(calls / 2),
    "The tool, called directly": () => load(`${market}/tools`, { calls, rate: RATE, tool: "free" }).then(percentiles),
    "Bought through Bursar": () => bursar.buy({ calls, rate: RATE }).then(percentiles),
  });
  await bursar.close();
  const [sync, direct, bought] = Object.values(rows).map((row) => row.p99Micros);
  return { rows, targets: { addedLatency: (bought - direct) / sync } };
}

/**
 * Rewrites a page of a file that is already on disk, as a write-ahead log does, at about the rate of the purchases.
 * @param {number} times
 */
async function syncing(times) {
  const [file, page] = [openSync(join(scratch, "synced"), "w"), Buffer.alloc(4096, 1)];
  const took = [];
  writeSync(file, Buffer.alloc(page.length * times));
  fsyncSync(file);
  for (let index = 0; index < times; index++) {
    writeSync(file, page, 0, page.length, index * page.length);
    const began = performance.now();
    fdatasyncSync(file);
    took.push((performance.now() - began) * 1000);
    await sleep(1000 / RATE);
  }
  closeSync(file);
  took.sort((a, b) => a - b);
  return { p50Micros: took[Math.floor(times / 2)], p99Micros: took[Math.floor(times * 0.99)] };
}

/** @param {number} scale */
export async function sizes(scale) {
  const bursar = await Bursar.start("seller", "buyer");
  const turn = (/** @type {string} */ part, /** @type {number} */ bytes) => () =>
    bursar.cost({ calls: (scale * 30_000_000) / bytes, connections: 8, [`${part}-bytes`]: bytes });
  const rows = await inTurn({
    "100 KB of arguments": turn("argument", 100_000),
    "100 KB of result": turn("result", 100_000),
    "1 MB of arguments": turn("argument", 1_000_000),
    "1 MB of result": turn("result", 1_000_000),
  });
  await bursar.close();
  return { rows, targets: {} };
}

/** @param {number} scale */
export async function overload(scale) {
  const bursar = await Bursar.start("seller", "buyer");
  const rate = Math.round(2 * (await bursar.cost({ calls: 10_000 * scale })).perSecond);
  resetPeak(bursar.url);
  const [before, calls] = [await counts(), rate * 7 * scale];
  const {
    answered,
    refused = {},
    ...figures
  } = await drive(["load", bursar.endpoint], { calls, rate, token: bursar.token });
  const [after, peakMb] = [await counts(), memoryMb(bursar.url, "VmHWM")];
  assert.deepEqual(
    [Object.keys(refused), after.runs - before.runs, after.settlements - before.settlements],
    [["RATE_LIMITED"], answered, answered],
    `calls must be shed, and only before they are paid for: ${JSON.stringify(refused)}`,
  );
  bursar.paid += answered;
  await bursar.close();
  const perSecond = (answered * 1e6) / figures.elapsedMicros;
  const row = { offeredPerSecond: rate, perSecond, shed: calls - answered, p99Micros: figures.p99Micros, peakMb };
  return { rows: { "Twice the sustainable load": row }, targets: {} };
}

/**
 * Fills one deployment by real purchases, for ten minutes at the least, and then compares it with one a tenth as full.
 * @param {number} scale
 */
export async function growth(scale) {
  const [payments, minutes] = scale > 1 ? [1_000_000, 10] : [20_000, 0];
  const [full, tenth] = [await Bursar.start("seller", "buyer"), await Bursar.start("seller", "buyer")];
  const began = performance.now();
  const resident = [];
  while (full.paid < payments || performance.now() - began < minutes * 60_000) {
    await full.buy({ calls: payments / 20 });
    resident.push(memoryMb(full.url, "VmRSS"));
  }
  const soak = {
    seconds: (performance.now() - began) / 1000,
    purchases: full.paid,
    earlyMb: Math.max(...resident.slice(0, resident.length / 4)),
    lateMb: Math.max(...resident.slice(-resident.length / 4)),
    peakMb: memoryMb(full.url, "VmHWM"),
  };
  await tenth.buy({ calls: payments / 10 });
  const calls = Math.max(1000, payments / 100);
  const stored = (/** @type {Bursar} */ { paid }) => `${paid.toLocaleString("en")} payments stored`;
  const rows = await inTurn({
    [stored(tenth)]: () => tenth.cost({ calls }),
    [stored(full)]: () => full.cost({ calls }),
  });
  await Promise.all([full.close(), tenth.close()]);
  const [few, many] = Object.values(rows).map((row) => row.cpuMicros);
  return { rows: { ...rows, "The soak": soak }, targets: { rssMb: soak.peakMb, growth: many / few } };
}
