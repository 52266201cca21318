// What the zone's workers have lately decided, and why.

import { get } from "./api.js";
import { byId, Choice, element, empty, fill, pill } from "./dom.js";
import { age } from "./format.js";
import { hostLink } from "./place.js";

/** @import { Entry } from "./api.js" */
/** @import { Tone } from "./dom.js" */

/** @type {Map<string, Tone>} */
const TONES = new Map([
  ["placed", "good"],
  ["placed_in_child", "good"],
  ["active", "good"],
  ["host_up", "good"],
  ["lease_started", "good"],
  ["lease_resumed", "good"],
  ["lease_suspended", "warn"],
  ["lease_moved", "warn"],
  ["handed_back", "warn"],
  ["rescheduled", "warn"],
  ["waiting", "warn"],
  ["wait_expired", "bad"],
  ["evicting", "warn"],
  ["evacuating", "warn"],
  ["host_fenced", "bad"],
  ["fence_failed", "bad"],
  ["refused", "bad"],
  ["failed", "bad"],
  ["given_up", "bad"],
  ["command_failed", "bad"],
  ["restarted", "warn"],
  ["restart_given_up", "bad"],
  ["lease_failed", "bad"],
  ["host_silent", "bad"],
  ["host_down", "bad"],
]);

const list = byId("history", HTMLElement);
const subject = new Choice(
  "history-kind",
  [
    ["decisions", "Decisions"],
    ["refusals", "Refusals"],
    ["trouble", "Trouble"],
    ["all", "Everything"],
  ],
  // If this fails, so will the next poll, which tells of it.
  () => void refreshHistory(new AbortController().signal).catch(() => {}),
);

/** @param {AbortSignal} signal */
export async function refreshHistory(signal) {
  const isBeingRead =
    list.matches(":hover, :focus-visible, :has(:focus-visible)") && list.querySelector("li");
  byId("history-paused", HTMLElement).hidden = !isBeingRead;
  if (isBeingRead) return;
  const of = subject.value;
  const { entries } = await get("history", { of }, signal);
  if (of !== subject.value) return;
  fill(
    list,
    entries.length
      ? element("ul", {}, ...entries.map(item))
      : empty("Nothing of this kind has happened lately."),
  );
}

/** @param {Entry} entry */
function item({
  age_seconds,
  kind,
  request_id,
  instance,
  count,
  name,
  flavor,
  project_id,
  host,
  zone,
  explanation,
}) {
  const what = name ?? instance;
  const facts = [flavor, project_id].filter(Boolean).join(", ");
  // A child's host is not this zone's to show.
  const where = zone
    ? [host, `zone ${zone}`].filter(Boolean).join(" in ")
    : host && Object.assign(hostLink(host), { tabIndex: -1 });
  return element(
    "li",
    {},
    element("time", {}, age(age_seconds)),
    pill(kind.replaceAll("_", " "), TONES.get(kind)),
    element(
      "p",
      { title: [instance, request_id].filter(Boolean).join("\n") },
      what && element("b", {}, count > 1 ? `${count} × ${what}` : what),
      facts && element("span", { className: "faint" }, ` ${facts}`),
      what && where && " → ",
      where,
    ),
    element("small", {}, explanation),
  );
}

// The list is one stop for Tab, not fifty. Past its first or last link, an arrow scrolls it.
list.addEventListener("keydown", (event) => {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const links = [...list.querySelectorAll("a")];
  const next = step && links[links.findIndex((link) => link === event.target) + step];
  if (!next) return;
  next.focus();
  event.preventDefault();
});
