// Finds hosts, instances and requests, anywhere in the tree.

import { get } from "./api.js";
import { byId, element, fill, pill } from "./dom.js";
import { filterFleet } from "./fleet.js";
import { whole } from "./format.js";
import { hostLink, href, instanceLink, inZone } from "./place.js";

/** @import { Match, Matches } from "./api.js" */

/** The server is asked once the typing has paused for this long. */
const TYPING_MS = 200;

const box = byId("fleet-search", HTMLInputElement);
const results = byId("matches", HTMLElement);

let asking = new AbortController();

/**
 * Narrows the map at once, and lists what else the text names.
 * @param {number} delayMs
 * @returns {Promise<Matches | undefined>} Nothing, if it failed or the text has changed.
 */
async function search(delayMs) {
  asking.abort();
  const { signal } = (asking = new AbortController());
  const [text, hosts] = [box.value.trim(), filterFleet(box.value)];
  if (!text) return void fill(results);
  await new Promise((wake) => setTimeout(wake, delayMs));
  try {
    const found = await get("search", { text }, signal);
    show(found, text, hosts.length > 0);
    return found;
  } catch {
    if (!signal.aborted) fill(results, element("p", { className: "bad" }, "The search has failed."));
    return undefined;
  }
}

/**
 * @param {Matches} found
 * @param {string} text
 * @param {boolean} isOnMap Some of this zone's hosts match.
 */
function show({ matches, total, unanswered }, text, isOnMap) {
  const listed = matches.filter(({ kind, zone_path }) => kind !== "host" || zone_path.length > 0);
  const notes = [
    total === 0 && !isOnMap && `Nothing matches “${text}”.`,
    listed.length > 0 && total > matches.length && `Some of the ${whole(total)} matches are left out.`,
    unanswered.length > 0 && `No answer from ${unanswered.join(", ")}.`,
  ].filter(Boolean);
  fill(
    results,
    listed.length > 0 && element("ul", {}, ...listed.map(item)),
    notes.length > 0 && element("p", { className: "faint" }, notes.join(" ")),
  );
}

/** @param {Match} match */
function item({ kind, id, name, host, zone_path }) {
  const link = kind === "host" ? hostLink(id) : instanceLink(id, name);
  return element(
    "li",
    {},
    pill(kind),
    " ",
    link,
    element("small", {}, host && ` on ${host}`, inZone(zone_path)),
  );
}

/** An exact name wins, and so does the only match. Otherwise the keys go on among the matches. */
async function openBest() {
  const [text, hosts] = [box.value.trim().toLowerCase(), filterFleet(box.value)];
  const named = hosts.find(({ name }) => name.toLowerCase() === text);
  if (named) return open(href({ host: named.name }));
  if (hosts.length > 0) byId("fleet-map", HTMLElement).focus();
  const { matches = [], total = 0 } = (await search(0)) ?? {};
  const [best, rival] = total === 1 ? matches : matches.filter(({ is_exact }) => is_exact);
  if (best && !rival) open(href(best.kind === "host" ? { host: best.id } : { instance: best.id }));
  else if (hosts.length === 0 || best) results.querySelector("a")?.focus();
}

/** @param {string} hash */
function open(hash) {
  location.hash = hash;
  byId("host-title", HTMLElement).focus();
}

box.addEventListener("input", () => void search(TYPING_MS));
addEventListener("keydown", (event) => {
  if (event.key === "/" && !(event.target instanceof HTMLInputElement && event.target.type !== "radio")) {
    box.value = "";
    box.focus();
    void search(0);
  } else if (event.key === "Enter" && event.target === box) {
    void openBest();
  } else return;
  event.preventDefault();
});
