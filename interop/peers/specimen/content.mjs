// Pieces of content. The image and the sound are only their formats' first bytes.

export const PNG = Buffer.from("\x89PNG\r\n\x1a\n", "latin1").toString("base64");
export const image = /** @type {const} */ ({ type: "image", mimeType: "image/png", data: PNG });
export const audio = /** @type {const} */ ({ type: "audio", mimeType: "audio/wav", data: btoa("RIFF\0\0\0\0WAVE") });

/** @param {string} words */
export const text = (words) => /** @type {const} */ ({ type: "text", text: words });

/** @param {string} words */
export const said = (words) => ({ content: [text(words)] });

/** @param {string} uri */
export const embedded = (uri) =>
  /** @type {const} */ ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "An enclosure." } });

/**
 * @template {import("@modelcontextprotocol/server").ContentBlock[]} Contents
 * @param {Contents} contents
 * @returns {{messages: {role: "user", content: Contents[number]}[]}}
 */
export const conversation = (...contents) => ({
  messages: contents.map((content) => ({ role: "user", content })),
});
