// What is known of one instance, request or reservation.

import { element, empty, pill } from "./dom.js";
import { amount, whole } from "./format.js";
import { historyItem } from "./history.js";
import { hostLink, instanceLink, inZone } from "./place.js";

/** @import { Server, Shown, Spec } from "./api.js" */
/** @import { Child, Tone } from "./dom.js" */

/** @type {Map<string, Tone>} */
const TONES = new Map([
  ["active", "good"],
  ["waiting", "warn"],
  ["unknown", "bad"],
  ["error", "bad"],
]);

/** @param {{state: string | null, task?: string}} instance */
export function statePills({ state, task }) {
  return [pill(state ?? "scheduled", TONES.get(state ?? "")), task && pill(task, "warn")];
}

/** @param {Shown} shown */
export function instanceTitle({ subject, id, instances, failed }) {
  return subject === "instance" ? ([...instances, ...failed][0]?.name ?? id) : `The ${subject} ${id}`;
}

/**
 * @param {Shown} shown
 * @returns {Child[]}
 */
export function instanceDetails(shown) {
  const { subject, spec, why_there, refusal, unanswered, history } = shown;
  const servers = [...shown.instances, ...shown.failed];
  return [
    ...servers.flatMap((server) => serverDetails(server, subject !== "instance")),
    servers.length === 0 && element("p", { className: "faint" }, "It holds no room."),
    refusal && element("p", { className: "bad" }, `Refused: ${refusal}`),
    unanswered.length > 0 && element("p", { className: "bad" }, `No answer from ${unanswered.join(", ")}.`),
    why_there && element("h3", {}, "Why it is there"),
    why_there && element("p", { id: "why" }, `${why_there.charAt(0).toUpperCase()}${why_there.slice(1)}.`),
    spec && element("h3", {}, "Spec"),
    spec && specTable(shown.id, spec),
    element("h3", {}, "History"),
    history.length
      ? element("ul", { className: "history" }, ...history.toReversed().map(historyItem))
      : empty("Nothing recent."),
  ];
}

/**
 * @param {Server} server
 * @param {boolean} isOneOfSeveral
 */
function serverDetails(server, isOneOfSeveral) {
  const { id, name, host, zone_path, failure, actions = [], last_move, waiting } = server;
  const failures = [
    failure?.message,
    ...actions.map(({ action, failure }) => failure && `It failed to ${action}: ${failure.message}`),
    last_move?.failure && `Its move to ${last_move.destination} failed: ${last_move.failure.message}`,
  ];
  return [
    element(
      "p",
      { className: "badges" },
      isOneOfSeveral && instanceLink(id, name),
      ...statePills(server),
      host && element("span", {}, "on ", hostLink(host), inZone(zone_path)),
      element("small", {}, server.fixed_ips.join(", ")),
    ),
    waiting && element("p", {}, `Number ${whole(waiting.place)} in the queue: ${waiting.lacks}`),
    ...failures.map((words) => words && element("p", { className: "bad" }, words)),
  ];
}

/**
 * @param {string} id
 * @param {Spec} spec
 */
function specTable(id, { size, flavor, hints = {}, image_properties = {}, ...spec }) {
  const facts = {
    Id: id,
    Size: `${amount("memory_mb", size.memory_mb)}, ${whole(size.vcpus)} vCPUs, ${amount("disk_gb", size.disk_gb)}`,
    Flavor: flavor?.name,
    Image: spec.image,
    Project: spec.project,
    "Availability zone": spec.zone,
    Group: spec.group,
    Lease: spec.lease_id,
    Priority: spec.priority,
    Preemptible: spec.is_preemptible && "yes",
  };
  const rows = [facts, flavor?.extra_specs ?? {}, image_properties, hints].flatMap((it) =>
    Object.entries(it),
  );
  const row = (/** @type {[string, unknown]} */ [key, value]) =>
    element("tr", {}, element("td", { className: "faint" }, key), element("td", {}, String(value)));
  return element("table", {}, ...rows.filter(([, value]) => value).map(row));
}
