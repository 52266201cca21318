// Chooses, orders and groups the hosts of the heat map.

import { byId, Choice, fill } from "./dom.js";
import { counted, label, percent, shareOf, usage, whole } from "./format.js";
import { showBands } from "./heatmap.js";
import { showFullest } from "./detail.js";

/** @import { Hosts } from "./api.js" */
/** @import { Band } from "./grid.js" */

/** The rest share one band. */
const MAX_BANDS = 24;
const BY_NAME = new Intl.Collator(undefined, { numeric: true });

const NO_HOSTS = "No host has reported to this zone. Run “zonecast node” on a machine, and it appears here.";
const ONLY_CHILDREN = "This zone has no hosts of its own. Its children have them: search for one by name.";

/** One row of the API's columns. */
export class Host {
  /** @type {number | null} How full it is of the chosen resource, if it has a limit. */
  share = null;

  /**
   * @param {Hosts} columns
   * @param {number} id
   */
  constructor(columns, id) {
    this.columns = columns;
    this.id = id;
    this.name = columns.name[id] ?? "";
    this.state = columns.state[id] ?? "silent";
    this.aggregates = columns.aggregates[id]?.join(", ") ?? "";
  }

  /** Each resource that it has a limit on. */
  gauges() {
    return this.columns.resources.flatMap(({ name, allocated, capacity }) => {
      const [used, limit] = [allocated[this.id] ?? 0, capacity[this.id] ?? null];
      return limit === null ? [] : [{ name, used, limit, share: shareOf(used, limit) }];
    });
  }

  describe() {
    const node = this.columns.node[this.id] ?? this.name;
    return [
      ...(node === this.name ? [] : [`node ${node}`]),
      `${this.state}, ${counted(this.columns.instances[this.id] ?? 0, "instance")}`,
      ...this.gauges().map(
        ({ name, used, limit, share }) => `${label(name)} ${percent(share)}: ${usage(name, used, limit)}`,
      ),
    ];
  }
}

/** @type {Record<string, (host: Host) => string>} */
const GROUPINGS = {
  aggregates: (host) => host.aggregates || "no aggregate",
  family: (host) => host.name.replace(/[-_]?\d*(\..*)?$/, "") || "others",
  state: (host) => host.state,
  none: () => "",
};

const grouping = byId("fleet-group", HTMLSelectElement);
const order = byId("fleet-sort", HTMLSelectElement);
const resource = new Choice("fleet-resource", [], arrange);

/** @type {Host[]} In order of name. */
let hosts = [];
let hasChildren = false;
/** @type {string[]} Those of the search. */
let words = [];

/**
 * @param {Hosts} columns
 * @param {boolean} isParent
 */
export function showFleet(columns, isParent) {
  hasChildren = isParent;
  resource.offer(columns.resources.map(({ name }) => [name, label(name)]));
  hosts = columns.name.map((_, id) => new Host(columns, id)).sort((a, b) => BY_NAME.compare(a.name, b.name));
  arrange();
}

/**
 * Shows only the hosts that a search matches, and returns them.
 * @param {string} text
 */
export function filterFleet(text) {
  words = text.toLowerCase().split(/\s+/).filter(Boolean);
  return arrange();
}

function arrange() {
  const chosen = resource.value;
  const found = hosts.filter(({ name, state, aggregates }) => {
    const text = `${name} ${state} ${aggregates}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  for (const host of found) host.share = host.gauges().find(({ name }) => name === chosen)?.share ?? null;
  const fullestFirst = found.toSorted((a, b) => (b.share ?? -1) - (a.share ?? -1));
  const ordered = { fullest: fullestFirst, emptiest: fullestFirst.toReversed() }[order.value] ?? found;

  const nothing = byId("fleet-empty", HTMLElement);
  nothing.hidden = hosts.length > 0 || words.length > 0;
  fill(nothing, hasChildren ? ONLY_CHILDREN : NO_HOSTS);
  const part = words.length ? `${whole(found.length)} of ` : "";
  fill(byId("fleet-count", HTMLElement), part + counted(hosts.length, "host"));
  showBands(banded(ordered));
  showFullest(fullestFirst, chosen);
  return found;
}

/**
 * @param {Host[]} ordered
 * @returns {Band[]}
 */
function banded(ordered) {
  const groups = Map.groupBy(ordered, (host) => GROUPINGS[grouping.value]?.(host) ?? "");
  const bands = [...groups].map(([label, hosts]) => ({ label, hosts }));
  bands.sort((a, b) => BY_NAME.compare(a.label, b.label));
  if (bands.length <= MAX_BANDS) return bands;
  const rest = bands.splice(MAX_BANDS - 1);
  return [...bands, { label: `${whole(rest.length)} more`, hosts: rest.flatMap((band) => band.hosts) }];
}

for (const control of [grouping, order]) control.addEventListener("input", arrange);
