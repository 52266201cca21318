// Keeps every panel fresh, and says so when it cannot.

import { get, hasToken, Refused, setToken } from "./api.js";
import { refreshCalendar } from "./calendar.js";
import { byId } from "./dom.js";
import { showFleet } from "./fleet.js";
import { clock } from "./format.js";
import { refreshHistory } from "./history.js";
import { refreshHost } from "./host.js";
import { showOverview } from "./overview.js";
import { shown } from "./place.js";
import { addSamples, forgetTrends, newestMs } from "./trends.js";
import { showZones } from "./zones.js";

/** @import { Tone } from "./dom.js" */

const POLL_MS = 2000;
/** A large fleet's hosts are fetched less often. */
const POLL_MS_PER_HOST = 0.5;

const panels = byId("panels", HTMLElement);
const login = byId("login", HTMLFormElement);
const token = byId("token", HTMLInputElement);

let zone = shown("zone");
/** When the server last answered, and when the hosts are next due. */
let [heardMs, hostsDueMs] = [0, 0];
/** Ends the present round of polls. */
let polling = new AbortController();

/** @param {AbortSignal} signal */
async function refresh(signal) {
  const overview = await get("overview", {}, signal);
  [panels.hidden, login.hidden] = [false, true];
  document.title = `${overview.zone} · zonecast`;
  byId("zone-name", HTMLElement).textContent = overview.zone;
  byId("version", HTMLElement).textContent = `v${overview.version}`;
  showOverview(overview);
  await Promise.all([
    Date.now() >= hostsDueMs && refreshFleet(Object.keys(overview.children).length > 0, signal),
    get("series", { since_ms: String(newestMs()) }, signal).then(({ samples }) => addSamples(samples)),
    refreshHistory(signal),
    refreshCalendar(signal),
  ]);
  heardMs = Date.now();
  if (overview.ready) tell("Live", "good");
  else tell("Not ready", "warn", `The worker is ${overview.health}, so these figures may be out of date.`);
}

/**
 * @param {boolean} isParent
 * @param {AbortSignal} signal
 */
async function refreshFleet(isParent, signal) {
  const hosts = await get("hosts", {}, signal);
  hostsDueMs = Date.now() + hosts.name.length * POLL_MS_PER_HOST;
  showFleet(hosts, isParent);
}

/**
 * @param {string} status
 * @param {Tone} tone
 * @param {string} explanation
 */
function tell(status, tone, explanation = "") {
  const [pill, notice] = [byId("status", HTMLElement), byId("notice", HTMLElement)];
  // A screen reader would say it again each time that it is set.
  if (pill.textContent !== status) pill.textContent = status;
  if (notice.textContent !== explanation) notice.textContent = explanation;
  pill.className = `pill ${tone}`;
  notice.hidden = !explanation;
  panels.classList.toggle("stale", tone === "bad");
}

/** @param {unknown} error */
function fail(error) {
  if (error instanceof Refused && error.status === 401) return askForToken();
  const cause =
    error instanceof Refused ? `The worker says: ${error.message}.` : "The worker does not answer.";
  tell(
    "Disconnected",
    "bad",
    `${cause} ${heardMs ? `These figures are from ${clock(heardMs)}. ` : ""}Trying again.`,
  );
}

function askForToken() {
  polling.abort();
  byId("login-problem", HTMLElement).textContent = hasToken() ? "The worker did not accept that token." : "";
  setToken(null);
  [panels.hidden, login.hidden] = [true, false];
  tell("Locked", "faint");
  token.focus();
}

/**
 * Takes a step again and again while the page can be seen.
 * @param {(signal: AbortSignal) => Promise<unknown>} step
 * @param {AbortSignal} signal
 */
async function repeat(step, signal) {
  while (!signal.aborted) {
    if (!document.hidden) await step(signal).catch((error) => signal.aborted || fail(error));
    await new Promise((wake) => setTimeout(wake, POLL_MS));
  }
}

function start() {
  polling.abort();
  polling = new AbortController();
  void repeat(refresh, polling.signal);
  // Apart, so that a host opens at once, however long a large fleet takes to count.
  void repeat(refreshHost, polling.signal);
  // Apart, since a slow child zone holds up its answer. The other poll tells of failures.
  void repeat((signal) => get("zones", {}, signal).then(showZones, () => {}), polling.signal);
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(token.value.trim());
  login.reset();
  start();
});
addEventListener("hashchange", () => {
  if (zone !== shown("zone")) {
    [zone, hostsDueMs] = [shown("zone"), 0];
    forgetTrends();
  }
  start();
});
document.addEventListener("visibilitychange", () => login.hidden && start());
start();
