// One clock for a chain and for the Bursar processes that use it, which a test can put forward.
import { renameSync, writeFileSync } from "node:fs";
import { mkdtemp } from "node:fs/promises";
import { join } from "node:path";
import { run, scratch } from "../processes.mjs";

export const [MINUTE_MS, HOUR_MS] = [60_000, 3_600_000];

export class Clock {
  #leadMs = 0;
  #file;

  static async start() {
    return new Clock(await findLibrary(), join(await mkdtemp(join(scratch, "clock-")), "lead"));
  }

  /**
   * @param {string} library libfaketime
   * @param {string} file where processes read how far ahead the clock is
   */
  constructor(library, file) {
    this.#file = file;
    /** Puts a process on this clock. Its timers still run in real time, as on a machine that was suspended. */
    this.env = {
      LD_PRELOAD: library,
      FAKETIME_TIMESTAMP_FILE: file,
      FAKETIME_NO_CACHE: "1",
      FAKETIME_DONT_FAKE_MONOTONIC: "1",
      NO_FAKE_STAT: "1",
    };
    this.pass(0);
  }

  now() {
    return Date.now() + this.#leadMs;
  }

  /** @param {number} ms a whole number of seconds */
  pass(ms) {
    this.#leadMs += ms;
    writeFileSync(`${this.#file}.new`, `+${this.#leadMs / 1000}\n`);
    renameSync(`${this.#file}.new`, this.#file);
  }
}

/**
 * The wrapper names a semaphore after its process id, and fails if a killed process has left one of that name behind.
 * Another try has another id.
 * @returns {Promise<string>}
 */
async function findLibrary(tries = 20) {
  try {
    return (await run("faketime", ["-m", "-f", "+0", "printenv", "LD_PRELOAD"])).trim();
  } catch (error) {
    if (tries === 1 || !String(error).includes("sem_open: File exists")) throw error;
    return findLibrary(tries - 1);
  }
}
