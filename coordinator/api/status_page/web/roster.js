// Every worker as a row: what the drawing has no room for, in a form that needs no pointer.

import { html } from "./dom.js";
import { size, span } from "./format.js";

/** @typedef {import("./server.js").Worker} Worker */

/** @type {[heading: string, cell: (worker: Worker) => string | number | undefined][]} */
const COLUMNS = [
  ["Worker", (worker) => worker.id],
  ["State", (worker) => worker.state],
  ["Replica", (worker) => worker.replica],
  ["Rank", (worker) => worker.rank],
  ["Group", (worker) => worker.experts && worker.attention_group],
  ["Experts", (worker) => worker.experts && span(worker.experts)],
  ["Host", (worker) => worker.host],
  ["PID", (worker) => worker.pid],
  ["Weights", (worker) => worker.weight_bytes && size(Number(worker.weight_bytes))],
  ["Memory", (worker) => size(worker.memory_mib * 2 ** 20)],
  ["Device", (worker) => `${worker.device} (${worker.device_family})`],
];

/** @param {Worker[]} workers */
export function drawRoster(workers) {
  if (workers.length === 0) return html("p", { class: "quiet" }, "No worker has joined.");
  const columns = COLUMNS.filter(([, cell]) => workers.some((w) => cell(w) !== undefined));
  const headings = columns.map(([heading]) => html("th", { scope: "col" }, heading));
  const rows = workers.map((worker) =>
    html("tr", {}, ...columns.map(([, cell]) => html("td", {}, `${cell(worker) ?? "–"}`))),
  );
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, ...headings)),
    html("tbody", {}, ...rows),
  );
}
