// Which zone is shown, and which host or instance. It lives in the URL's fragment, so that a view can be linked to.

import { element } from "./dom.js";

/** @param {"zone" | "host" | "instance"} part */
export function shown(part) {
  return new URLSearchParams(location.hash.slice(1)).get(part);
}

/** @param {{zone?: string | null, host?: string, instance?: string}} place */
export function href({ zone = shown("zone"), host, instance }) {
  return `#${new URLSearchParams({ ...(zone && { zone }), ...(host && { host }), ...(instance && { instance }) })}`;
}

/** @param {string} host */
export function hostLink(host) {
  return element("a", { href: href({ host }) }, host);
}

/**
 * It also serves for a request or a reservation.
 * @param {string} id
 * @param {string | null} name
 */
export function instanceLink(id, name) {
  return element("a", { href: href({ instance: id }), title: id }, name ?? id);
}

/**
 * Words where something is, if that is below the zone that is shown.
 * @param {string[]} zonePath
 */
export function inZone(zonePath) {
  return zonePath.length > 0 && ` in zone ${zonePath.join("/")}`;
}
