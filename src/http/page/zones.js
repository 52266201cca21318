// The tree of zones.

import { byId, element, empty, fill, pill } from "./dom.js";
import { amount, counted, whole } from "./format.js";
import { href, shown } from "./place.js";

/** @import { Branch, Zones } from "./api.js" */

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
      zone && (zone.hosts ? counted(zone.hosts, "host") : "No hosts of its own"),
      free,
      problem !== health && problem,
      handed.waiting && `${whole(handed.waiting)} waiting`,
      handed.overdue && `${whole(handed.overdue)} overdue`,
    ];
    const isLinked = served.length > 1 && served.includes(name);
    const row = element(
      "div",
      { className: "zone", ariaCurrent: String(name === (shown("zone") ?? served[0])) },
      isLinked ? element("a", { href: href({ zone: name }) }, name) : element("span", {}, name),
      pill(health, health !== "up" ? "bad" : handed.overdue ? "warn" : "good"),
      element("small", {}, notes.filter(Boolean).join(" · ")),
    );
    return element("li", {}, row, zone && zone.children.length > 0 && branches(zone.children, served));
  });
  return element("ul", {}, ...items);
}
