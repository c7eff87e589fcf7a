// The console in a real browser. With SCREENSHOTS set to a folder, it also saves every page there.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { HOST } from "../peers/loopback.mjs";
import { eventually } from "../stack/processes.mjs";
import { ELSEWHERE, launch, newTab, press } from "./console/browser.mjs";
import { listen, startSite } from "./console/site.mjs";

const MARKUP = `<img src=x onerror="document.title='run'"><b>bold</b>`;
const FORMULA = `=HYPERLINK("http://x.test","pay")`;
const PAGES = "/ /budgets /spending /payments /refusals /approvals /freezes /wallet /statement /revenue /sales".split(
  " ",
);

const [site, browser] = [await startSite(), await launch()];
after(() => browser.close());
const page = await newTab(browser, site.url);

const says = async (tab, text) => assert.ok((await tab.locator("main").innerText()).includes(text), `no "${text}"`);
const freezes = async () => JSON.parse(await site.deployment.run("freezes", "--json"));

async function signInAt(login) {
  const tab = await newTab(browser, site.url);
  await tab.goto("/approvals");
  await press(tab, `Continue with ${HOST}`, "link");
  await tab.locator("[name=login]").fill(login);
  await Promise.all([tab.waitForURL(`${site.url}/**`), tab.keyboard.press("Enter")]);
  return tab;
}

/** Each page must load with no complaint from the browser, and fit both a desk's screen and a phone's. */
async function tour(name, paths) {
  for (const path of paths) {
    page.complaints.length = 0;
    assert.equal((await page.goto(path)).status(), 200, path);
    for (const [look, width, colorScheme] of [
      ["phone", 375, "light"],
      ["dark", 1280, "dark"],
      ["light", 1280, "light"],
    ]) {
      await Promise.all([page.setViewportSize({ width, height: 800 }), page.emulateMedia({ colorScheme })]);
      assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width, `${path} is too wide`);
      const file = `${name}${path.replace(/rcpt_\w+(\w{4})/, "$1").replace(/\W/g, "-")}-${look}.png`;
      if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, file), fullPage: true });
    }
    assert.equal(await page.locator("main img[src=x], script").count(), 0, path);
    assert.deepEqual(page.complaints, [], path);
  }
}

test("an operator's token signs in, and an agent's does not", async () => {
  await tour("empty", ["/sign-in"]);
  await page.goto("/budgets");
  await page.getByLabel("your token").fill(await site.tokenFor("admin"));
  await press(page, "Sign in");
  await says(page, "An agent's token never works here");

  await page.getByLabel("your token").fill(site.adminToken);
  await press(page, "Sign in");
  assert.equal(page.url(), `${site.url}/budgets`);
  assert.equal(await page.evaluate("document.cookie"), "");
});

test("every page shows before anything has happened", () => tour("empty", PAGES));

test("an approval lets the agent's retry through once, and a freeze then stops the agent", async () => {
  const call = () => site.call("scout", "report.market", { region: "EMEA" });
  assert.equal(await call(), "APPROVAL_REQUIRED");
  assert.deepEqual([site.runs, await site.earned()], [[], 0n]);

  await page.goto("/approvals");
  for (const fact of ["report.market", "scout", "acme", "$0.40", '"region":"EMEA"']) await says(page, fact);
  await page.getByLabel("Note").fill("For the board pack");
  await page.keyboard.press("Enter");
  await press(page, "Approve");
  await says(page, "Nothing is waiting");

  assert.equal(await call(), "served");
  assert.equal(await call(), "APPROVAL_REQUIRED");
  assert.deepEqual([site.runs, await site.earned()], [["report.market"], 400_000n]);

  await eventually("it is settled", async () => (await site.deployment.totals("payments")).settled === 400_000n);
  await page.goto("/payments?search=scout&state=settled");
  await press(page, "report.market", "link");
  const steps = await page.locator(".timeline b").allInnerTexts();
  const expected = ["Stopped for approval", "Approved", "Permitted", "Settled on chain"];
  assert.deepEqual(
    steps.filter((step) => expected.includes(step)),
    expected,
  );
  await says(page, "For the board pack");
  await press(page, /^appr_/, "link");
  assert.deepEqual(await page.locator("tbody .badge").allInnerTexts(), ["Settled", "Approval required"]);

  assert.equal(await site.call("scout", "search"), "served");
  await page.goBack();
  await press(page, "Freeze this agent…", "link");
  await press(page, "Freeze agent");
  assert.equal(await site.call("scout", "search"), "FROZEN");
  assert.equal(await site.earned(), 412_500n);
  assert.equal(await site.call("clerk", "search"), "served");

  await press(page, "Unfreeze");
  assert.equal(await site.call("scout", "search"), "served");
});

