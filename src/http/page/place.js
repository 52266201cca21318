// Which zone and host are shown. It lives in the URL's fragment, so that a view can be linked to.

import { element } from "./dom.js";

/** @param {"zone" | "host"} part */
export function shown(part) {
  return new URLSearchParams(location.hash.slice(1)).get(part);
}

/** @param {{zone?: string | null, host?: string}} place */
export function href({ zone = shown("zone"), host }) {
  return `#${new URLSearchParams({ ...(zone && { zone }), ...(host && { host }) })}`;
}

/** @param {string} host */
export function hostLink(host) {
  return element("a", { href: href({ host }) }, host);
}
