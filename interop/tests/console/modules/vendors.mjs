// Paused vendors, and the notices about vendors and loops.
import assert from "node:assert/strict";
import { test } from "node:test";
import { banner, doubleClick, eventually, inspect, page, signInAt, site } from "../harness.mjs";

const card = (tab) => tab.getByRole("region", { name: "Paused: acme" });

test("a vendor that charges for nothing is paused, needs attention, and is resumed by one gesture", async () => {
  // A dearer result ends the run of other modules' failures.
  assert.equal(await site.call("lucky", "dear.one"), "served");
  const before = await site.earned();
  for (let number = 0; number < 5; number++) await site.call("unlucky", "broken", { number });
  await eventually("the vendor is paused", async () => (await site.api("pauses")).length === 1);
  assert.equal(await site.call("unlucky", "broken", { number: 5 }), "VENDOR_PAUSED");
  assert.equal((await site.earned()) - before, 150_000n);

  await page.goto("/");
  assert.match(await page.locator(".todo").innerText(), /The vendor acme is paused for 1 agent/);
  await page.getByRole("link", { name: "See why" }).click();
  assert.match(await card(page).innerText(), /unlucky/);
  await inspect("vendors-paused");
  const viewer = await signInAt("fay@finance", "/vendors");
  assert.match(await card(viewer).innerText(), /Only an approver/);
  assert.equal(await card(viewer).getByRole("button").count(), 0);

  await card(page).getByLabel("Reason").fill("They have mended it");
  await doubleClick(card(page), "Resume", 120);
  assert.match(await banner(page), /Resumed the vendor acme/);
  assert.deepEqual(await site.api("pauses"), []);
  assert.equal(await site.call("unlucky", "lookup"), "served");
});

test("an agent that buys one call again and again is listed, with a link to the call", async () => {
  for (let count = 0; count < 10; count++) assert.equal(await site.call("looper", "lookup", { same: true }), "served");
  const isLoopers = (notice) => notice.message.startsWith("looper has bought");
  await eventually("it is noticed", async () => (await site.api("vendor-notices")).some(isLoopers));

  await page.goto("/vendors");
  await inspect("vendors-notices");
  await page
    .getByRole("row", { name: /looper has bought/ })
    .getByRole("link", { name: "See the call" })
    .click();
  assert.match(await page.locator("main").innerText(), /looper/);
});

test("a pause that is for one card names the card", async () => {
  const [{ id, token }] = await site.api("issue-card", { agent: "delegator", limit: "$1", ttl: "1h" });
  for (let number = 0; number < 5; number++) await site.callWith(token, "broken", { number });
  await eventually("the vendor is paused", async () => (await site.api("pauses"))[0]?.card === id);

  await page.goto("/");
  assert.match(await page.locator(".todo").innerText(), /The vendor acme is paused for 1 agent or card/);
  await page.goto("/vendors");
  assert.match(await card(page).innerText(), new RegExp(`delegator\\s+${id}`));
  await inspect("vendors-paused-card");
  await site.api("resume-vendor", { vendor: "acme" });
});
