// Draws replicas, their attention groups and ranks, and the workers that are in none.

import { toneOf } from "./changes.js";
import { html, svg } from "./dom.js";
import { counted, facts, number, span } from "./format.js";

/** @typedef {import("./server.js").Cluster} Cluster */
/** @typedef {import("./server.js").Replica} Replica */
/** @typedef {import("./server.js").Worker} Worker */

const MOST_IN_FULL = 24; // with more workers than this, each is a small square
const MOST_HOSTS = 3;

/** @param {Cluster} cluster */
const ranksOf = (cluster) => Math.max(cluster.tensor_parallel_size, cluster.expert_parallel_size);

/**
 * A track that stands for `whole`, with a part of it filled.
 * @param {number} first
 * @param {number} count
 * @param {number} whole
 */
function bar(first, count, whole) {
  const box = { viewBox: `0 0 ${whole} 1`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", { class: "bar", ...box }, svg("rect", { x: first, width: count, height: 1 }));
}

/** @type {(kind: string, label: string, drawing: Node) => Node} */
const share = (kind, label, drawing) =>
  html("div", { class: `share ${kind}` }, html("span", {}, label), drawing);

/**
 * @param {Worker} worker
 * @param {string | undefined} role
 * @param {(Node | false | undefined)[]} details
 */
function tile(worker, role, ...details) {
  const { id, host, state, rank, replica, experts } = worker;
  const name = `Worker ${id}`;
  const title = facts(
    name,
    state,
    rank !== undefined && `rank ${rank} of replica ${replica}`,
    experts && `experts ${span(experts)}`,
    `pid ${worker.pid} on ${host}`,
    worker.device,
  );
  return html(
    "li",
    { class: "worker", "data-worker": id, "data-tone": toneOf(state), title },
    html(
      "p",
      { class: "name" },
      html("b", {}, role ?? name),
      html("span", { class: "state" }, state),
    ),
    html("p", { class: "host" }, facts(role && name, host)),
    ...details,
    html("span", { class: "id", "aria-hidden": "true" }, `${id}`),
  );
}

/**
 * @param {Worker} worker
 * @param {number} slices how many ranks an attention group has
 * @param {number} allExperts
 */
function rankTile(worker, slices, allExperts) {
  const { rank = 0, experts } = worker;
  const slice = rank % slices;
  const whole = experts ? "All attention heads" : "The whole model";
  const tensors = slices > 1 ? `Tensor slice ${slice + 1} of ${slices}` : whole;
  return tile(
    worker,
    `Rank ${rank}`,
    share("tensors", tensors, bar(slice, 1, slices)),
    experts &&
      share("experts", `Experts ${span(experts)}`, bar(experts.first, experts.count, allExperts)),
  );
}

/** @param {Worker[]} ranks */
function hostsOf(ranks) {
  const hosts = [...new Set(ranks.map(({ host }) => host))];
  return hosts.length > MOST_HOSTS ? counted(hosts.length, "host") : hosts.join(", ");
}

/** @type {(index: number, phase: string, note: string) => Node} */
const replicaHead = (index, phase, note) =>
  html(
    "header",
    {},
    html("h3", {}, `Replica ${index}`),
    html("span", { class: "pill", "data-tone": toneOf(phase) }, phase),
    html("span", { class: "quiet", title: note }, note),
  );

/** @param {Replica} replica */
function replicaLoad({ requests, running, kv_pages: pages, kv_pages_in_use: used }) {
  const waiting = Math.max(requests - running, 0);
  return html(
    "footer",
    {},
    html("span", {}, facts(`${number(running)} running`, `${number(waiting)} waiting`)),
    pages > 0 && share("cache", `Cache ${Math.ceil((100 * used) / pages)}%`, bar(0, used, pages)),
  );
}

/**
 * @param {Replica} replica
 * @param {Worker[]} ranks in order
 * @param {number} slices
 */
function replicaCard(replica, ranks, slices) {
  const ends = ranks.map(({ experts }) => (experts ? experts.first + experts.count : 0));
  const tiles = ranks.map((worker) => rankTile(worker, slices, Math.max(...ends)));
  const groups = Array.from({ length: Math.ceil(tiles.length / slices) }, (_, group) =>
    html(
      "div",
      { class: "group" },
      tiles.length > slices && html("h4", {}, `Attention group ${group}`),
      html("ul", { class: "workers" }, ...tiles.slice(group * slices, (group + 1) * slices)),
    ),
  );
  const note = facts(
    hostsOf(ranks),
    replica.transport,
    replica.max_model_len > 0 && `context ${number(replica.max_model_len)}`,
    `epoch ${replica.epoch}`,
  );
  return html(
    "article",
    { class: "card replica", "data-replica": replica.index },
    replicaHead(replica.index, replica.phase, note),
    html("div", { class: "groups", "data-slices": slices }, ...groups),
    replicaLoad(replica),
  );
}

/**
 * The places of replicas that are wanted, and have not been given workers.
 * @param {Cluster} cluster
 */
function vacancies(cluster) {
  const staying = cluster.replicas.filter(({ phase }) => phase !== "draining");
  const wanted = cluster.phase === "draining" ? 0 : cluster.data_parallel_size;
  const taken = new Set(staying.map(({ index }) => index));
  const free = Array.from({ length: wanted }, (_, index) => index).filter((at) => !taken.has(at));
  return free.slice(0, Math.max(wanted - staying.length, 0)).map((index) => ({
    index,
    card: html(
      "article",
      { class: "card replica vacant", "data-replica": index },
      replicaHead(index, "not formed", `needs ${counted(ranksOf(cluster), "worker")}`),
    ),
  }));
}

/**
 * @param {string} id
 * @param {string} title
 * @param {Worker[]} workers
 * @param {(worker: Worker) => string} noteOf
 */
function shelf(id, title, workers, noteOf) {
  const tiles = workers.map((worker) =>
    tile(worker, undefined, html("p", { class: "note" }, noteOf(worker))),
  );
  const list = html("ul", { class: "workers" }, ...tiles);
  return tiles.length > 0 && html("div", { id, class: "shelf" }, html("h3", {}, title), list);
}

/**
 * @param {Cluster} cluster
 * @param {Worker[]} gone
 */
export function drawCluster(cluster, gone) {
  const workers = new Map(cluster.workers.map((worker) => [worker.id, worker]));
  const formed = cluster.replicas.map((replica) => {
    const ranks = replica.workers.flatMap((id) => workers.get(id) ?? []);
    return {
      index: replica.index,
      card: replicaCard(replica, ranks, cluster.tensor_parallel_size),
    };
  });
  const places = [...formed, ...vacancies(cluster)].sort((a, b) => a.index - b.index);
  const spares = cluster.workers.filter(({ replica }) => replica === undefined);
  const many = cluster.workers.length + gone.length > MOST_IN_FULL;
  const width = ranksOf(cluster) <= 2 ? "narrow" : ranksOf(cluster) <= 16 ? "medium" : "wide";
  return html(
    "div",
    { class: many ? "drawing dense" : "drawing" },
    html("div", { class: `replicas ${width}` }, ...places.map(({ card }) => card)),
    shelf("spares", "Spares", spares, ({ holds_rank: rank }) =>
      rank === undefined ? "Holds no weights" : `Holds rank ${rank}'s weights`,
    ),
    shelf("gone", "Left in the last minute", gone, ({ rank, replica }) =>
      rank === undefined ? "Was a spare" : `Was rank ${rank} of replica ${replica}`,
    ),
  );
}
