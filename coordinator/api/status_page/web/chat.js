// The chat box. The conversation lives in this page alone.

import { byId, html, update } from "./dom.js";
import { counted, duration, facts } from "./format.js";
import { reasonOf, streamChat } from "./server.js";

/** @typedef {import("./server.js").Chunk} Chunk */

const form = byId("chat-form", HTMLFormElement);
const input = byId("message", HTMLTextAreaElement);
const transcript = byId("transcript", HTMLElement);
const sendButton = byId("send", HTMLButtonElement);
const stopButton = byId("stop", HTMLButtonElement);

/** @type {{role: string, content: string}[]} */
let messages = [];
/** @type {AbortController | undefined} */
let underWay;

/** One answer, as it comes in. */
class Answer {
  #began = performance.now();
  #thoughts = new Text();
  #words = new Text();
  #reasoning = html(
    "details",
    { class: "reasoning", open: "", hidden: "" },
    html("summary", {}, "Reasoning"),
    html("p", { dir: "auto" }, this.#thoughts),
  );
  #footer = html("footer", {});
  #firstToken = "";
  #length = "";
  #origin = "";
  #cutShort = false;

  element = html(
    "article",
    { class: "answer", "aria-label": "Answer", "aria-busy": "true" },
    this.#reasoning,
    html("p", { class: "words", dir: "auto" }, this.#words),
    this.#footer,
  );

  get text() {
    return this.#words.data;
  }

  /** @param {Chunk} chunk */
  add({ choices: [choice], usage, seed, system_fingerprint: fingerprint }) {
    const [wait, unit] = duration((performance.now() - this.#began) / 1000);
    this.#firstToken ||= `first token after ${wait} ${unit}`;
    this.#origin = facts(`seed ${seed}`, `fingerprint ${fingerprint}`);
    if (usage) this.#length = counted(usage.completion_tokens, "token");
    if (choice?.finish_reason === "length") this.#cutShort = true;
    this.#thoughts.appendData(choice?.delta.reasoning ?? "");
    this.#words.appendData(choice?.delta.content ?? "");
    this.#reasoning.hidden = this.#thoughts.length === 0;
  }

  /** @param {{stopped?: boolean, error?: string}} outcome */
  end({ stopped, error }) {
    const ending = stopped ? "stopped" : this.#cutShort && "reached the token limit";
    update(
      this.#footer,
      error && html("p", { class: "error", role: "alert" }, `The answer failed: ${error}.`),
      html("p", { class: "outcome" }, facts(ending, this.#length, this.#firstToken)),
      html("p", { class: "origin" }, this.#origin),
    );
    this.element.removeAttribute("aria-busy");
  }
}

let atEnd = true; // a reader who has scrolled up is left there
let scrollDue = false;

/** Once a frame at most, since each scroll lays the whole answer out. */
function follow() {
  if (scrollDue) return;
  scrollDue = true;
  requestAnimationFrame(() => {
    scrollDue = false;
    if (atEnd) transcript.scrollTop = transcript.scrollHeight;
  });
}

/** @param {string} id */
function setting(id) {
  const { value, valueAsNumber } = byId(id, HTMLInputElement);
  return value === "" ? undefined : valueAsNumber;
}

/** @param {AbortController | undefined} request */
function setUnderWay(request) {
  const onButton = [sendButton, stopButton].some((button) => button === document.activeElement);
  underWay = request;
  sendButton.hidden = request !== undefined;
  stopButton.hidden = request === undefined;
  if (onButton) input.focus();
}

/** @param {string} content */
async function ask(content) {
  const conversation = messages; // "New chat" may replace it meanwhile
  const question = { role: "user", content };
  const fields = {
    messages: [...conversation, question],
    seed: setting("seed"),
    temperature: setting("temperature"),
    max_tokens: setting("max-tokens"),
  };
  const answer = new Answer();
  const request = new AbortController();
  transcript.append(html("p", { class: "question", dir: "auto" }, content), answer.element);
  setUnderWay(request);
  atEnd = true;
  follow();
  let failed = false;
  try {
    for await (const chunk of streamChat(fields, request.signal)) {
      answer.add(chunk);
      follow();
    }
    answer.end({});
  } catch (error) {
    failed = !request.signal.aborted;
    answer.end(failed ? { error: reasonOf(error) } : { stopped: true });
  }
  if (failed) input.value ||= content;
  else if (answer.text) conversation.push(question, { role: "assistant", content: answer.text });
  setUnderWay(undefined);
  follow();
}

export function startChat() {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (underWay) return;
    const content = input.value;
    input.value = "";
    ask(content);
  });
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!underWay) form.requestSubmit();
  });
  form.addEventListener("keydown", (event) => {
    if (event.key === "Escape") underWay?.abort();
  });
  stopButton.addEventListener("click", () => underWay?.abort());
  byId("new-chat", HTMLButtonElement).addEventListener("click", () => {
    underWay?.abort();
    messages = [];
    transcript.replaceChildren();
    input.focus();
  });

  let lastTop = 0;
  transcript.addEventListener("scroll", () => {
    const { scrollTop, scrollHeight, clientHeight } = transcript;
    if (scrollHeight - scrollTop - clientHeight < 8) atEnd = true;
    else if (scrollTop < lastTop) atEnd = false;
    lastTop = scrollTop;
  });
}