test("a tool named with HTML and one named with a formula stay text, in pages and in a spreadsheet", async () => {
  for (const tool of [MARKUP, FORMULA]) assert.equal(await site.call("clerk", tool), "served");
  assert.equal(await site.call("clerk", `report.${MARKUP}`, { note: MARKUP }), "APPROVAL_REQUIRED");

  for (const path of ["/spending?by=tool", "/revenue", "/sales", "/payments"]) {
    await page.goto(path);
    for (const tool of [MARKUP, FORMULA]) await says(page, tool);
    assert.equal(await page.locator("main img, main td b").count(), 0, path);
  }
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download CSV").click()]);
  const sheet = readFileSync(await download.path(), "utf8");
  assert.ok(sheet.includes(`,"'${FORMULA.replaceAll('"', '""')}",`), sheet);

  await page.goto("/approvals");
  await says(page, `report.${MARKUP}`);
  assert.equal(await page.locator("pre").first().innerText(), JSON.stringify({ note: MARKUP }));
});

test("a form on another site is refused, even one that knows the session's form token", async () => {
  await page.goto("/freezes");
  const token = await page.locator("[name=form_token]").first().inputValue();
  const form = `<form method=post action="${site.url}/do/freeze?scope=all">
    <input name=form_token value="${token}"><button>Win</button></form>`;
  const port = await listen((_, response) => response.setHeader("content-type", "text/html").end(form));

  // Another port of the same host gets the cookie, whatever its SameSite says.
  for (const host of [HOST, ELSEWHERE]) {
    await page.goto(`http://${host}:${port}/`);
    const [answer] = await Promise.all([page.waitForResponse(`${site.url}/do/**`), press(page, "Win")]);
    assert.equal(answer.status(), 403);
  }
  assert.deepEqual(await freezes(), []);
});

test("through an OpenID provider, people get their group's role and cannot approve their own request", async () => {
  assert.equal(await site.call("dana", "report.own"), "APPROVAL_REQUIRED");
  const request = (tab) => tab.locator("article", { hasText: "report.own" });

  await says(await signInAt("sam@sales"), "sam has no role here");
  const viewer = await signInAt("fay@finance");
  await says(viewer, "report.own");
  assert.equal(await viewer.locator("main button").count(), 0);

  const dana = await signInAt("dana@leads");
  await press(request(dana), "Approve");
  await says(dana, "Not allowed");
  assert.equal(await site.call("dana", "report.own"), "APPROVAL_REQUIRED");

  await press(request(await signInAt("lee@leads")), "Approve");
  assert.equal(await site.call("dana", "report.own"), "served");
});

test("a withdrawal can be explained and an unserved sale marked as refunded", async () => {
  await site.call("clerk", "broken");
  await site.call("clerk", "broken", { again: true });
  for (const units of [7_500_000n, 1_250_000n]) await site.withdraw(units);
  await eventually(
    "both are noticed",
    async () => JSON.parse(await site.deployment.run("alerts", "--json")).length === 2,
  );

  await page.goto("/wallet");
  const withdrawal = page.locator("article", { hasText: "7.50" });
  await withdrawal.getByLabel("Explanation").fill("Moved to the treasury");
  await press(withdrawal, "Explain");
  await page.goto("/statement");
  for (const fact of ["Adds up to the chain", "Moved to the treasury", "−8.75", "1.25 USDC of the other"])
    await says(page, fact);

  await page.goto("/sales?state=unresolved");
  await press(page.locator("tbody tr").first(), "broken", "link");
  await page.getByLabel("How it was returned").fill("Sent back by hand");
  await press(page, "Mark as refunded");
  await says(page, "Sent back by hand");
  await page.goto("/sales?state=unresolved");
  assert.equal(await page.locator("tbody tr").count(), 1);
});

test("a customer is blocked and unblocked, with a reason that stays text", async () => {
  await page.goto("/customers");
  await page.locator("tbody a").first().click();
  await page.getByLabel("Reason").fill(MARKUP);
  await press(page, "Block");
  await says(page, MARKUP);
  assert.equal(await site.call("clerk", "search", { topic: "blocked" }), "OUTCOME_UNKNOWN");
  await tour("blocked", ["/customers", new URL(page.url()).pathname]);

  await press(page, "Unblock");
  assert.equal(await site.call("clerk", "search"), "served");
});

test("every page shows once there is activity", async () => {
  assert.equal(await site.call("clerk", "export.all"), "POLICY_DENIED");
  await site.deployment.run("freeze", "--agent", MARKUP, "--note", "Looping on one call");
  const [payments, sales] = [await site.deployment.rows("payments"), await site.deployment.rows("sales")];
  const purchases = ["denied", "settled"].map((state) => payments.findLast((row) => row.state === state).receiptId);
  const records = [...purchases.map((id) => `/payments/${id}`), ...sales.slice(0, 2).map(({ id }) => `/sales/${id}`)];
  await tour("full", [...PAGES, "/approvals?show=all", "/spending?by=tool&period=24h", ...records]);
});

test("signing out ends the session", async () => {
  const cookies = await page.context().cookies();
  await press(page, "Sign out");
  await page.context().addCookies(cookies);
  await page.goto("/budgets");
  assert.equal(new URL(page.url()).pathname, "/sign-in");
});
