// Runs zonecast and a browser for the length of one test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { resolve } from "node:path";
import amqp from "amqplib";
import { chromium } from "playwright-core";

/** @import { TestContext } from "node:test" */

const BINARY = resolve(process.env.CARGO_TARGET_DIR ?? "target", "debug/zonecast");
const PATIENCE_MS = 60_000;

/**
 * Starts a command. `says` waits for a pattern in what it has printed.
 * @param {TestContext} test
 * @param {string[]} args
 * @param {Record<string, string>} variables
 */
export function zonecast(test, args, variables = {}) {
  const child = spawn(BINARY, args, { env: { ...process.env, ...variables } });
  test.after(() => child.kill("SIGKILL"));
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output += text));
  /** @param {RegExp} pattern */
  const says = async (pattern) => {
    for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline;) {
      const found = output.match(pattern);
      if (found) return found[0];
      await new Promise((wake) => setTimeout(wake, 50));
    }
    return assert.fail(`zonecast ${args[0]} never said ${pattern}:\n${output}`);
  };
  /** @type {Promise<number | null>} */
  const exited = new Promise((done) => child.on("close", done));
  return { child, says, exited, output: () => output };
}

/**
 * Plays hosts that report once and take casts. The real agent would refuse their names.
 * @param {string} url
 * @param {string[]} hosts
 * @param {{topic?: string, more?: object}} options `more` goes into each report.
 */
export async function report(url, hosts, { topic = "scheduler", more = {} } = {}) {
  const connection = await amqp.connect(url);
  const channel = await connection.createConfirmChannel();
  for (const host of hosts) {
    const { queue } = await channel.assertQueue(`compute.${host}`);
    await channel.bindQueue(queue, "nova", queue);
    const cells = [{ id: 0, cpuset: [0], pcpuset: [1, 2, 3], pinned_cpus: [3], memory: 8192 }];
    const capabilities = {
      memory_mb: 8192,
      memory_mb_used: 0,
      instances: [],
      numa_topology: { cells },
      pci_device_pools: [{ vendor_id: "10de", product_id: host, numa_node: 0, count: 1, total: 4 }],
      ...more,
    };
    const args = { service_name: "compute", host, capabilities };
    const body = JSON.stringify({ method: "update_service_capabilities", args });
    channel.publish(`${topic}_fanout`, "", Buffer.from(body));
  }
  await channel.waitForConfirms();
  await connection.close();
}

/**
 * Opens the dashboard. `mishaps` gathers script errors, breaches of the content policy, dialogs, and
 * requests to anywhere else, which are not sent.
 * @param {TestContext} test
 * @param {string} origin
 * @param {import("playwright-core").BrowserContextOptions} device
 */
export async function browse(test, origin, device = {}) {
  const args = ["--disable-gpu", "--disable-quic"];
  const browser = await chromium.launch({ executablePath: process.env.TEST_CHROMIUM, args });
  test.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1440, height: 1000 }, locale: "en-US", ...device });
  page.setDefaultTimeout(PATIENCE_MS);
  /** @type {string[]} */
  const mishaps = [];
  page.on("pageerror", (error) => mishaps.push(String(error)));
  page.on("dialog", (dialog) => mishaps.push(`dialog: ${dialog.message()}`));
  page.on(
    "console",
    (message) => /Content.Security|Trusted/.test(message.text()) && mishaps.push(message.text()),
  );
  await page.route(
    (url) => url.origin !== origin,
    (route) => {
      mishaps.push(`outside request: ${route.request().url()}`);
      return route.abort();
    },
  );
  await page.goto(origin);
  /**
   * Waits until an element has this text in it.
   * @param {string} selector
   * @param {string | RegExp} hasText
   */
  const shows = (selector, hasText) =>
    page.locator(selector, { hasText }).first().waitFor({ state: "attached" });
  return { page, shows, mishaps };
}
