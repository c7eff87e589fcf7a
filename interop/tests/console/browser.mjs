// Headless Chromium that can reach nothing but this machine.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { HOST } from "../../peers/loopback.mjs";

/** A name for this machine that browsers take for another site. */
export const ELSEWHERE = "elsewhere.test";

export function launch() {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error("install chromium, or set CHROMIUM to the path of a browser like it");
  return chromium.launch({
    executablePath,
    args: [
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-quic",
      "--disable-sync",
      "--no-proxy-server",
      `--host-resolver-rules=MAP ${ELSEWHERE} ${HOST}, MAP * ~NOTFOUND, EXCLUDE ${HOST}`,
    ],
  });
}

/** A tab in a profile of its own. Its `complaints` are what the browser logged, such as a breach of the page's policy. */
export async function newTab(browser, baseURL) {
  const page = await (await browser.newContext({ baseURL })).newPage();
  page.setDefaultTimeout(120_000);
  page.complaints = [];
  page.on("console", (message) => message.type() === "error" && page.complaints.push(message.text()));
  return page;
}

/** Presses a button or follows a link, and waits for the page that this leads to. */
export async function press(scope, name, role = "button") {
  const control = scope.getByRole(role, { name, exact: true });
  await Promise.all([control.page().waitForEvent("load"), control.click()]);
}
