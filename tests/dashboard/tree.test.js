// A root's page, over a child with real workers and another that is dead.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { browse, report, zonecast } from "./harness.js";

const URL = process.env.TEST_BROKER_URL ?? assert.fail("run this through tests/dashboard/run");
const HOSTS = ["cedar-2", "cedar-20", "cedar-21", "cedar-22"];

/** Two polls fall within this time. */
const REFRESHES_MS = 4500;

test("a root shows its tree", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "zonecast-page-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const common = "[DEFAULT]\nservice_down_time = 3600\nsettle_time = 3600\nram_allocation_ratio = 1.0\n";
  const settings = {
    top: '[[zones.children]]\nname = "east"\n[[zones.children]]\nname = "dead"\n',
    east: "[leases]\noverride_suspend_time = 1\noverride_resume_time = 1\nforce_scheduling_threshold = 1\n",
  };
  for (const [zone, more] of Object.entries(settings)) {
    writeFileSync(
      join(folder, `${zone}.toml`),
      `${common}scheduler_topic = "${zone}"\nzone_name = "${zone}"\n${more}`,
    );
  }
  const start = (/** @type {string} */ zone, /** @type {string} */ line) =>
    zonecast(t, [...line.split(" "), "--config", join(folder, `${zone}.toml`)], {
      ZONECAST_TRANSPORT_URL: URL,
    });
  const run = async (/** @type {string} */ zone, /** @type {string} */ line) => {
    const command = start(zone, line);
    assert.equal(await command.exited, 0, command.output());
    return command.output();
  };
  const serve = async (/** @type {string} */ zone) => {
    const worker = start(zone, "worker --http 0");
    await worker.says(/ ready/);
    return `http://${(await worker.says(/serving HTTP.*\n/)).match(/127\.0\.0\.1:\d+/)}`;
  };
  const [eastOrigin, origin] = [await serve("east"), await serve("top")];
  await report(URL, HOSTS, { topic: "east" });
  await report(URL, ["sick"], { topic: "east", more: { disabled: true, driver_error: "no socket" } });
  await run("east", "host disable cedar-22");
  await run("east", "lease create render --memory 6G --count 3 --duration 10h");
  for (const name of ["next", "later"])
    await run("east", `lease create ${name} --memory 6G --count 3 --duration 10h`);
  await run("east", "lease create class --memory 6G --count 3 --start +8s --duration 1h");
  const booted = JSON.parse(await run("top", "boot web --memory 512M --no-wait --json --timeout 60"));
  const id = JSON.stringify(booted).match(/"(?:id|instance)":"([0-9a-f-]{36})"/)?.[1] ?? assert.fail(booted);

  const root = await browse(t, origin);
  const { page, shows, mishaps } = root;
  const focused = (tab = page) => tab.evaluate(() => document.activeElement?.id);
  const search = async (/** @type {string} */ text, tab = page) => {
    await tab.keyboard.press("/");
    await tab.keyboard.type(text);
    await tab.keyboard.press("Enter");
  };

  await t.test("its problems come first, and its figures are the tree's", async () => {
    await shows("main > :first-child", /child zone dead is out of reach/);
    await shows("#problems", /In zone east.*sick \(no socket\)/);
    await shows("#status", "2 problems");
    await shows("#figures", /Hosts up\s*3\s*1 disabled, 1 failing/);
    await shows("#zones", /east.*3 hosts up · 1 disabled · 1 failing.*4 leases/);
    await shows("#history li", /web.*→ cedar-2\d? in zone east/);
    const metrics = await (await fetch(`${origin}/metrics`)).text();
    assert.match(metrics, /^zonecast_problems\{kind="drivers_failing",place="below"\} 1$/m);
    assert.match(metrics, /^zonecast_problems\{kind="child_down",place="here"\} 1$/m);
  });

  await t.test("an instance is found by its name or the start of its id, and has a URL", async () => {
    for (const text of ["WEB", id.slice(0, 8)]) {
      await search(text);
      await shows("#why", /3 hosts passed; it .* cedar-2/);
      assert.equal(page.url(), `${origin}/#instance=${id}`);
      await page.keyboard.press("Escape");
      await shows("#host-title", "Fullest");
    }
    await page.goto(`${origin}/#instance=${id}`);
    await page.reload();
    await shows("#host", /in zone east.*Spec.*512 MiB.*History.*placed/s);
  });

  await t.test("a child's host opens from the root, with its bookings, and an exact name wins", async (t) => {
    for (const { page, shows } of [await browse(t, eastOrigin), root]) {
      await page.goto(`${page.url().split("#")[0]}#host=cedar-20`);
      await shows("#host", /bookings.*class/s);
      await search("cedar-2", page);
      await page.keyboard.press("Enter");
      await shows("#host-title", /^cedar-2$/);
      assert.equal(await focused(page), "host-title");
    }
  });

  await t.test(
    "the calendar names every host and time, and a refresh moves no focus or selection",
    async () => {
      await shows("#leases li", /later.*queued/);
      await shows("#leases li", /render.*suspend/);
      await shows("#leases li", /class.*cedar-2, cedar-20, cedar-21.*\d\d:\d\d:\d\d/);
      const last = page.locator("#leases a").last();
      await last.focus();
      await page.waitForTimeout(REFRESHES_MS);
      assert.ok(await last.evaluate((link) => link === document.activeElement));

      await page.locator("#zones small").first().selectText();
      const selected = await page.evaluate(() => String(getSelection()));
      await run("east", "host enable cedar-22");
      await page.waitForTimeout(REFRESHES_MS);
      assert.equal(await page.evaluate(() => String(getSelection())), selected);
      await page.evaluate(() => getSelection()?.empty());
      await shows("#zones", "4 hosts up");

      await page.getByRole("button", { name: "Skip the leases" }).focus();
      await page.keyboard.press("Enter");
      assert.equal(await focused(), "history-title");
    },
  );

  await t.test("every pill has a contrast of 4.5, in both themes", async () => {
    for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
      await page.emulateMedia({ colorScheme });
      const ratios = await page.evaluate(() => {
        const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
        const luminance = (/** @type {string[]} */ ...layers) => {
          for (const fillStyle of layers) if (pen) Object.assign(pen, { fillStyle }).fillRect(0, 0, 1, 1);
          const [r = 0, g = 0, b = 0] = [...(pen?.getImageData(0, 0, 1, 1).data ?? [])].map((part) =>
            part <= 10 ? part / 3295 : ((part / 255 + 0.055) / 1.055) ** 2.4,
          );
          return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        return ["good", "warn", "bad", "faint"].flatMap((tone) => {
          const pill = Object.assign(document.createElement("span"), { className: `pill ${tone}` });
          const style = getComputedStyle(document.body.appendChild(pill));
          return ["--card", "--well"].map((ground) => {
            const ratio =
              luminance(style.getPropertyValue(ground), style.backgroundColor) / luminance(style.color);
            return Math.max(ratio, 1 / ratio);
          });
        });
      });
      assert.ok(Math.min(...ratios) >= 4.5, `${colorScheme}: ${ratios}`);
    }
  });

  await t.test("a panel whose call fails says so, until it works again", async () => {
    await page.route("**/api/v1/zones?*", (route) => route.abort());
    await shows("#zones-card", "This is out of date");
    await shows("#status", "Partly live");
    await page.unroute("**/api/v1/zones?*");
    await page.locator("#zones-card .fault").waitFor({ state: "detached" });
  });

  await t.test("an unknown zone is said to be so, and leads to the root", async () => {
    await page.goto(`${origin}/#zone=mars`);
    await shows("#notice", "no zone “mars”");
    await page.getByRole("link", { name: "Open the root zone" }).click();
    await page.locator("#figures").waitFor();
  });

  await t.test("on a phone no host is cut off, and nothing changes under the finger", async (t) => {
    const phone = await browse(t, origin, {
      viewport: { width: 390, height: 800 },
      hasTouch: true,
      isMobile: true,
    });
    await phone.shows("#leases a", "cedar-21");
    const edges = await phone.page
      .locator("#leases a")
      .evaluateAll((links) => links.map((it) => it.getBoundingClientRect().right));
    assert.ok(Math.max(...edges) <= 390);

    await phone.page.locator("#history time").first().tap();
    await phone.page.locator("#history-card.paused").waitFor();
    const before = await phone.page.locator("#history").textContent();
    assert.equal(await start("top", "boot --memory 100000G --timeout 60").exited, 3);
    await phone.page.locator("#history time").first().tap();
    await phone.page.waitForTimeout(REFRESHES_MS);
    assert.equal(await phone.page.locator("#history").textContent(), before);
    assert.deepEqual(phone.mishaps, []);
  });

  assert.deepEqual(mishaps, []);
});
