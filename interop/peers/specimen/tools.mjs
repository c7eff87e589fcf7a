// The specimen's tools that ask their caller for nothing.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { fromJsonSchema } from "@modelcontextprotocol/server";
import { audio, embedded, image, said, text } from "./content.mjs";

/** @typedef {import("@modelcontextprotocol/server").ServerContext} Context */
/** @typedef {import("@modelcontextprotocol/server").CallToolResult} Result */

/**
 * What has become of each call of `wait`, by its label.
 * @type {Map<string, "waiting" | "cancelled">}
 */
export const waits = new Map();

const string = { type: "string" };
const richSchema = {
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: { address: { $anchor: "addressDef", type: "object", properties: { city: string } } },
  properties: { address: { $ref: "#/$defs/address" }, phone: string, email: string },
  allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
  if: { required: ["address"] },
  then: { required: ["phone"] },
  else: { required: ["email"] },
  additionalProperties: false,
};

/**
 * @param {import("@modelcontextprotocol/server").McpServer} server
 * @param {import("@modelcontextprotocol/server").ServerNotifier} notify
 */
export function addTools(server, notify) {
  /**
   * @param {string} name
   * @param {(args: Record<string, string>, request: Context["mcpReq"]) => Result | Promise<Result>} run
   * @param {object} schema
   */
  const tool = (name, run, schema = { type: "object" }) => {
    const settings = { description: name, inputSchema: fromJsonSchema(schema) };
    server.registerTool(name, settings, (args, { mcpReq }) => run(Object(args), mcpReq));
  };

  tool("test_simple_text", () => said("Some words."));
  tool("test_image_content", () => ({ content: [image] }));
  tool("test_audio_content", () => ({ content: [audio] }));
  tool("test_embedded_resource", () => ({ content: [embedded("test://enclosure")] }));
  tool("test_multiple_content_types", () => ({ content: [text("Three."), image, embedded("test://enclosure")] }));
  tool("test_error_handling", () => ({ ...said("This one always fails."), isError: true }));
  tool("json_schema_2020_12_tool", () => said("Accepted."), richSchema);
  tool("test_trigger_tool_change", () => (notify.toolsChanged(), said("Announced.")));
  tool("test_trigger_prompt_change", () => (notify.promptsChanged(), said("Announced.")));

  for (const name of ["test_tool_with_logging", "test_logging_tool"]) {
    tool(name, (_, { log }) => inSteps((step) => log("info", `At ${step}%.`)));
  }
  tool("test_tool_with_progress", (_, { _meta, notify }) =>
    inSteps(async (progress) => {
      const params = { progressToken: _meta?.progressToken, progress, total: 100 };
      if (params.progressToken !== undefined) await notify({ method: "notifications/progress", params });
    }),
  );

  const routed = { type: "object", properties: { region: { ...string, "x-mcp-header": "Region" } } };
  tool("routed", ({ region }) => said(`In ${region}.`), routed);
  tool("天気", () => said("晴れ"));
  tool("ornate", () => ({
    content: [
      { ...text("Line one\r\n\u2028data: two 🪙\u0000"), annotations: { audience: ["user"], priority: 0.25 } },
      { type: "resource_link", uri: "test://static-text", name: "a link", _meta: { "example/depth": 2 } },
      audio,
    ],
    structuredContent: { accepts: [], nested: [[null, -1.5e-7, {}]] },
    isError: false,
    _meta: { "example/kept": { yes: true } },
  }));
  tool("wait", async ({ label }, { signal }) => {
    waits.set(label, "waiting");
    await once(signal, "abort");
    waits.set(label, "cancelled");
    return said("Cancelled.");
  });
}

/** @param {(percent: number) => Promise<void>} report */
async function inSteps(report) {
  for (const percent of [0, 50, 100]) {
    await report(percent);
    await sleep(50);
  }
  return said("Done.");
}
