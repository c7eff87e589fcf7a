// The instant tool server, facilitator, seller and chain that every contender uses, and the load that is put on them.
import assert from "node:assert/strict";
import { dirname, join } from "node:path";
import { binary } from "../stack/deployment.mjs";
import { freePort, run, serve } from "../stack/processes.mjs";

export const PAYEE = `0x${"11".repeat(20)}`;
export const PRICE = 1100;

const program = join(dirname(binary), "bursar-bench");
const port = await freePort();
export const market = await serve("market", port, program, ["market", `${port}`]);

/**
 * Runs `bursar-bench`, and gives its figures.
 * @param {string[]} args
 * @param {Record<string, string | number | boolean | undefined>} flags
 * @returns {Promise<{answered: number, refused?: Record<string, number>, elapsedMicros: number, p50Micros: number, p99Micros: number}>}
 */
export async function drive(args, flags) {
  const given = Object.entries(flags).filter(([, value]) => value !== undefined);
  const words = given.map(([name, value]) => (value === true ? `--${name}` : `--${name}=${value}`));
  return JSON.parse(await run(program, [...args, ...words], 3_600_000));
}

/** @returns {Promise<{runs: number, settlements: number}>} */
export async function counts() {
  return /** @type {any} */ (await (await fetch(`${market}/counts`)).json());
}

/**
 * Fails unless `work` has `calls` answered, with as many runs of the tool, and as many settlements if they are paid.
 * @template {{answered: number, refused?: object}} Figures
 * @param {number} calls
 * @param {"paid" | "free"} kind
 * @param {() => Promise<Figures>} work
 */
export async function agreeing(calls, kind, work) {
  const [before, figures, after] = [await counts(), await work(), await counts()];
  assert.deepEqual(
    [figures.answered, after.runs - before.runs, after.settlements - before.settlements, figures.refused ?? {}],
    [calls, calls, kind === "paid" ? calls : 0, {}],
  );
  return figures;
}

/**
 * Calls a tool, and fails unless every call is answered, run and settled once.
 * @param {string} url
 * @param {{calls: number, tool?: "free"} & Parameters<typeof drive>[1]} flags
 */
export function load(url, flags) {
  return agreeing(flags.calls, flags.tool ?? "paid", () => drive(["load", url], flags));
}
