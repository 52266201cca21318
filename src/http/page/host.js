// The host that is open, or while none is, those that are fullest.

import { get, Refused } from "./api.js";
import { byId, element, empty, fill, gauges, pill } from "./dom.js";
import { amount, counted, label, percent, shareOf, usage, whole } from "./format.js";
import { hostLink, href, shown } from "./place.js";
import { topologyDetails } from "./topology.js";

/** @import { Guest, HostDetail } from "./api.js" */
/** @import { Host } from "./fleet.js" */

const FULLEST_SHOWN = 8;
const GUESTS_SHOWN = 200;

const panel = byId("host", HTMLElement);
const title = byId("host-title", HTMLElement);
const close = byId("host-close", HTMLButtonElement);

/** @type {() => void} */
let drawFullest = () => {};

/**
 * @param {Host[]} fullestFirst
 * @param {string} resource
 */
export function showFullest(fullestFirst, resource) {
  const rows = fullestFirst
    .slice(0, FULLEST_SHOWN)
    .flatMap(({ name, share }) =>
      share === null ? [] : { label: hostLink(name), figure: percent(share), share },
    );
  drawFullest = () => {
    fill(title, "Fullest hosts ", element("small", {}, `by ${label(resource)}`));
    fill(panel, rows.length ? gauges(rows) : empty("A host's instances appear here when you choose it."));
  };
  if (shown("host") === null) drawFullest();
}

/** @param {AbortSignal} signal */
export async function refreshHost(signal) {
  const name = shown("host");
  close.hidden = name === null;
  if (name === null) return drawFullest();
  try {
    const { nodes } = await get("host", { name }, signal);
    fill(panel, ...nodes.flatMap(details));
  } catch (error) {
    if (!(error instanceof Refused && error.status === 404)) throw error;
    fill(panel, empty("This zone has no such host."));
  }
  // The link that was followed may be far from this panel.
  if (title.textContent !== name) title.scrollIntoView({ block: "nearest" });
  fill(title, name);
}

/** @param {HostDetail} host */
function details(host) {
  const { memory_mb, vcpus, disk_gb, guests, platform } = host;
  const meters = Object.entries({ memory_mb, vcpus, disk_gb, ...host.resources }).flatMap(([name, meter]) => {
    if (!meter) return [];
    const share = meter.limit === null ? 0 : shareOf(meter.used, meter.limit);
    return { label: label(name), figure: usage(name, meter.used, meter.limit), share };
  });
  const facts = [
    host.report_age_s !== null && `Reported ${whole(host.report_age_s)} s ago`,
    host.disabled_reason && `disabled: ${host.disabled_reason}`,
    host.failed_builds && counted(host.failed_builds, "failed build"),
    platform.hypervisor_type,
    host.host_ip,
  ];
  return [
    element(
      "p",
      { className: "badges" },
      pill(host.state, host.state === "up" ? "good" : host.state === "disabled" ? "warn" : "bad"),
      host.node && host.node !== host.host && pill(`node ${host.node}`),
      ...host.aggregates.map((name) => pill(name)),
      element("small", {}, facts.filter(Boolean).join(" · ")),
    ),
    gauges(meters),
    ...(host.topology ? topologyDetails(host.topology) : []),
    element("h3", {}, counted(guests.length, "instance")),
    element("table", {}, ...guests.slice(0, GUESTS_SHOWN).map(guestRow)),
    guests.length > GUESTS_SHOWN && empty(`And ${whole(guests.length - GUESTS_SHOWN)} more.`),
    platform.traits.length > 0 && element("h3", {}, "Traits"),
    element("p", { className: "badges" }, ...platform.traits.map((trait) => pill(trait))),
  ];
}

/** @param {Guest} guest */
function guestRow({ id, name, project_id, flavor, size, state, tenure }) {
  return element(
    "tr",
    {},
    element("td", { title: id }, name ?? id),
    element("td", { className: "faint" }, project_id),
    element("td", { className: "faint" }, flavor ?? (size && amount("memory_mb", size.memory_mb))),
    element("td", { className: state === "active" ? "good" : "faint" }, state ?? tenure),
  );
}

function closeHost() {
  location.hash = href({});
}

close.addEventListener("click", () => {
  closeHost();
  byId("fleet-map", HTMLElement).focus();
});
addEventListener("keydown", ({ key }) => key === "Escape" && shown("host") !== null && closeHost());
