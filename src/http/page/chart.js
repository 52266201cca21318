// Lines over time, with a key that reads out the newest values, or those under the cursor.

import { colour, freshPen, keepDrawn } from "./canvas.js";
import { byId, element, fill } from "./dom.js";
import { clock } from "./format.js";

/**
 * @typedef {{label: string, colour: string, dash?: number[]}} Line
 * @typedef {{timeMs: number, values: (number | null)[]}} Point A value for each line.
 */

const MARGIN = { left: 48, right: 4, top: 8, bottom: 20 };

export class Chart {
  /** @type {Point[]} */
  #points = [];
  /** @type {number | undefined} The place of the point that is read out. */
  #cursor;

  /**
   * @param {string} id
   * @param {Line[]} lines
   * @param {(value: number) => string} format
   * @param {string} whenEmpty
   */
  constructor(id, lines, format, whenEmpty) {
    this.canvas = byId(id, HTMLCanvasElement);
    this.key = byId(`${id}-key`, HTMLElement);
    this.lines = lines;
    this.format = format;
    this.whenEmpty = whenEmpty;
    keepDrawn(this.canvas, () => this.#draw());
    this.canvas.addEventListener("pointermove", ({ offsetX }) => {
      this.#point(this.#points.findIndex(({ timeMs }) => this.#x(timeMs) >= offsetX - 2));
    });
    this.canvas.addEventListener("keydown", ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (step) this.#point(Math.max(0, (this.#cursor ?? this.#points.length) + step));
    });
    for (const leaving of ["pointerleave", "blur"])
      this.canvas.addEventListener(leaving, () => this.#point());
  }

  /** @param {Point[]} points */
  show(points) {
    this.#points = points;
    this.#draw();
  }

  /** @param {number} [place] */
  #point(place) {
    this.#cursor = place !== undefined && this.#points[place] ? place : undefined;
    this.#draw();
  }

  /** @param {number} timeMs */
  #x(timeMs) {
    const [first, last] = [this.#points[0]?.timeMs ?? 0, this.#points.at(-1)?.timeMs ?? 0];
    const width = this.canvas.clientWidth - MARGIN.left - MARGIN.right;
    return MARGIN.left + (last > first ? (timeMs - first) / (last - first) : 1) * width;
  }

  #draw() {
    const pen = freshPen(this.canvas);
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const highest = Math.max(0, ...this.#points.flatMap(({ values }) => values.map((value) => value ?? 0)));
    const top = roundedUp(highest);
    const y = (/** @type {number} */ value) =>
      MARGIN.top + (1 - value / top) * (height - MARGIN.top - MARGIN.bottom);
    const pointed = this.#points[this.#cursor ?? -1];
    this.#readOut(pointed);

    Object.assign(pen, { fillStyle: colour("faint"), strokeStyle: colour("line"), textAlign: "center" });
    if (!highest) return pen.fillText(this.whenEmpty, width / 2, height / 2);
    pen.textAlign = "right";
    for (const value of [0, top / 2, top]) {
      pen.stroke(new Path2D(`M${MARGIN.left} ${Math.round(y(value)) + 0.5}H${width}`));
      pen.fillText(value ? this.format(value) : "0", MARGIN.left - 8, y(value));
    }
    pen.fillText(clock(this.#points.at(-1)?.timeMs ?? 0), width, height - 6);
    pen.textAlign = "left";
    pen.fillText(clock(this.#points[0]?.timeMs ?? 0), MARGIN.left, height - 6);
    pen.strokeStyle = colour("idle");
    if (pointed) pen.stroke(new Path2D(`M${this.#x(pointed.timeMs)} ${y(top)}V${y(0)}`));

    Object.assign(pen, { lineWidth: 1.75, lineJoin: "round" });
    for (const [index, line] of this.lines.entries()) {
      pen.fillStyle = pen.strokeStyle = colour(line.colour);
      pen.setLineDash(line.dash ?? []);
      for (const run of this.#runs(index)) {
        const path = `M${run.map(([x, value]) => `${x} ${y(value)}`).join("L")}`;
        const [x, value] = run[0] ?? [0, 0];
        if (run.length === 1) pen.fillRect(x - 1.5, y(value) - 1.5, 3, 3);
        pen.stroke(new Path2D(path));
        pen.globalAlpha = 0.1;
        if (index === 0) pen.fill(new Path2D(`${path}V${y(0)}H${x}Z`));
        pen.globalAlpha = 1;
      }
    }
  }

  /**
   * A line's stretches between the times at which it has no value.
   * @param {number} index
   */
  #runs(index) {
    /** @type {[x: number, value: number][][]} */
    const runs = [[]];
    for (const { timeMs, values } of this.#points) {
      const value = values[index] ?? null;
      if (value === null) runs.push([]);
      else runs.at(-1)?.push([this.#x(timeMs), value]);
    }
    return runs.filter((run) => run.length);
  }

  /** @param {Point | undefined} pointed */
  #readOut(pointed) {
    const keys = this.lines.map((line, index) => {
      const value = (pointed ?? this.#points.at(-1))?.values[index] ?? null;
      const stroke = element("i", { className: "stroke" });
      stroke.style.borderTop = `2px ${line.dash ? "dotted" : "solid"} var(--${line.colour})`;
      const figure = element("b", {}, value === null ? "–" : this.format(value));
      return element("span", { className: "key" }, stroke, line.label, figure);
    });
    fill(this.key, ...keys, pointed && clock(pointed.timeMs));
  }
}

/**
 * The next number that is round, and whose half is too.
 * @param {number} value
 */
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 3, 4, 6, 8].find((digit) => digit * power >= value) ?? 10) * power;
}
