// Asks for the server's state once a second, and keeps the page in step with it.

import { Changes, toneOf } from "./changes.js";
import { startChat } from "./chat.js";
import { drawCluster } from "./cluster.js";
import { byId, update } from "./dom.js";
import { clock, counted, facts, number } from "./format.js";
import { drawRoster } from "./roster.js";
import { hasKey, Refusal, readState, reasonOf, useKey } from "./server.js";
import { Traffic } from "./traffic.js";

/** @typedef {import("./server.js").State} State */

const POLL_MS = 1000;
const FEW_WORKERS = 4; // their table is open from the start

/** @param {string} id */
const part = (id) => byId(id, HTMLElement);
const keyInput = byId("key", HTMLInputElement);
const roster = byId("roster", HTMLDetailsElement);

const changes = new Changes();
let traffic = new Traffic();
/** @type {{state: State, time: Date} | undefined} */
let last;
let away = false;

/**
 * @param {string} phase
 * @param {import("./changes.js").Tone} tone
 * @param {string} notice
 */
function showPhase(phase, tone, notice = "") {
  update(part("phase"), phase);
  update(part("notice"), notice);
  part("phase").dataset.tone = tone;
  part("notice").dataset.tone = tone === "bad" ? "bad" : "busy";
  document.title = facts(tone !== "good" && phase, last?.state.served_model_name, "Lockstep");
}

/** @param {State} state */
function draw({ served_model_name: name, cluster }) {
  const serving = cluster.replicas.filter(({ phase }) => phase === "serving").length;
  const layout = facts(
    `${serving} of ${counted(cluster.data_parallel_size, "replica")} serving`,
    cluster.tensor_parallel_size > 1 && `tensor parallel ${cluster.tensor_parallel_size}`,
    cluster.expert_parallel_size > 1 && `expert parallel ${cluster.expert_parallel_size}`,
    `Lockstep ${cluster.build}`,
  );
  const counts = facts(
    counted(cluster.workers.length, "worker"),
    `${number(cluster.queued_requests)} queued`,
    counted(cluster.failovers, "failover"),
    `${number(cluster.replays)} replayed`,
  );
  const shortfall = cluster.shortfall && `Waiting for workers: ${cluster.shortfall}.`;
  showPhase(cluster.phase, toneOf(cluster.phase), shortfall);
  update(part("model"), name);
  update(part("layout"), layout);
  update(part("counts"), counts);
  update(part("traffic"), ...traffic.draw());
  update(part("cluster"), drawCluster(cluster, changes.gone()));
  update(part("events"), ...changes.draw());
  if (roster.open) update(part("workers"), drawRoster(cluster.workers));
}

/** @param {State} state */
function onState(state) {
  const seconds = performance.now() / 1000;
  if (last?.state.instance === state.instance) {
    if (away) changes.note("good", "The server answers again");
    changes.compare(last.state.cluster, state.cluster, seconds);
  } else if (last) {
    changes.note("busy", "Another coordinator answers, or this one has restarted");
    changes.forgetWorkers();
    traffic = new Traffic();
  } else {
    roster.open = state.cluster.workers.length <= FEW_WORKERS;
  }
  traffic.add({ seconds, totals: state.totals });
  last = { state, time: new Date() };
  away = false;
  part("key-form").hidden = true;
  part("main").hidden = false;
  part("main").classList.remove("stale");
  draw(state);
}

/** @param {unknown} error */
function onSilence(error) {
  if (!away) changes.note("bad", "The server stopped answering");
  away = true;
  const age = last ? ` This is how it stood at ${clock(last.time)}.` : "";
  showPhase(
    "no answer",
    "bad",
    `No state from the server: ${reasonOf(error)}.${age} Trying again.`,
  );
  part("main").classList.add("stale");
  update(part("events"), ...changes.draw());
}

/** Resolves once a key has been entered. */
function askForKey() {
  showPhase("needs a key", "idle");
  update(part("key-error"), hasKey() && "The server refused that key.");
  part("main").hidden = true;
  part("key-form").hidden = false;
  keyInput.focus();
  return new Promise((resolve) => {
    part("key-form").addEventListener("submit", resolve, { once: true });
  });
}

/** Resolves when the next poll is due. A page that nobody can see makes none. */
async function pause() {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!document.hidden) return;
  await new Promise((resolve) => {
    document.addEventListener("visibilitychange", resolve, { once: true });
  });
}

part("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  useKey(keyInput.value.trim());
  keyInput.value = "";
  update(part("key-error"));
});
roster.addEventListener("toggle", () => {
  if (last) update(part("workers"), drawRoster(last.state.cluster.workers));
});
startChat();

for (;;) {
  try {
    onState(await readState());
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) {
      await askForKey();
      continue;
    }
    onSilence(error);
  }
  await pause();
}
