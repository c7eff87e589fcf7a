// Choosing a period and a zone, and what the budgets' and the comparison's pages show for them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { MARKUP, eventually, inspect, press, says, signInAt, site } from "../harness.mjs";

const ZONE = "Asia/Kathmandu";
const query = (tab) => Object.fromEntries(new URL(tab.url()).searchParams);
const open = (tab, name) => tab.locator("summary", { hasText: name }).click();

test("a zone and a period that are chosen once survive a search, the menu, a download and a plain link", async () => {
  assert.equal(await site.call("traveller", "timetable"), "served");
  const [{ time }] = await site.api("payments?agent=traveller");
  const local = new Date(time).toLocaleString("sv", { timeZone: ZONE });
  // The zone is kept in a cookie, so this tab is not the shared one.
  const tab = await signInAt("fay@finance", "/payments");
  tab.complaints.length = 0;

  await open(tab, "Times in UTC");
  await inspect("zone-open", tab);
  await tab.getByLabel("Time zone").fill(ZONE);
  await press(tab, "Change zone");
  await open(tab, "Period");
  await inspect("period-open", tab);
  await tab.getByLabel("First day").fill(local.slice(0, 10));
  await tab.getByLabel("Last day").fill(local.slice(0, 10));
  await press(tab, "Show days");
  await tab.getByRole("searchbox").fill("traveller");
  await press(tab, "Search");
  await says(tab, `${local} +0545`);

  const [download] = await Promise.all([tab.waitForEvent("download"), tab.getByText("Download CSV").click()]);
  assert.equal(download.suggestedFilename(), `bursar-payments-${local.slice(0, 10)}-to-${local.slice(0, 10)}.csv`);
  const sheet = Buffer.concat(await (await download.createReadStream()).toArray()).toString();
  assert.ok(sheet.includes(`${local.replace(" ", "T")}+05:45`), sheet);

  await press(tab, "Spending", "link");
  assert.deepEqual(query(tab), { since: local.slice(0, 10), to: local.slice(0, 10), timezone: ZONE });
  await says(tab, "traveller");
  await open(tab, "Period");
  await press(tab, "Last year", "link");
  await says(tab, "Nothing spent in this period");
  await tab.goto("/payments?agent=traveller");
  await says(tab, `Times in ${ZONE}`);
  assert.deepEqual(tab.complaints, []);
});

test("a shared budget names who used it, and leads to the window before", async () => {
  for (const topic of ["one", "two"]) assert.equal(await site.call(MARKUP, "timetable", { topic }), "served");
  await eventually("both have settled", async () => {
    const lines = await site.api("budget-users?budget=company");
    return lines.some((line) => line.agent === MARKUP && line.settled === "0.025");
  });
  const tab = await signInAt("lee@leads", "/budgets?budget=company");
  assert.match(await tab.getByRole("row", { name: MARKUP }).innerText(), /2\s+\$0\.00\s+\$0\.025/);
  await inspect("budget-users", tab);

  await press(tab, "Window before", "link");
  await says(tab, "Unused");
  await inspect("budget-past", tab);
});

test("two periods are compared, and a vendor leads to its tools", async () => {
  assert.equal(await site.call("newcomer", "almanac"), "served");
  await eventually("it has settled", async () => (await site.api("compare?agent=newcomer")).length === 1);
  const tab = await signInAt("fay@finance", "/compare?agent=newcomer");
  await open(tab, "Against");
  await tab.getByLabel("Other month").fill("2020-02");
  await inspect("compare-against", tab);
  await press(tab, "Compare with month");
  await press(tab, "acme", "link");

  await says(tab, "against February 2020");
  const row = await tab.getByRole("row", { name: "almanac" }).innerText();
  assert.match(row, /New\s+0\s→\s1\s+\$0\.00\s+\$0\.0125\s+\$0\.00\s+\+\$0\.0125\s+\+\$0\.0125/);
  await inspect("compare-tools", tab);
});
