// Throughput and latency, from the differences between the server's totals.

import { html, svg } from "./dom.js";
import { duration, number } from "./format.js";

/** @typedef {import("./server.js").Totals} Totals */
/** @typedef {{seconds: number, totals: Totals}} Sample */

// index.html names these two.
const MEAN_SECONDS = 5;
const CHART_SECONDS = 120;
const CHART_HEIGHT = 30;

/**
 * @typedef {object} Measure
 * @property {string} label
 * @property {(from: Sample, to: Sample) => number} between NaN if there was nothing to measure
 * @property {(value: number) => [value: string, unit: string]} spell
 */

/** @type {(label: string, name: "generated_tokens" | "prompt_tokens") => Measure} */
const rate = (label, name) => ({
  label,
  between: (from, to) => (to.totals[name] - from.totals[name]) / (to.seconds - from.seconds),
  spell: (value) => [number(value), "/s"],
});

/** @type {(label: string, name: "first_token" | "next_token") => Measure} */
const meanWait = (label, name) => ({
  label,
  between: ({ totals: { [name]: from } }, { totals: { [name]: to } }) =>
    to.count > from.count ? (to.seconds - from.seconds) / (to.count - from.count) : Number.NaN,
  spell: duration,
});

const MEASURES = [
  rate("Output tokens", "generated_tokens"),
  rate("Input tokens", "prompt_tokens"),
  meanWait("To first token", "first_token"),
  meanWait("Between tokens", "next_token"),
];

export class Traffic {
  /** @type {Sample[]} */
  #samples = [];

  /** @param {Sample} sample */
  add(sample) {
    const oldest = sample.seconds - CHART_SECONDS - MEAN_SECONDS;
    this.#samples = [...this.#samples.filter(({ seconds }) => seconds >= oldest), sample];
  }

  draw() {
    const now = this.#samples.at(-1)?.seconds ?? 0;
    return MEASURES.map((measure) => {
      const points = this.#samples.map((to) => {
        // After a pause in the samples this is `to` itself, and the line has a gap.
        const from = this.#samples.find(({ seconds }) => seconds >= to.seconds - MEAN_SECONDS);
        return { x: CHART_SECONDS - (now - to.seconds), value: measure.between(from ?? to, to) };
      });
      return tile(measure, points);
    });
  }
}

/** @typedef {{x: number, value: number}} Point */

/**
 * @param {Measure} measure
 * @param {Point[]} points
 */
function tile(measure, points) {
  const latest = points.at(-1)?.value ?? Number.NaN;
  const [value, unit] = Number.isNaN(latest) ? ["–", ""] : measure.spell(latest);
  const peak = Math.max(0, ...points.map((point) => point.value || 0));
  return html(
    "article",
    { class: "card measure" },
    html("h3", {}, measure.label),
    html("p", { class: "figure" }, html("strong", {}, value), ` ${unit}`),
    html("p", { class: "peak" }, peak > 0 && `peak ${measure.spell(peak).join(" ")}`),
    chart(points, peak || 1),
  );
}

/**
 * @param {Point[]} points
 * @param {number} peak
 */
function chart(points, peak) {
  /** @type {Point[][]} */
  const runs = [[]];
  for (const point of points) {
    if (Number.isNaN(point.value)) runs.push([]);
    else runs.at(-1)?.push(point);
  }
  const shapes = runs.flatMap((run) => {
    if (!run[0]) return [];
    const line = `M${run.map(({ x, value }) => [x, CHART_HEIGHT * (1 - value / peak)]).join(" ")}`;
    return [
      svg("path", { class: "area", d: `${line}V${CHART_HEIGHT}H${run[0].x}Z` }),
      svg("path", { class: "line", d: `${line}h0` }), // a lone point shows as a dot
    ];
  });
  const viewBox = `0 -1 ${CHART_SECONDS} ${CHART_HEIGHT + 2}`;
  return svg("svg", { viewBox, preserveAspectRatio: "none", "aria-hidden": "true" }, ...shapes);
}
