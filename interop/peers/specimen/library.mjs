// The specimen's resources and prompts.
import { ResourceTemplate, fromJsonSchema } from "@modelcontextprotocol/server";
import { PNG, conversation, embedded, image, text } from "./content.mjs";

/** @param {import("@modelcontextprotocol/server").McpServer} server */
export function addLibrary(server) {
  for (const [name, content] of Object.entries({
    "static-text": { mimeType: "text/plain", text: "Some words." },
    "static-binary": { mimeType: "image/png", blob: PNG },
    "watched-resource": { mimeType: "text/plain", text: "Words that may change." },
  })) {
    const uri = `test://${name}`;
    server.registerResource(name, uri, { description: name }, () => ({ contents: [{ uri, ...content }] }));
  }
  const template = new ResourceTemplate("test://template/{id}/data", { list: undefined });
  server.registerResource("template", template, { description: "template" }, (uri, { id }) => ({
    contents: [{ uri: uri.href, mimeType: "application/json", text: JSON.stringify({ id }) }],
  }));
  server.server.setRequestHandler("resources/subscribe", () => ({}));
  server.server.setRequestHandler("resources/unsubscribe", () => ({}));

  /**
   * @param {string} name
   * @param {string[]} required
   * @param {(args: Record<string, string>) => ReturnType<typeof conversation>} answer
   */
  const prompt = (name, required, answer) => {
    const properties = Object.fromEntries(required.map((argument) => [argument, { type: "string" }]));
    const argsSchema = fromJsonSchema({ type: "object", properties, required });
    server.registerPrompt(name, { description: name, argsSchema }, (args) => answer(Object(args)));
  };
  prompt("test_simple_prompt", [], () => conversation(text("Say something.")));
  prompt("test_prompt_with_arguments", ["arg1", "arg2"], ({ arg1, arg2 }) => conversation(text(`${arg1}, ${arg2}`)));
  prompt("test_prompt_with_image", [], () => conversation(image, text("What is this?")));
  prompt("test_prompt_with_embedded_resource", ["resourceUri"], (args) => conversation(embedded(args.resourceUri)));

  server.server.registerCapabilities({ completions: {} });
  server.server.setRequestHandler("completion/complete", () => ({ completion: { values: ["parcel", "parity"] } }));
}
