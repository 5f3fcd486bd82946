// Requests to the daemon. While the page is paused, it is given the answers that it had.

export const PAGE_SIZE = 20;
const PINNED = ["items", "workers"]; // the routes whose order the daemon can hold still
const BLOCK_SIZE = 200; // votes that a paused page reads at once, which is the most that a route gives
const PATIENCE_MS = 10000;

// A request that failed. The code is the HTTP status, or 0 if the daemon did not answer.
export class Failure extends Error {
  constructor(code, message = "the daemon did not answer") {
    super(message);
    this.code = code;
  }
}

async function request(path, read, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers };
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  try {
    const response = await fetch(`api/${path}`, { signal: AbortSignal.timeout(PATIENCE_MS), ...options, headers });
    if (response.ok) return await response[read]();
    const { error } = await response.json().catch(() => ({})); // a proxy's refusal is not JSON
    throw new Failure(response.status, error);
  } catch (error) {
    throw error instanceof Failure ? error : new Failure(0);
  }
}

// Where the daemon serves several questions, the page's own address names the one on show, or else the daemon does.
let question = new URLSearchParams(location.search).get("question");
export const setQuestion = (name) => (question = name);

function pathOf(name, parameters = {}) {
  const query = new URLSearchParams(Object.entries({ question, ...parameters }).filter(([, value]) => value)).toString();
  return query ? `${name}?${query}` : name;
}

export const getFresh = (name, parameters) => request(pathOf(name, parameters), "json");
export const getFile = (name) => request(pathOf(name), "blob", { signal: null });
export const post = (name, body, parameters) =>
  request(pathOf(name, parameters), "json", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal: AbortSignal.timeout(3 * PATIENCE_MS) });

let held = null; // while paused: answers by their path, pins by their route, and the ids that stay live

export const isPaused = () => held !== null;

export function setPaused(paused) {
  held = paused ? { answers: new Map(), pins: new Map(), live: new Set() } : null;
}

// The reader has acted on this item or worker, and must see the effect even while paused.
export const keepLive = (id) => held?.live.add(id);

export function get(name, parameters = {}) {
  if (!held || held.live.has(parameters.id)) return getFresh(name, parameters);
  const [{ answers }, path] = [held, pathOf(name, parameters)];
  if (!answers.has(path)) {
    answers.set(path, PINNED.includes(name) ? getPinned(name, parameters, held) : getFresh(name, parameters));
    answers.get(path).catch(() => answers.delete(path));
  }
  return answers.get(path);
}

// The daemon no longer had the listing that the pause began with, and has pinned a new one.
export class PinLost extends Error {}

async function getPinned(name, parameters, { answers, pins }) {
  const pin = pins.get(name);
  const answer = await getFresh(name, { ...parameters, pin: pin ?? "new" });
  if (pins.get(name) === pin) pins.set(name, answer.pin);
  if (!pin || answer.pin === pin) return answer;
  answers.clear();
  throw new PinLost();
}

// One page of a route whose rows are in the field `rows`. A paused page cuts it from a larger answer, which holds
// still a list that the daemon cannot pin.
export async function getPage(name, rows, { offset, ...parameters }) {
  if (!held || PINNED.includes(name)) return get(name, { ...parameters, offset, limit: PAGE_SIZE });
  const within = offset % BLOCK_SIZE;
  const block = await get(name, { ...parameters, offset: offset - within, limit: BLOCK_SIZE });
  return { ...block, [rows]: block[rows].slice(within, within + PAGE_SIZE) };
}
