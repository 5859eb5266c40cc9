// The page's requests. Their URLs are relative, so a proxy may serve the page under a prefix.

/**
 * Worker, Replica and Cluster are the messages of cluster_status.proto.
 * @typedef {object} Worker
 * @property {number} id
 * @property {string} host
 * @property {number} pid
 * @property {string} device
 * @property {string} device_family
 * @property {number} memory_mib
 * @property {string} state
 * @property {number} [replica]
 * @property {number} [rank]
 * @property {number} [holds_rank]
 * @property {number} [attention_group]
 * @property {{first: number, count: number}} [experts]
 * @property {string} [weight_bytes]
 *
 * @typedef {object} Replica
 * @property {number} index
 * @property {number} epoch
 * @property {string} phase
 * @property {number[]} workers
 * @property {string} transport
 * @property {number} max_model_len
 * @property {number} requests
 * @property {number} running
 * @property {number} kv_pages
 * @property {number} kv_pages_in_use
 *
 * @typedef {object} Cluster
 * @property {boolean} ready
 * @property {string} phase
 * @property {string} build
 * @property {number} tensor_parallel_size
 * @property {number} expert_parallel_size
 * @property {number} data_parallel_size
 * @property {string} shortfall
 * @property {number} queued_requests
 * @property {number} failovers
 * @property {number} replays
 * @property {Replica[]} replicas
 * @property {Worker[]} workers
 *
 * @typedef {{count: number, seconds: number}} Waits
 *
 * @typedef {object} Totals
 * @property {number} prompt_tokens
 * @property {number} generated_tokens
 * @property {Waits} first_token
 * @property {Waits} next_token
 *
 * @typedef {{instance: string, served_model_name: string, totals: Totals, cluster: Cluster}} State
 *
 * @typedef {object} Chunk
 * @property {number} seed
 * @property {string} system_fingerprint
 * @property {{delta: {content?: string, reasoning?: string}, finish_reason?: string}[]} choices
 * @property {{completion_tokens: number} | null} usage
 */

const STATE_TIMEOUT_MS = 10_000;

/** @type {Record<string, string>} */
let credentials = {};

/** The server, or a proxy in front of it, answered with an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(`${reason} (HTTP ${status})`);
    this.status = status;
  }
}

/** @param {string} key */
export function useKey(key) {
  // A header holds bytes, and the server's keys are UTF-8.
  const bytes = Array.from(new TextEncoder().encode(key), (byte) => String.fromCharCode(byte));
  credentials = { Authorization: `Bearer ${bytes.join("")}` };
}

export const hasKey = () => "Authorization" in credentials;

/**
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {object} [body]
 */
async function request(path, signal, body) {
  const headers = { ...credentials, ...(body && { "Content-Type": "application/json" }) };
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { headers, signal, ...post });
  if (response.ok) return response;
  const reply = await response.json().catch(() => undefined);
  throw new Refusal(response.status, reply?.error?.message ?? "the request failed");
}

/** @returns {Promise<State>} */
export async function readState() {
  return (await request("status", AbortSignal.timeout(STATE_TIMEOUT_MS))).json();
}

/**
 * Yields a chat completion's chunks, and throws unless the stream comes to its proper end.
 * @param {object} fields
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* streamChat(fields, signal) {
  const body = { ...fields, stream: true, stream_options: { include_usage: true } };
  const response = await request("v1/chat/completions", signal, body);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader?.read(); piece?.done === false; piece = await reader?.read()) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((text) => text.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("the connection ended before the answer did");
}

/**
 * What went wrong, as a clause. Each browser has its own words for a network that fails.
 * @param {unknown} error
 */
export function reasonOf(error) {
  if (!(error instanceof Error) || error instanceof TypeError) return "the connection failed";
  return error.name === "TimeoutError" ? "the server takes too long" : error.message;
}
