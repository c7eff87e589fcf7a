// The specimen's tools, and one prompt, that need input. In a session the SDK turns each round into server requests.
import { randomBytes } from "node:crypto";
import { createRequestStateCodec, inputRequired } from "@modelcontextprotocol/server";
import { conversation, said, text } from "./content.mjs";

/** @typedef {import("@modelcontextprotocol/server").InputRequests} Round */

/** @type {import("@modelcontextprotocol/server").RequestStateCodec<number>} */
export const stateCodec = createRequestStateCodec({ key: randomBytes(32) });

/** @param {Record<string, any>} properties */
const form = (properties) =>
  inputRequired.elicit({ message: "Fill this in.", requestedSchema: { type: "object", properties } });
const string = { type: "string" };
const name = form({ name: string });
const sample = inputRequired.createMessage({ ...conversation(text("Say something.")), maxTokens: 20 });
const roots = inputRequired.listRoots();
const [options, titled] = [["option1", "option2"], [1, 2].map((n) => ({ const: `value${n}`, title: `Value ${n}` }))];

/** @type {Record<string, Round[]>} */
const tools = {
  test_sampling: [{ sample }],
  test_missing_capability: [{ sample }],
  test_elicitation: [{ user: form({ username: string, email: string }) }],
  test_streaming_elicitation: [{ name }],
  test_elicitation_sep1034_defaults: [
    {
      user: form({
        name: { ...string, default: "John Doe" },
        age: { type: "integer", default: 30 },
        score: { type: "number", default: 95.5 },
        status: { ...string, enum: ["active", "inactive", "pending"], default: "active" },
        verified: { type: "boolean", default: true },
      }),
    },
  ],
  test_elicitation_sep1330_enums: [
    {
      choices: form({
        untitledSingle: { ...string, enum: options },
        titledSingle: { ...string, oneOf: titled },
        legacyEnum: { ...string, enum: ["opt1", "opt2"], enumNames: ["One", "Two"] },
        untitledMulti: { type: "array", items: { ...string, enum: options } },
        titledMulti: { type: "array", items: { anyOf: titled } },
      }),
    },
  ],
  test_input_required_result_elicitation: [{ user_name: name }],
  test_input_required_result_sampling: [{ capital_question: sample }],
  test_input_required_result_list_roots: [{ client_roots: roots }],
  test_input_required_result_request_state: [{ confirm: form({ ok: { type: "boolean" } }) }],
  test_input_required_result_tampered_state: [{ confirm: form({ ok: { type: "boolean" } }) }],
  test_input_required_result_multiple_inputs: [{ user_name: name, greeting: sample, client_roots: roots }],
  test_input_required_result_multi_round: [{ step1: name }, { step2: form({ color: string }) }],
  test_input_required_result_capabilities: [{ sample }],
};

/** @param {import("@modelcontextprotocol/server").McpServer} server */
export function addQuestions(server) {
  for (const [tool, rounds] of Object.entries(tools)) {
    server.registerTool(tool, { description: tool }, async ({ mcpReq }) => {
      return (await nextRound(rounds, mcpReq)) ?? said(`state-ok ${JSON.stringify(mcpReq.inputResponses)}`);
    });
  }
  server.registerPrompt("test_input_required_result_prompt", { description: "asks first" }, async ({ mcpReq }) => {
    return (await nextRound([{ user_context: form({ context: string }) }], mcpReq)) ?? conversation(text("Thanks."));
  });
}

/**
 * The first round that has not been answered in full, if any.
 * @param {Round[]} rounds
 * @param {import("@modelcontextprotocol/server").ServerContext["mcpReq"]} request
 */
async function nextRound(rounds, { requestState, inputResponses = {} }) {
  const asked = Number(requestState() ?? 0);
  const next = Object.keys(rounds[asked]).every((key) => key in inputResponses) ? asked + 1 : asked;
  if (next === rounds.length) return undefined;
  return inputRequired({ inputRequests: rounds[next], requestState: await stateCodec.mint(next) });
}
