// Draws the fleet, and lets the pointer and the keys wander over it.

import { colour, freshPen, keepDrawn } from "./canvas.js";
import { byId, element, fill } from "./dom.js";
import { Grid, LABEL_HEIGHT } from "./grid.js";
import { href, shown } from "./place.js";

/** @import { Host } from "./fleet.js" */
/** @import { Band } from "./grid.js" */

const STEPS = Array.from({ length: 8 }, (_, step) => `heat-${step}`);

const canvas = byId("fleet-map", HTMLCanvasElement);
const tip = byId("fleet-tip", HTMLElement);
const spoken = byId("fleet-spoken", HTMLElement);

/** @type {Band[]} */
let bands = [];
let grid = new Grid([], 0, 0);
/** @type {number | undefined} The id of the host that the pointer or the keys are on. */
let cursor;
/** The cells alone, so that moving the cursor over 10,000 of them costs one copy. */
const backdrop = element("canvas");

/** @param {Band[]} newBands */
export function showBands(newBands) {
  bands = newBands;
  draw();
}

function draw() {
  const ruler = freshPen(canvas);
  const labelWidth = Math.max(0, ...bands.map(({ label }) => ruler.measureText(label).width));
  grid = new Grid(bands, canvas.clientWidth, labelWidth);
  canvas.style.height = `${grid.height}px`;
  const pen = freshPen(canvas);
  const palette = new Map(
    [...STEPS, "bad", "idle", "card", "text", "faint"].map((name) => [name, colour(name)]),
  );
  const ink = (/** @type {string | undefined} */ name) =>
    (pen.fillStyle = pen.strokeStyle = palette.get(name ?? "") ?? "");
  for (const { top, label, hosts } of grid.rows) {
    ink("faint");
    pen.textAlign = "left";
    if (grid.left) pen.fillText(shortened(pen, label), 0, top + Math.max(cellSide(), LABEL_HEIGHT) / 2);
    pen.textAlign = "center";
    hosts.forEach((host, column) => drawCell(pen, ink, host, grid.left + column * grid.pitch, top));
  }
  Object.assign(backdrop, { width: canvas.width, height: canvas.height });
  if (canvas.width && canvas.height) backdrop.getContext("2d")?.drawImage(canvas, 0, 0);
  drawMarks();
}

function cellSide() {
  return grid.pitch - Math.min(3, Math.ceil(grid.pitch / 10));
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} label
 */
function shortened(pen, label) {
  let text = label.slice(0, 40);
  while (text.length > 1 && pen.measureText(text).width > grid.left - 8) text = `${text.slice(0, -2)}…`;
  return text;
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {(colour: string | undefined) => void} ink
 * @param {Host} host
 * @param {number} x
 * @param {number} y
 */
function drawCell(pen, ink, { state, share }, x, y) {
  const side = cellSide();
  const step = Math.min(Math.floor((share ?? 0) * STEPS.length), STEPS.length - 1);
  pen.beginPath();
  if (state === "up" && share === null) {
    ink("idle");
    pen.roundRect(x + 0.5, y + 0.5, side - 1, side - 1, side / 7);
    return pen.stroke();
  }
  ink({ up: STEPS[step], failing: "bad", silent: "bad", down: "bad", disabled: "idle" }[state]);
  if (side < 8) return pen.fillRect(x, y, side, side);
  pen.roundRect(x, y, side, side, side / 7);
  pen.fill();
  if (state !== "up") {
    const [near, far] = [side * 0.28, side * 0.72];
    ink("card");
    pen.stroke(new Path2D(`M${x + near} ${y + far}L${x + far} ${y + near}`));
    if (state !== "disabled") pen.stroke(new Path2D(`M${x + near} ${y + near}L${x + far} ${y + far}`));
  } else if (side >= 23 && share !== null) {
    ink(step < STEPS.length / 2 ? "text" : "card");
    pen.fillText(String(Math.floor(share * 100)), x + side / 2, y + side / 2 + 0.5);
  }
}

/** Rings the host that is open and the one under the cursor, and tells of the latter. */
function drawMarks() {
  const pen = freshPen(canvas);
  const open = shown("host");
  const pointed = grid.find(({ id }) => id === cursor);
  if (canvas.width && canvas.height) pen.drawImage(backdrop, 0, 0, canvas.clientWidth, canvas.clientHeight);
  for (const cell of [grid.find(({ name }) => name === open), pointed].flatMap((cell) => cell ?? [])) {
    pen.beginPath();
    pen.roundRect(cell.x, cell.y, cellSide(), cellSide(), cellSide() / 7);
    for (const [lineWidth, name] of /** @type {const} */ ([
      [5, "card"],
      [2, "text"],
    ])) {
      Object.assign(pen, { lineWidth, strokeStyle: colour(name) }).stroke();
    }
  }
  tip.hidden = !pointed;
  if (!pointed) return;
  const { host, x, y } = pointed;
  fill(tip, element("b", {}, host.name), ...host.describe().map((line) => element("span", {}, line)));
  tip.style.left = `${Math.max(0, Math.min(x, canvas.clientWidth - tip.offsetWidth))}px`;
  tip.style.top = `${y + grid.pitch + 6}px`;
}

/** @param {Host | undefined} host */
function point(host) {
  if (cursor === host?.id) return;
  cursor = host?.id;
  drawMarks();
}

/** @param {Host | undefined} host */
function walkTo(host) {
  point(host);
  spoken.textContent = host ? [host.name, ...host.describe()].join(". ") : "";
  tip.scrollIntoView({ block: "nearest" });
}

/** @param {Host | undefined} host */
function open(host) {
  if (host) location.hash = href({ host: host.name });
}

function startingHost() {
  const open = shown("host");
  return (grid.find(({ name }) => name === open) ?? grid.find(() => true))?.host;
}

canvas.addEventListener("pointermove", (event) => point(grid.hostAt(event.offsetX, event.offsetY)));
canvas.addEventListener("pointerleave", () => canvas.matches(":focus-visible") || point(undefined));
canvas.addEventListener("click", (event) => open(grid.hostAt(event.offsetX, event.offsetY)));
canvas.addEventListener("focus", () => canvas.matches(":focus-visible") && walkTo(startingHost()));
canvas.addEventListener("blur", () => point(undefined));
canvas.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const cell = grid.find(({ id }) => id === cursor);
  const next = grid.step(cell ?? { row: 0, column: 0 }, event.key);
  if (next) walkTo(cell ? next : startingHost());
  else if (event.key === "Enter" || event.key === " ") open(cell?.host);
  else return;
  event.preventDefault();
});
addEventListener("hashchange", drawMarks);
keepDrawn(canvas, draw);

for (const step of STEPS) {
  byId("fleet-scale", HTMLElement).appendChild(element("i")).style.background = `var(--${step})`;
}
