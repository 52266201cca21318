// The tree of zones.

import { byId, element, empty, fill, keyed, pill } from "./dom.js";
import { amount, counted, whole } from "./format.js";
import { href, shown } from "./place.js";

/** @import { Branch, Survey, Zones } from "./api.js" */

/** @param {Zones} zones */
export function showZones({ tree, served }) {
  const root = {
    name: tree.name,
    health: "up",
    handed: { waiting: 0, overdue: 0 },
    problem: null,
    zone: tree,
  };
  fill(
    byId("zones", HTMLElement),
    branches([root], served),
    tree.children.length === 0 && empty("This zone has no child zones."),
  );
}

/**
 * @param {Branch[]} children
 * @param {string[]} served The zones whose hosts this server can show.
 * @returns {HTMLElement}
 */
function branches(children, served) {
  const items = children.map(({ name, health, handed, problem, zone }) => {
    const free =
      zone?.hosts && `${amount("memory_mb", zone.free.memory_mb)} and ${whole(zone.free.vcpus)} vCPUs free`;
    const notes = [
      ...(zone ? subtotals(zone) : []),
      free,
      problem !== health && problem,
      handed.waiting && `${whole(handed.waiting)} waiting`,
      handed.overdue && `${whole(handed.overdue)} overdue`,
    ];
    const problems = zone ? problemCount(zone) : 0;
    const isLinked = served.length > 1 && served.includes(name);
    const row = element(
      "div",
      { className: "zone", ariaCurrent: String(name === (shown("zone") ?? served[0])) },
      isLinked ? element("a", { href: href({ zone: name }) }, name) : element("span", {}, name),
      problems > 0
        ? pill(counted(problems, "problem"), "bad")
        : pill(health, health === "up" ? "good" : "bad"),
      element("small", {}, notes.filter(Boolean).join(" · ")),
    );
    return keyed(
      name,
      element("li", {}, row, zone && zone.children.length > 0 && branches(zone.children, served)),
    );
  });
  return element("ul", {}, ...items);
}

/**
 * @param {Survey} zone
 * @returns {Survey[]} It, and those below it that have answered.
 */
function withThoseBelow(zone) {
  return [zone, ...zone.children.flatMap((child) => (child.zone ? withThoseBelow(child.zone) : []))];
}

/** @param {Survey} zone */
function problemCount(zone) {
  const isAmiss = (/** @type {Branch} */ child) => child.health !== "up" || child.handed.overdue > 0;
  return withThoseBelow(zone).flatMap(({ problems, children }) => [...problems, ...children.filter(isAmiss)])
    .length;
}

/** @param {Survey} zone */
function subtotals(zone) {
  const sum = (/** @type {(zone: Survey) => number} */ figure) =>
    withThoseBelow(zone).reduce((total, each) => total + figure(each), 0);
  const others = /** @type {const} */ (["disabled", "failing", "silent", "down"]).map((state) => {
    const count = sum(({ totals }) => totals.hosts[state] ?? 0);
    return count > 0 && `${whole(count)} ${state}`;
  });
  return [
    `${counted(
      sum(({ hosts }) => hosts),
      "host",
    )} up`,
    ...others,
    counted(
      sum(({ totals }) => totals.instances),
      "instance",
    ),
    counted(
      sum(({ totals }) => Object.values(totals.leases).reduce((a, b) => a + b, 0)),
      "lease",
    ),
  ];
}
