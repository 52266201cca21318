// What the zone's workers have lately decided, and why.

import { get } from "./api.js";
import { byId, Choice, element, empty, fill, keyed, pill } from "./dom.js";
import { age } from "./format.js";
import { hostLink, instanceLink } from "./place.js";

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
  ["crashed", "bad"],
  ["lease_at_risk", "bad"],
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

/** New entries would push away what is being read. */
export function isHistoryInUse() {
  const isPointedAt = list.matches(":hover") && matchMedia("(hover: hover)").matches;
  const isInUse = isPointedAt || list.scrollTop > 0 || list.matches(":focus-visible, :has(:focus-visible)");
  return isInUse && list.querySelector("li") !== null;
}

/** @param {AbortSignal} signal */
export async function refreshHistory(signal) {
  const of = subject.value;
  const { entries } = await get("history", { of }, signal);
  if (of !== subject.value) return;
  fill(
    list,
    entries.length
      ? element("ul", { className: "history" }, ...entries.map(historyItem))
      : empty("Nothing of this kind has happened lately."),
  );
}

/** @param {Entry} entry */
export function historyItem(entry) {
  const { kind, action, request_id, instance, count, name, host, zone } = entry;
  const facts = [entry.flavor, entry.project_id].filter(Boolean).join(", ");
  const id = count > 1 ? (request_id ?? instance) : (instance ?? request_id);
  const what = name ?? instance ?? request_id;
  const link = (/** @type {HTMLElement} */ made) => Object.assign(made, { tabIndex: -1 });
  const row = element(
    "li",
    {},
    element("time", {}, age(entry.age_seconds)),
    pill(kind.replaceAll("_", " "), TONES.get(kind)),
    element(
      "p",
      { title: [instance, request_id].filter(Boolean).join("\n") },
      action && `${action} of `,
      what && element("b", {}, count > 1 && `${count} × `, id ? link(instanceLink(id, what)) : what),
      facts && element("span", { className: "faint" }, ` ${facts}`),
      what && (host || zone) && (action ? " on " : " → "),
      host && link(hostLink(host)),
      zone && `${host ? " in " : ""}zone ${zone}`,
    ),
    element("small", {}, entry.explanation),
  );
  return keyed(`${zone} ${entry.number}`, row);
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
