// The charts of rates and latency.

import { Chart } from "./chart.js";
import { Choice } from "./dom.js";
import { duration, rate } from "./format.js";

/** @import { Sample } from "./api.js" */

/** As long as the server keeps them. */
const KEPT_MS = 3_600_000;
const MAX_POINTS = 90;

const rates = new Chart(
  "rates",
  [
    { label: "Placed", colour: "accent" },
    { label: "Gone", colour: "faint", dash: [2, 3] },
    { label: "Refused", colour: "bad" },
  ],
  rate,
  "Nothing has happened in this time.",
);
const latency = new Chart(
  "latency",
  [
    { label: "Median", colour: "accent" },
    { label: "99th percentile", colour: "warn", dash: [2, 3] },
  ],
  duration,
  "This worker has had no request in this time.",
);
const minutes = new Choice(
  "span",
  [
    ["5", "5m"],
    ["15", "15m"],
    ["60", "1h"],
  ],
  draw,
);

/** @type {Sample[]} */
let samples = [];

/** The time of the newest sample that is held. */
export const newestMs = () => samples.at(-1)?.time_ms ?? 0;

export function forgetTrends() {
  samples = [];
}

/** @param {Sample[]} fresh */
export function addSamples(fresh) {
  samples.push(...fresh.filter(({ time_ms }) => time_ms > newestMs()));
  samples = latest(KEPT_MS);
  draw();
}

/** @param {number} spanMs */
function latest(spanMs) {
  return samples.filter(({ time_ms }) => time_ms > newestMs() - spanMs);
}

function draw() {
  const shown = latest(Number(minutes.value) * 60_000);
  // Steps are fixed in time, so that the lines keep their shape as they slide.
  const stepMs = 2000 * Math.ceil(shown.length / MAX_POINTS);
  const steps = [...Map.groupBy(shown, ({ time_ms }) => Math.floor(time_ms / stepMs)).values()];
  const points = (/** @type {(step: Sample[]) => (number | null)[]} */ values) =>
    steps.map((step) => ({ timeMs: step.at(-1)?.time_ms ?? 0, values: values(step) }));
  rates.show(
    points((step) => [
      mean(known(step, "placed_per_second")),
      mean(known(step, "gone_per_second")),
      mean(known(step, "refused_per_second")),
    ]),
  );
  latency.show(points((step) => [mean(known(step, "p50_seconds")), worst(known(step, "p99_seconds"))]));
}

/**
 * @param {Sample[]} step
 * @param {keyof Sample} field
 */
const known = (step, field) => step.flatMap((sample) => sample[field] ?? []);

/** @param {number[]} values */
const mean = (values) => (values.length ? values.reduce((a, b) => a + b) / values.length : null);

/** @param {number[]} values */
const worst = (values) => (values.length ? Math.max(...values) : null);
