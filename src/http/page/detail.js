// The host or instance that is open, or while none is, the hosts that are fullest.

import { get, Refused } from "./api.js";
import { byId, element, empty, fill, gauges } from "./dom.js";
import { label, percent } from "./format.js";
import { hostDetails } from "./host.js";
import { instanceDetails, instanceTitle } from "./instance.js";
import { pause } from "./panel.js";
import { hostLink, href, shown } from "./place.js";

/** @import { Host } from "./fleet.js" */

const FULLEST_SHOWN = 8;

const panel = byId("host", HTMLElement);
const title = byId("host-title", HTMLElement);
const close = byId("host-close", HTMLButtonElement);

/** @type {() => void} */
let drawFullest = () => {};
/** @type {Element | null} What had the focus before, and gets it back. */
let opener = null;

const opened = () => shown("instance") ?? shown("host");

/**
 * @param {Host[]} fullestFirst
 * @param {string} resource
 */
export function showFullest(fullestFirst, resource) {
  const rows = fullestFirst
    .slice(0, FULLEST_SHOWN)
    .flatMap(({ name, share }) =>
      share === null ? [] : { key: name, label: hostLink(name), figure: percent(share), share },
    );
  drawFullest = () => {
    fill(title, "Fullest hosts ", element("small", {}, `by ${label(resource)}`));
    fill(panel, rows.length ? gauges(rows) : empty("A host or an instance appears here when you choose it."));
  };
  if (opened() === null && !pause("detail-card")) drawFullest();
}

/** @param {AbortSignal} signal */
export async function refreshDetail(signal) {
  const [id, name] = [shown("instance"), shown("host")];
  try {
    if (id !== null) {
      const answer = await get("instance", { id }, signal);
      fill(title, instanceTitle(answer));
      fill(panel, ...instanceDetails(answer));
    } else if (name !== null) {
      const { nodes } = await get("host", { name }, signal);
      fill(panel, ...nodes.flatMap(hostDetails));
    } else drawFullest();
  } catch (error) {
    if (!(error instanceof Refused && [400, 404].includes(error.status))) throw error;
    fill(panel, empty(`It cannot be shown: ${error.message}.`));
  }
}

/** Follows a change of the URL. The link that was followed may be far from this panel. */
export function turnToOpened() {
  const name = opened();
  close.hidden = name === null;
  if (name === null) return drawFullest();
  if (!document.activeElement?.closest("#detail-card")) opener = document.activeElement;
  fill(title, name);
  fill(panel);
  title.focus();
}

function closeDetail() {
  location.hash = href({});
  const isThere = opener instanceof HTMLElement && opener.isConnected && opener !== document.body;
  (isThere ? /** @type {HTMLElement} */ (opener) : byId("fleet-map", HTMLElement)).focus();
}

close.addEventListener("click", closeDetail);
addEventListener("keydown", ({ key }) => key === "Escape" && opened() !== null && closeDetail());
