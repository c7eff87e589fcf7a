// Reservations on one budget: many at once, which share commits, beside one transaction each.
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { freshPostgres } from "../stack/deployment.mjs";
import { scratch } from "../stack/processes.mjs";
import { drive, market } from "./market.mjs";
import { inTurn } from "./meter.mjs";

// Taken away, so that the other parts run on SQLite.
const server = process.env.BURSAR_TEST_POSTGRES;
delete process.env.BURSAR_TEST_POSTGRES;

/** @param {number} scale */
export async function reserving(scale) {
  if (!server) throw new Error("there is no PostgreSQL server; run this through scripts/bench");
  const rows = await inTurn({
    "SQLite, one transaction each": turn(1, 1, 2000 * scale),
    "SQLite, 256 callers": turn(1, 256, 20_000 * scale),
    "PostgreSQL, one transaction each": turn(2, 1, 500 * scale, server),
    "PostgreSQL, 256 callers": turn(2, 128, 8000 * scale, server),
  });
  const [single, grouped, singlePostgres, groupedPostgres] = Object.values(rows).map((row) => row.perSecond);
  return { rows, targets: { hotBudgetSqlite: grouped / single, hotBudgetPostgres: groupedPostgres / singlePostgres } };
}

/**
 * @param {number} instances
 * @param {number} callers at each instance
 * @param {number} calls
 * @param {string} [server]
 */
function turn(instances, callers, calls, server) {
  return async () => {
    const [folder, postgres] = [mkdtempSync(join(scratch, "ledger-")), await freshPostgres(server)];
    const flags = { rpc: `${market}/rpc`, postgres, instances, callers, calls };
    const { elapsedMicros } = await drive(["reservations", folder], flags);
    rmSync(folder, { recursive: true });
    return { perSecond: (calls * 1e6) / elapsedMicros };
  };
}
