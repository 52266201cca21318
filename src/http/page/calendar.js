// The leases, each as a row of bars along one axis of time.

import { get } from "./api.js";
import { byId, Choice, element, empty, fill, keyed, pill } from "./dom.js";
import { counted, whole } from "./format.js";
import { hostLink, inZone } from "./place.js";

/** @import { Calendar, Lease } from "./api.js" */
/** @import { Tone } from "./dom.js" */

/** @typedef {{startMs: number, endMs: number}} Stretch */

const [MINUTE_MS, HOUR_MS, DAY_MS] = [60_000, 3_600_000, 86_400_000];
/** The distances between marks on the axis. */
const STEPS_MS = [
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * MINUTE_MS),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR_MS),
  ...[1, 2, 7, 14, 28, 91, 364].map((days) => days * DAY_MS),
];
const LEAST_SPAN_MS = 2 * MINUTE_MS;
const PIXELS_PER_MARK = 90;
/** The share of the axis that lies before the present. */
const PAST = 0.12;

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const FULL = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});

const rows = byId("leases", HTMLElement);
const axis = byId("leases-axis", HTMLElement);
const span = new Choice(
  "leases-span",
  [
    ["0", "All"],
    [String(HOUR_MS), "Hour"],
    [String(DAY_MS), "Day"],
    [String(7 * DAY_MS), "Week"],
  ],
  draw,
);

/** @type {Calendar | null} */
let calendar = null;

/** @param {AbortSignal} signal */
export async function refreshCalendar(signal) {
  calendar = await get("leases", {}, signal);
  draw();
}

function draw() {
  if (!calendar) return;
  const { leases, total, unanswered } = calendar;
  const nowMs = Date.parse(calendar.now);
  const lastMs = Math.max(nowMs + LEAST_SPAN_MS, ...leases.flatMap(stretches).map(({ endMs }) => endMs));
  const aheadMs = Number(span.value) || (lastMs - nowMs) * 1.02;
  const view = { startMs: nowMs - (aheadMs * PAST) / (1 - PAST), endMs: nowMs + aheadMs };

  const count =
    total > leases.length ? `The first ${whole(leases.length)} of ${whole(total)}` : counted(total, "lease");
  const missing = unanswered.length > 0 && `, with no answer from ${unanswered.join(", ")}`;
  fill(byId("leases-count", HTMLElement), count, missing);
  fill(byId("leases-zone", HTMLElement), `times in ${FULL.resolvedOptions().timeZone}`);
  rows.style.setProperty("--now", `${PAST * 100}%`);
  byId("leases-head", HTMLElement).hidden = total === 0;
  fill(axis, ...marks(view));
  fill(
    rows,
    total === 0
      ? empty(
          missing
            ? "No zone that answers has a lease."
            : "No lease is booked. `zonecast lease create` books one.",
        )
      : element("ul", {}, ...leases.map((lease) => row(lease, view))),
  );
}

/**
 * When a lease runs. For one in the queue, that is an estimate.
 * @param {Lease} lease
 * @returns {Stretch[]}
 */
function stretches({ periods, expected_start, duration }) {
  if (periods.length === 0 && expected_start) {
    return [{ startMs: Date.parse(expected_start), endMs: Date.parse(expected_start) + duration * 1000 }];
  }
  return periods.map(({ start, end }) => ({ startMs: Date.parse(start), endMs: Date.parse(end) }));
}

/** @param {Lease} lease */
export function leaseTimes(lease) {
  const times = stretches(lease).map(({ startMs, endMs }) => FULL.formatRange(startMs, endMs));
  return times.length ? `${lease.periods.length ? "" : "About "}${times.join("; ")}` : "No time yet";
}

/**
 * @param {Lease} lease
 * @param {Stretch} view
 */
function row(lease, view) {
  const bars = stretches(lease).map(({ startMs, endMs }) => {
    const bar = element("i", { className: `run ${lease.kind} ${lease.periods.length ? "" : "estimate"}` });
    bar.style.left = `min(${percentAt(startMs, view)}%, 100% - 4px)`;
    bar.style.right = `${100 - percentAt(endMs, view)}%`;
    return bar;
  });
  const made = element(
    "li",
    { className: "lease" },
    element("b", { title: lease.id }, lease.name ?? lease.id),
    element(
      "small",
      {},
      [lease.project_id, `${whole(lease.count)} × ${lease.flavor ?? "custom"}`].filter(Boolean).join(" · "),
      ...lease.hosts.flatMap((host, at) => [at ? ", " : " on ", hostLink(host)]),
      inZone(lease.zone_path),
      element("time", {}, leaseTimes(lease)),
    ),
    lease.at_risk ? pill("at risk", "bad") : pill(lease.state, toneOf(lease.state)),
    element("div", { className: "track" }, ...bars),
  );
  return keyed(lease.id, made);
}

/**
 * @param {string} state
 * @returns {Tone}
 */
function toneOf(state) {
  if (state === "active") return "good";
  return /queued|suspend/.test(state) ? "warn" : "faint";
}

/**
 * At round times of the reader's own day.
 * @param {Stretch} view
 */
function marks(view) {
  const leastMs =
    ((view.endMs - view.startMs) * PIXELS_PER_MARK) / Math.max(axis.clientWidth, PIXELS_PER_MARK);
  const stepMs = STEPS_MS.find((step) => step >= leastMs) ?? leastMs;
  const offsetAt = (/** @type {number} */ timeMs) => new Date(timeMs).getTimezoneOffset() * MINUTE_MS;
  const found = [];
  for (let step = Math.floor((view.startMs - offsetAt(view.startMs)) / stepMs); ; step++) {
    const localMs = step * stepMs;
    const timeMs = localMs + offsetAt(localMs + offsetAt(localMs));
    const percent = percentAt(timeMs, view);
    if (percent > 97) return found;
    const mark = element("span", {}, (localMs % DAY_MS === 0 || stepMs > DAY_MS ? DAY : TIME).format(timeMs));
    mark.style.left = `${percent}%`;
    if (percent > 0) found.push(mark);
  }
}

/**
 * @param {number} timeMs
 * @param {Stretch} view
 */
function percentAt(timeMs, { startMs, endMs }) {
  return Math.round(Math.min(Math.max((timeMs - startMs) / (endMs - startMs), 0), 1) * 10_000) / 100;
}
