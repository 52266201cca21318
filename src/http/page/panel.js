// What every panel has in common: it holds still while it is read, and says when it is out of date.

import { byId, element } from "./dom.js";

/** A finger cannot rest on what it reads, so a panel holds still for this long after a touch. */
const TOUCH_MS = 10_000;

/** @type {{target: EventTarget | null, untilMs: number}} */
let touch = { target: null, untilMs: 0 };

/**
 * Says whether a panel is being read, and if so tells the reader that it is paused.
 * @param {string} id
 * @param {boolean} isInUse A panel may have signs of its own.
 */
export function pause(id, isInUse = false) {
  const [panel, selection] = [byId(id, HTMLElement), getSelection()];
  const isSelected = selection?.isCollapsed === false && selection.containsNode(panel, true);
  const isTouched =
    Date.now() < touch.untilMs && touch.target instanceof Node && panel.contains(touch.target);
  return panel.classList.toggle("paused", isInUse || isSelected || isTouched);
}

/**
 * Says why a panel is out of date, or with no words, that it no longer is.
 * @param {string} id
 * @param {string} words
 */
export function showFault(id, words) {
  const panel = byId(id, HTMLElement);
  const note = panel.querySelector(":scope > .fault");
  if ((note?.textContent ?? "") === words) return;
  note?.remove();
  if (words) panel.querySelector("header")?.after(element("p", { className: "fault bad" }, words));
  panel.classList.toggle("stale", words !== "");
}

for (const kind of ["touchstart", "touchmove"]) {
  addEventListener(kind, ({ target }) => (touch = { target, untilMs: Date.now() + TOUCH_MS }));
}

// A link to an anchor would change the view, so the way past a long list is a button.
addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement && target.matches(".skip"))) return;
  byId(target.dataset.to ?? "", HTMLElement).focus();
});
