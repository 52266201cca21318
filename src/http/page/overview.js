// The zone's figures, and its refusals by cause.

import { byId, element, empty, fill, gauges, meter } from "./dom.js";
import { counted, duration, label, percent, usage, whole } from "./format.js";

/** @import { Overview } from "./api.js" */
/** @import { Child } from "./dom.js" */

const CAUSES = new Map([
  ["ram", "Short of RAM"],
  ["vcpus", "Short of vCPUs"],
  ["disk", "Short of disk"],
  ["quota", "Over quota"],
  ["group", "Server group's rule"],
  ["cells", "NUMA cells"],
  ["devices", "PCI devices"],
  ["no_live_host", "No live host"],
  ["attempts", "No attempt left"],
  ["filter", "Another filter"],
  ["other", "Other"],
]);

/** @param {Overview} overview */
export function showOverview(overview) {
  const { hosts, instances, overdue_claims, resources, refusals, worker } = overview;
  const troubles = Object.entries(hosts).filter(([state, count]) => state !== "up" && count > 0);
  const away = element(
    "span",
    { className: hosts.silent + hosts.down > 0 ? "bad" : "" },
    troubles.map(([state, count]) => `${whole(count)} ${state}`).join(", ") || "None silent",
  );
  const overdue =
    overdue_claims > 0 && element("span", { className: "warn" }, counted(overdue_claims, "overdue claim"));
  const disagreements =
    worker.disagreements > 0 &&
    element("span", { className: "bad" }, counted(worker.disagreements, "ledger disagreement"));
  fill(
    byId("figures", HTMLElement),
    figure("Hosts up", whole(hosts.up), away),
    figure("Instances", whole(instances), overdue || "No overdue claims"),
    ...shortages(overview),
    ...resources.map(({ name, allocated, capacity }) =>
      capacity > 0
        ? figure(
            label(name),
            percent(allocated / capacity),
            usage(name, allocated, capacity),
            allocated / capacity,
          )
        : figure(label(name), "–", "None in service"),
    ),
    figure("Journal lag", duration(worker.journal_lag_seconds), disagreements || "No ledger disagreements"),
  );

  const causes = Object.entries(refusals)
    .filter(([, count]) => count > 0)
    .sort(([, a], [, b]) => b - a);
  const total = causes.reduce((sum, [, count]) => sum + count, 0);
  const rows = causes.map(([cause, count]) => ({
    label: CAUSES.get(cause) ?? cause,
    figure: whole(count),
    share: count / total,
    tone: /** @type {const} */ ("bad"),
  }));
  fill(byId("refusals", HTMLElement), total ? gauges(rows) : empty("No request has been refused."));
}

/**
 * The figures of a zone that is full, or has lost hosts. A count stays once shown, so the row does not jump.
 * @param {Overview} overview
 */
function shortages({ waiting, evicting, evacuating, events }) {
  const figures = [];
  if (waiting > 0) {
    const lost = element("span", { className: "bad" }, `${whole(evacuating)} lost with a host`);
    figures.push(figure("Waiting", whole(waiting), evacuating > 0 ? lost : "For room or quota"));
  }
  const notices = events.evicting ?? 0;
  if (evicting + notices > 0) {
    figures.push(figure("Being evicted", whole(evicting), `${counted(notices, "notice")} so far`));
  }
  const [fenced, failed] = [events.host_fenced ?? 0, events.fence_failed ?? 0];
  if (fenced + failed > 0) {
    const failures = element("span", { className: "bad" }, `${counted(failed, "attempt")} failed`);
    figures.push(figure("Hosts fenced", whole(fenced), failed > 0 ? failures : "No attempt failed"));
  }
  return figures;
}

/**
 * @param {string} title
 * @param {string} value
 * @param {Child} note
 * @param {number} [share]
 */
function figure(title, value, note, share) {
  return element(
    "div",
    { className: "card" },
    element("h2", {}, title),
    element(
      "div",
      { className: "figure" },
      element("strong", {}, value),
      share !== undefined && meter(share),
    ),
    element("p", {}, note),
  );
}
