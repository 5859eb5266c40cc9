// What has happened since the page was opened, from the differences between two states.

import { html } from "./dom.js";
import { clock, counted } from "./format.js";

/** @typedef {import("./server.js").Cluster} Cluster */
/** @typedef {import("./server.js").Worker} Worker */
/** @typedef {"good" | "busy" | "bad" | "idle"} Tone */

const MOST_ENTRIES = 200;
const MOST_NAMED = 4; // more workers than this come or go in one entry
const GONE_SECONDS = 60;

/**
 * The colour of a phase, or of a worker's state.
 * @param {string} state
 * @returns {Tone}
 */
export function toneOf(state) {
  if (state === "serving") return "good";
  if (state === "gone") return "bad";
  return state === "spare" ? "idle" : "busy";
}

/**
 * Those of `items` that `others` lacks.
 * @template T
 * @param {T[]} items
 * @param {T[]} others
 * @param {(item: T) => unknown} keyOf
 */
function without(items, others, keyOf) {
  const keys = new Set(others.map(keyOf));
  return items.filter((item) => !keys.has(keyOf(item)));
}

/**
 * @param {Worker[]} workers
 * @param {string} verb
 */
function sentences(workers, verb) {
  if (workers.length > MOST_NAMED) return [`${counted(workers.length, "worker")} ${verb}`];
  return workers.map(({ id, host, rank, replica }) => {
    const role = rank === undefined ? "" : ` (rank ${rank} of replica ${replica})`;
    return `Worker ${id} on ${host} ${verb}${role}`;
  });
}

export class Changes {
  /** @type {{time: Date, tone: Tone, text: string}[]} */
  #entries = [];
  /** @type {{seconds: number, worker: Worker}[]} */
  #gone = [];

  /**
   * @param {Tone} tone
   * @param {string[]} texts
   */
  note(tone, ...texts) {
    for (const text of texts) this.#entries.unshift({ time: new Date(), tone, text });
    this.#entries.splice(MOST_ENTRIES);
  }

  /**
   * @param {Cluster} before
   * @param {Cluster} after
   * @param {number} seconds
   */
  compare(before, after, seconds) {
    const left = without(before.workers, after.workers, ({ id }) => id);
    this.#gone = this.#gone.filter((gone) => seconds - gone.seconds < GONE_SECONDS);
    this.#gone.push(...left.map((worker) => ({ seconds, worker: { ...worker, state: "gone" } })));
    this.note("bad", ...sentences(left, "left"));

    for (const replica of without(before.replicas, after.replicas, ({ epoch }) => epoch)) {
      const drained = replica.phase === "draining";
      this.note(
        drained ? "idle" : "bad",
        `Replica ${replica.index} ended (epoch ${replica.epoch})`,
      );
    }
    if (after.failovers > before.failovers) {
      const lost = counted(after.failovers - before.failovers, "replica");
      const replayed = counted(after.replays - before.replays, "request");
      this.note("bad", `Failover: ${lost} lost, ${replayed} to replay`);
    }

    const joined = without(after.workers, before.workers, ({ id }) => id);
    this.note("idle", ...sentences(joined, "joined"));
    const moved = without(after.replicas, before.replicas, (r) => `${r.epoch} ${r.phase}`);
    for (const { index, phase, epoch } of moved) {
      this.note(toneOf(phase), `Replica ${index} is ${phase} (epoch ${epoch})`);
    }
  }

  /** The workers that left in the last minute, as they were. */
  gone() {
    return this.#gone.map(({ worker }) => worker);
  }

  forgetWorkers() {
    this.#gone = [];
  }

  draw() {
    if (this.#entries.length === 0) {
      return [html("li", { class: "quiet" }, "Nothing has changed since this page was opened.")];
    }
    return this.#entries.map(({ time, tone, text }) =>
      html("li", { "data-tone": tone }, html("time", {}, clock(time)), html("span", {}, text)),
    );
  }
}
