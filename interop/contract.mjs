// Recompiles the devnet's contracts and fails unless the compiled code in the repository agrees.
// With --write, updates that code instead.
import { readFileSync, writeFileSync } from "node:fs";
import solc from "solc";

const folder = new URL("../crates/devnet/contract/", import.meta.url);

/** @param {string} source */
const read = (source) => readFileSync(new URL(source, folder), "utf8");
/** @param {string} source */
const findImport = (source) => ({ contents: read(source) });

// Each is placed at genesis, so what is stored is the code as it runs, with no constructor.
for (const name of ["Token", "Factory", "Multicall", "Permit2", "ExactProxy", "UptoProxy", "FeeOracle"]) {
  const source = `${name}.sol`;
  const input = {
    language: "Solidity",
    sources: { [source]: { content: read(source) } },
    settings: {
      evmVersion: "cancun",
      viaIR: true,
      optimizer: { enabled: true, runs: 100_000 },
      metadata: { appendCBOR: false },
      outputSelection: { [source]: { [name]: ["evm.deployedBytecode.object"] } },
    },
  };
  const output = JSON.parse(solc.compile(JSON.stringify(input), { import: findImport }));
  if (output.errors?.length) {
    console.error(
      output.errors.map((/** @type {{formattedMessage: string}} */ error) => error.formattedMessage).join("\n"),
    );
    process.exit(1);
  }

  const compiled = `${output.contracts[source][name].evm.deployedBytecode.object}\n`;
  const stored = new URL(`${name}.hex`, folder);
  if (process.argv.includes("--write")) {
    writeFileSync(stored, compiled);
  } else if (readFileSync(stored, "utf8") !== compiled) {
    console.error(`${name}.hex is not what ${source} compiles to. Run: node interop/contract.mjs --write`);
    process.exit(1);
  }
  console.log(`${name}.hex agrees with ${source}`);
}
