// The benchmark's command line.
import { parseArgs } from "node:util";

export const { values: flags, positionals: wanted } = parseArgs({
  options: { quick: { type: "boolean" }, json: { type: "boolean" }, chart: { type: "string" } },
  allowPositionals: true,
});
