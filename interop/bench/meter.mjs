// What a server uses, as Linux accounts for it, and the taking of turns.
import { readFileSync, writeFileSync } from "node:fs";
import { servers } from "../stack/processes.mjs";
import { flags } from "./flags.mjs";

const ROUNDS = flags.quick ? 1 : 3;

/** @param {string} url */
const proc = (url) => `/proc/${servers.get(url)?.pid}`;

/**
 * User plus system time, in microseconds. The kernel counts in hundredths of a second.
 * @param {string} url
 */
export function cpuMicros(url) {
  const [user, system] = readFileSync(`${proc(url)}/stat`, "utf8")
    .split(") ")[1]
    .split(" ")
    .slice(11);
  return (Number(user) + Number(system)) * 10_000;
}

/**
 * @param {string} url
 * @param {"VmRSS" | "VmHWM"} field resident now, or at the most since `resetPeak`
 */
export function memoryMb(url, field) {
  return Number(readFileSync(`${proc(url)}/status`, "utf8").match(`${field}:\\s*(\\d+)`)?.[1]) / 1024;
}

/** @param {string} url */
export function resetPeak(url) {
  writeFileSync(`${proc(url)}/clear_refs`, "5");
}

/**
 * What `work` costs the server at `url`.
 * @param {string} url
 * @param {() => Promise<{answered: number}>} work
 */
export async function cost(url, work) {
  resetPeak(url);
  const [began, before] = [performance.now(), cpuMicros(url)];
  const { answered } = await work();
  return {
    perSecond: (answered * 1000) / (performance.now() - began),
    cpuMicros: (cpuMicros(url) - before) / answered,
    peakMb: memoryMb(url, "VmHWM"),
  };
}

/** @param {number[]} values */
export const median = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

/**
 * Gives each contender a turn to warm up and then `ROUNDS` more, in rotation, and gives the median of each figure.
 * @template {string} Name
 * @template {Record<string, number>} Figures
 * @param {Record<Name, () => Promise<Figures>>} contenders
 * @returns {Promise<Record<Name, Figures>>}
 */
export async function inTurn(contenders) {
  const entries = Object.entries(contenders).map(([name, turn]) => ({
    name,
    turn,
    /** @type {Figures[]} */ rounds: [],
  }));
  for (let round = 0; round <= ROUNDS; round++) for (const { turn, rounds } of entries) rounds.push(await turn());
  const medians = (/** @type {Figures[]} */ [warmUp, ...rounds]) =>
    Object.fromEntries(Object.keys(warmUp).map((key) => [key, median(rounds.map((figures) => figures[key]))]));
  return /** @type {any} */ (Object.fromEntries(entries.map(({ name, rounds }) => [name, medians(rounds)])));
}
