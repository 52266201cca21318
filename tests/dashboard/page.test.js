import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { get } from "node:http";
import { test } from "node:test";

import { browse, report, zonecast } from "./harness.js";

const TOKEN = "open-sesame";
const TAG = "<img src=x onerror=alert(1)>";
const ADDRESS = /127\.0\.0\.1:\d+/;

test("an operator with the token watches a worker's fleet", async (t) => {
  const variables = {
    ZONECAST_TRANSPORT_URL:
      process.env.TEST_BROKER_URL ?? assert.fail("run this through tests/dashboard/run"),
    ZONECAST_HTTP__TOKEN: TOKEN,
  };
  const run = (/** @type {string[]} */ ...args) => zonecast(t, args, variables);
  const worker = run("worker", "--http", "0", "--log-level", "debug");
  const origin = `http://${(await worker.says(/serving HTTP.*\n/)).match(ADDRESS)}`;
  const ask = (/** @type {string} */ path) =>
    fetch(origin + path, { headers: { authorization: `Bearer ${TOKEN}` } });
  const { page, shows, mishaps } = await browse(t, origin);

  await t.test("only the health checks and the page itself are open", async () => {
    await worker.says(/ ready/);
    const data = [
      "overview",
      "hosts",
      "host?name=h",
      "search?text=h",
      "instance?id=h",
      "series",
      "history",
      "leases",
      "zones",
    ].map((name) => `/api/v1/${name}`);
    for (const path of [...data, "/metrics"]) assert.equal((await fetch(origin + path)).status, 401, path);
    for (const path of ["/", "/healthz", "/readyz"])
      assert.equal((await fetch(origin + path)).status, 200, path);
  });

  await t.test("a bad question gets an error that names the cause", async () => {
    for (const [path, status, error] of /** @type {const} */ ([
      ["host", 400, /name/],
      ["host?name=nobody", 404, /no host/],
      ["instance?id=nobody", 404, /no instance/],
      ["search?text=", 400, /text/],
      ["series?since_ms=soon", 400, /since_ms/],
      ["hosts?zone=mars", 404, /zone/],
    ])) {
      const response = await ask(`/api/v1/${path}`);
      assert.equal(response.status, status, path);
      assert.match((await response.json()).error, error);
    }
  });

  await t.test("the page asks for the token until it gets the right one", async () => {
    for (const token of ["wrong", TOKEN]) {
      await page.getByLabel("Token", { exact: true }).fill(token);
      await page.keyboard.press("Enter");
      if (token !== TOKEN) await shows("#login-problem", "did not accept");
    }
    await shows("#fleet-empty", "No host has reported");
  });

  await t.test("hosts and decisions appear without a reload, and their names stay text", async () => {
    await report(variables.ZONECAST_TRANSPORT_URL, [`${TAG}-1`, `${TAG}-2`, `${TAG}-3`]);
    await shows("#fleet-count", "3 hosts");
    const boot = run("boot", TAG, "--flavor", "m1.tiny", "--count", "3", "--project", TAG, "--no-wait");
    assert.equal(await boot.exited, 0, boot.output());
    assert.equal(await run("boot", "--memory", "100000G").exited, 3);
    await shows("#history", "short of RAM");
    await shows("#history a", TAG);
    await shows("#refusals", /RAM|memory/i);
    assert.equal(await page.locator("main img").count(), 0);
  });

  await t.test("the keyboard finds a host and opens it", async () => {
    for (const key of ["/", ..."img", "Enter", "End", "ArrowLeft"]) await page.keyboard.press(key);
    await shows("#fleet-spoken", `${TAG}-2`);
    await page.keyboard.press("Enter");
    await shows("#host-title", `${TAG}-2`);
    await shows("#host td", TAG);
    await shows("#host", /Cell 0.*Dedicated CPUs.*1 of 3.*10de:<img.*3 of 4/s);
    assert.equal(await page.locator("main img").count(), 0);
    await page.keyboard.press("Escape");
    await shows("#host-title", "Fullest hosts");
  });

  await t.test("the decisions are one stop for Tab, and the arrows reach their hosts", async () => {
    await page.getByRole("radio", { name: "Decisions" }).focus();
    for (const key of ["Tab", "ArrowDown", "ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
    await shows("#host", "Cell 0");
    await page.keyboard.press("Escape");
    assert.equal(await page.locator("#history :focus").count(), 1);
    await page.keyboard.press("Tab");
    assert.equal(await page.locator("#history :focus").count(), 0);
  });

  await t.test("the pointer and the search find hosts too", async () => {
    await page.getByRole("searchbox").fill("-3");
    await shows("#fleet-count", "1 of 3 hosts");
    await page.locator("#fleet-map").hover({ position: { x: 10, y: 10 } });
    await shows("#fleet-tip", `${TAG}-3`);
  });

  await t.test("the calendar shows a lease at its time, and its name stays text", async () => {
    await shows("#leases", "No lease is booked");
    const terms = ["--flavor", "m1.tiny", "--project", TAG, "--start", "+6h", "--duration", "12h"];
    const booking = run("lease", "create", TAG, ...terms);
    assert.equal(await booking.exited, 0, booking.output());
    await shows("#leases b", TAG);
    await shows("#leases a", TAG);
    assert.equal(await page.locator("main img").count(), 0);

    await page.getByRole("radio", { name: "Day" }).check();
    const [left, right] = await page
      .locator("#leases .run.reservation")
      .evaluate((/** @type {HTMLElement} */ bar) =>
        [bar.offsetLeft, bar.offsetLeft + bar.offsetWidth].map((x) =>
          Math.round((100 * x) / (bar.parentElement?.offsetWidth ?? NaN)),
        ),
      );
    // The present is at 12%, and the day takes the other 88.
    assert.deepEqual([left, right], [34, 78]);
  });

  await t.test("a narrow screen needs no sideways scrolling", async () => {
    await page.setViewportSize({ width: 360, height: 700 });
    await page.waitForFunction(() => document.documentElement.scrollWidth <= 360);
  });

  await t.test("the metrics count what happened, and promtool accepts them", async () => {
    const metrics = await (await ask("/metrics")).text();
    execFileSync("promtool", ["check", "metrics"], { input: metrics });
    for (const line of [
      /^zonecast_ready 1$/m,
      /^zonecast_hosts\{state="up"\} 3$/m,
      /^zonecast_instances 3$/m,
      /^zonecast_leases\{state="booked"\} 1$/m,
      /^zonecast_placed_total 3$/m,
      /^zonecast_refused_total\{cause="ram"\} 1$/m,
      /^zonecast_request_duration_seconds_count 2$/m,
      // Three instances, and the room that is kept for the lease.
      /^zonecast_allocated\{resource="memory_mb"\} 2048$/m,
    ]) {
      assert.match(metrics, line);
    }
    assert.ok(!metrics.includes("img"));
  });

  await t.test("the page says when the worker has gone", async () => {
    worker.child.kill();
    await shows("#status", "Disconnected");
  });

  assert.deepEqual(mishaps, []);
  assert.ok(!worker.output().includes(TOKEN) && !page.url().includes(TOKEN));
});

test("the demo keeps a tree of zones busy until it is stopped", async (t) => {
  const demo = zonecast(t, ["demo", "--zones", "--hosts", "30", "--workers", "1", "--http", "0"]);
  const origin = `http://${await demo.says(ADDRESS)}`;
  const { page, shows, mishaps } = await browse(t, origin);

  await shows("#figures", /Hosts up\s*(2\d|30)/);
  await shows("#leases li", "in zone asia");
  await shows("#history li", /placed in child.*→ .* in zone /);
  await page.locator("#zones").getByRole("link", { name: "asia" }).click();
  await shows("#zone-name", "asia");
  await shows("#fleet-count", "10 hosts");
  await shows("#history", "placed");
  await shows("#leases li", "m1.medium");
  await shows("#rates-key b", /[1-9]/);
  assert.deepEqual(mishaps, []);

  const headers = { host: "rebound.example" };
  const status = await new Promise((done) =>
    get(`${origin}/metrics`, { headers }, (reply) => done(reply.resume().statusCode)),
  );
  assert.equal(status, 403);

  // Only a parent has every metric.
  const metrics = await (await fetch(`${origin}/metrics`)).text();
  assert.match(metrics, /^zonecast_child_up\{zone="asia"\} 1$/m);
  const alerts = readFileSync("deploy/prometheus/alerts.yaml", "utf8");
  for (const name of alerts.match(/zonecast_\w+/g) ?? assert.fail("the alert rules name no metric")) {
    assert.match(metrics, new RegExp(`^${name}[ {]`, "m"), `an alert rule needs ${name}`);
  }

  demo.child.kill("SIGINT");
  assert.equal(await demo.exited, 0);
});
