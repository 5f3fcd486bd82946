// Requests to the daemon.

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

export const get = (name, parameters) => request(pathOf(name, parameters), "json");
export const getFile = (name) => request(pathOf(name), "blob", { signal: null });
export const post = (name, body, parameters) =>
  request(pathOf(name, parameters), "json", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal: AbortSignal.timeout(3 * PATIENCE_MS) });
