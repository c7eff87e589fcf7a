// The one site and browser that the console's test modules share. Each module uses agents and tools of its own, and
// leaves nothing behind that would stop another's calls.
import assert from "node:assert/strict";
import { join } from "node:path";
import { after } from "node:test";
import { HOST } from "../../peers/loopback.mjs";
import { launch, newTab, press } from "./browser.mjs";
import { startSite } from "./site.mjs";

export { banner, doubleClick, press, says } from "./browser.mjs";
export { eventually } from "../../stack/processes.mjs";

export const MARKUP = `<img src=x onerror="document.title='run'"><b>bold</b>`;

export const [site, browser] = await Promise.all([startSite(), launch()]);
after(() => browser.close());

/** A tab with no session. */
export const strangersTab = () => newTab(browser, site.url);

/** A tab in which the approver `admin` is signed in. */
export const page = await strangersTab();
await page.goto("/sign-in");
await signInWithToken(page);

/** On the sign-in page. */
export async function signInWithToken(tab, token = site.adminToken) {
  await tab.getByLabel("your token").fill(token);
  await press(tab, "Sign in");
}

/** On the sign-in page. `dana@leads` is an approver, and `fay@finance` a viewer. */
export async function signInWithProvider(tab, login) {
  await press(tab, `Continue with ${HOST}`, "link");
  await tab.locator("[name=login]").fill(login);
  await Promise.all([tab.waitForURL(`${site.url}/**`), tab.keyboard.press("Enter")]);
}

/** A new tab at `path`, signed in through the OpenID provider. */
export async function signInAt(login, path = "/approvals") {
  const tab = await strangersTab();
  await tab.goto(path);
  await signInWithProvider(tab, login);
  return tab;
}

/** Every page in the menu. */
export async function menu() {
  await page.goto("/");
  return page.locator("nav[aria-label=Pages] a").evaluateAll((links) => links.map((link) => link.getAttribute("href")));
}

/** Each page must load with no complaint from the browser, and pass `inspect`. */
export async function tour(name, paths, tab = page) {
  for (const path of paths) {
    tab.complaints.length = 0;
    assert.equal((await tab.goto(path)).status(), 200, path);
    await inspect(name + path.replace(/rcpt_\w+(\w{4})/, "$1"), tab);
    assert.deepEqual(tab.complaints, [], path);
  }
}

/** The page that is open must fit a phone's screen and a desk's, and have no markup of users'. SCREENSHOTS saves it. */
export async function inspect(name, tab = page) {
  const folder = process.env.SCREENSHOTS;
  const looks = [["phone", 375, "light"], ...(folder ? [["dark", 1280, "dark"]] : []), ["light", 1280, "light"]];
  for (const [look, width, colorScheme] of looks) {
    await Promise.all([tab.setViewportSize({ width, height: 800 }), tab.emulateMedia({ colorScheme })]);
    if (folder) await tab.screenshot({ path: join(folder, `${name.replace(/\W/g, "-")}-${look}.png`), fullPage: true });
    assert.equal(await tab.evaluate("document.documentElement.scrollWidth"), width, `${name} is too wide`);
    const spilling = (cells) => cells.filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.innerText);
    assert.deepEqual(await tab.locator("table.rows td").evaluateAll(spilling), [], `${name} has cells that overlap`);
  }
  assert.equal(await tab.locator("main img[src=x], script").count(), 0, name);
}
