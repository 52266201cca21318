// Keeps every panel fresh, and says so when it cannot.

import { get, hasToken, Refused, setToken } from "./api.js";
import { refreshCalendar } from "./calendar.js";
import { refreshDetail, turnToOpened } from "./detail.js";
import { byId, element, fill } from "./dom.js";
import { showFleet } from "./fleet.js";
import { clock, counted } from "./format.js";
import { isHistoryInUse, refreshHistory } from "./history.js";
import { showFigures, showProblems, showRefusals } from "./overview.js";
import { pause, showFault } from "./panel.js";
import { href, shown } from "./place.js";
import "./search.js";
import { addSamples, forgetTrends, newestMs } from "./trends.js";
import { showZones } from "./zones.js";

/** @import { Child, Tone } from "./dom.js" */
/** @typedef {(signal: AbortSignal) => Promise<unknown>} Step */

const POLL_MS = 2000;
/** A large fleet's hosts are fetched less often. */
const POLL_MS_PER_HOST = 0.5;

const panels = byId("panels", HTMLElement);
const login = byId("login", HTMLFormElement);
const token = byId("token", HTMLInputElement);

let zone = shown("zone");
let isParent = false;
/** When the server last answered, and when the hosts are next due. */
let [heardMs, hostsDueMs] = [0, 0];
/** Ends the present round of polls. */
let polling = new AbortController();

/**
 * Each is polled apart, so that one which is slow or fails holds up no other.
 * @type {{ids: [string, ...string[]], step: Step, isInUse?: () => boolean}[]}
 */
const POLLS = [
  { ids: ["fleet-card"], step: refreshFleet },
  { ids: ["detail-card"], step: refreshDetail },
  { ids: ["rates-card", "latency-card"], step: refreshTrends },
  { ids: ["leases-card"], step: refreshCalendar },
  { ids: ["history-card"], step: refreshHistory, isInUse: isHistoryInUse },
  { ids: ["zones-card"], step: (signal) => get("zones", {}, signal).then(showZones) },
];

/** @param {AbortSignal} signal */
async function refreshOverview(signal) {
  const overview = await get("overview", {}, signal);
  [heardMs, isParent] = [Date.now(), Object.keys(overview.children).length > 0];
  document.title = `${overview.zone} · zonecast`;
  fill(byId("zone-name", HTMLElement), overview.zone);
  fill(byId("version", HTMLElement), `v${overview.version}`);
  if (!pause("problems-card")) showProblems(overview);
  if (!pause("figures")) showFigures(overview);
  if (!pause("refusals-card")) showRefusals(overview);
  if (panels.hidden) {
    [panels.hidden, login.hidden] = [false, true];
    turnToOpened();
    pollPanels(signal);
  }
  const problems = overview.problems.length;
  if (!overview.ready)
    tell("Not ready", "warn", `The worker is ${overview.health}, so these figures may be out of date.`);
  else if (panels.querySelector(".stale")) tell("Partly live", "warn");
  else if (problems > 0) tell(`Live, ${counted(problems, "problem")}`, "bad");
  else tell("Live", "good");
  panels.classList.remove("stale");
}

/** @param {AbortSignal} signal */
async function refreshFleet(signal) {
  if (Date.now() < hostsDueMs) return;
  const hosts = await get("hosts", {}, signal);
  hostsDueMs = Date.now() + hosts.name.length * POLL_MS_PER_HOST;
  showFleet(hosts, isParent);
}

/** @param {AbortSignal} signal */
async function refreshTrends(signal) {
  addSamples((await get("series", { since_ms: String(newestMs()) }, signal)).samples);
}

/**
 * @param {string} status
 * @param {Tone} tone
 * @param {Child[]} explanation
 */
function tell(status, tone, ...explanation) {
  const [pill, notice] = [byId("status", HTMLElement), byId("notice", HTMLElement)];
  fill(pill, status);
  fill(notice, ...explanation);
  pill.className = `pill ${tone}`;
  notice.hidden = explanation.length === 0;
}

/** @param {unknown} error */
function causeOf(error) {
  return error instanceof Refused ? `The worker says: ${error.message}.` : "The worker does not answer.";
}

/** @param {unknown} error */
function fail(error) {
  if (error instanceof Refused && error.status === 401) return askForToken();
  if (error instanceof Refused && error.status === 404) {
    polling.abort();
    panels.hidden = true;
    const root = element("a", { href: href({ zone: null }) }, "Open the root zone");
    return tell("No such zone", "bad", `This server shows no zone “${zone}”. `, root);
  }
  const since = heardMs ? `These figures are from ${clock(heardMs)}. ` : "";
  tell("Disconnected", "bad", `${causeOf(error)} ${since}Trying again.`);
  panels.classList.add("stale");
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
 * @param {Step} step
 * @param {(error: unknown) => void} onError
 * @param {AbortSignal} signal
 */
async function repeat(step, onError, signal) {
  while (!signal.aborted) {
    if (!document.hidden) await step(signal).catch((error) => signal.aborted || onError(error));
    await new Promise((wake) => setTimeout(wake, POLL_MS));
  }
}

/** @param {AbortSignal} signal */
function pollPanels(signal) {
  for (const { ids, step, isInUse } of POLLS) {
    const fault = (/** @type {string} */ words) => ids.forEach((id) => showFault(id, words));
    // What has just been opened must show, though a finger has touched its panel.
    let isAsked = ids[0] === "detail-card";
    const refresh = async () => {
      if (!isAsked && pause(ids[0], isInUse?.())) return;
      isAsked = false;
      await step(signal);
      fault("");
    };
    void repeat(refresh, (error) => fault(`This is out of date. ${causeOf(error)}`), signal);
  }
}

function start() {
  polling.abort();
  polling = new AbortController();
  void repeat(refreshOverview, fail, polling.signal);
  if (!panels.hidden) pollPanels(polling.signal);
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
  turnToOpened();
  start();
});
document.addEventListener("visibilitychange", () => login.hidden && start());
start();
