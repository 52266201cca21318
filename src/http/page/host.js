// What is known of one host.

import { leaseTimes } from "./calendar.js";
import { element, empty, gauges, keyed, pill } from "./dom.js";
import { amount, counted, label, shareOf, usage, whole } from "./format.js";
import { statePills } from "./instance.js";
import { instanceLink } from "./place.js";
import { topologyDetails } from "./topology.js";

/** @import { Guest, HostDetail, Lease } from "./api.js" */

const GUESTS_SHOWN = 200;

/** @param {HostDetail} host */
export function hostDetails(host) {
  const { memory_mb, vcpus, disk_gb, guests, bookings, platform } = host;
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
      host.zone_path.length > 0 && pill(`zone ${host.zone_path.join("/")}`),
      ...host.aggregates.map((name) => pill(name)),
      element("small", {}, facts.filter(Boolean).join(" · ")),
    ),
    host.driver_error && element("p", { className: "bad" }, `Its driver fails: ${host.driver_error}`),
    gauges(meters),
    ...(host.topology ? topologyDetails(host.topology) : []),
    bookings.length > 0 && element("h3", {}, counted(bookings.length, "booking")),
    bookings.length > 0 && keyed("bookings", element("table", {}, ...bookings.map(bookingRow))),
    element("h3", {}, counted(host.instances, "instance")),
    keyed("guests", element("table", {}, ...guests.slice(0, GUESTS_SHOWN).map(guestRow))),
    guests.length > GUESTS_SHOWN && empty(`And ${whole(guests.length - GUESTS_SHOWN)} more.`),
    platform.traits.length > 0 && element("h3", {}, "Traits"),
    element("p", { className: "badges" }, ...platform.traits.map((trait) => pill(trait))),
  ];
}

/** @param {Lease} lease */
function bookingRow(lease) {
  const cells = [
    element("td", {}, lease.name ?? lease.id),
    element("td", { className: "faint" }, leaseTimes(lease)),
  ];
  return keyed(lease.id, element("tr", {}, ...cells));
}

/** @param {Guest} guest */
function guestRow({ id, name, project_id, flavor, size, state, task, tenure }) {
  const cells = [
    element("td", {}, instanceLink(id, name)),
    element("td", { className: "faint" }, project_id),
    element("td", { className: "faint" }, flavor ?? (size && amount("memory_mb", size.memory_mb))),
    element("td", {}, ...statePills({ state: state ?? tenure, task })),
  ];
  return keyed(id, element("tr", {}, ...cells));
}
