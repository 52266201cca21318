// The zone's problems, its figures, and its refusals by cause.

import { byId, element, empty, fill, gauges, keyed, meter } from "./dom.js";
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
export function showProblems({ problems }) {
  byId("problems-card", HTMLElement).hidden = problems.length === 0;
  const items = problems.map(({ kind, zone_path = [], what, cure }) => {
    const zone = zone_path.length > 0 && `In zone ${zone_path.join("/")}, `;
    return keyed(
      `${kind} ${zone}`,
      element("li", {}, element("b", {}, zone, what), element("small", {}, cure)),
    );
  });
  fill(byId("problems", HTMLElement), ...items);
}

/**
 * They are those of the zone and all below it.
 * @param {Overview} overview
 */
export function showFigures(overview) {
  const { hosts, instances, overdue_claims, resources } = overview.tree;
  const { worker } = overview;
  const isPartial = overview.problems.some(({ kind }) => kind === "child_down");
  const troubles = Object.entries(hosts).filter(([state, count]) => state !== "up" && count > 0);
  const away = element(
    "span",
    { className: hosts.failing + hosts.silent + hosts.down > 0 || isPartial ? "bad" : "" },
    [
      ...troubles.map(([state, count]) => `${whole(count)} ${state}`),
      ...(isPartial ? ["without a child zone's"] : []),
    ].join(", ") || "None silent",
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
}

/**
 * Their order is fixed, so that no row moves.
 * @param {Overview} overview
 */
export function showRefusals({ refusals }) {
  const causes = Object.entries(refusals).filter(([, count]) => count > 0);
  const total = causes.reduce((sum, [, count]) => sum + count, 0);
  const rows = causes.map(([cause, count]) => ({
    key: cause,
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
function shortages({ tree: { waiting, evicting, evacuating }, events }) {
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
  const card = element(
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
  return keyed(title, card);
}
