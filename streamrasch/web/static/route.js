// The view lives in the URL's fragment, so that links, reloading and the back button all work.

import { abridged, h } from "./dom.js";

export const PAGE_SIZE = 20;
const MAX_TRAIL = 8;

export const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function href(changes) {
  const entries = Object.entries({ ...route(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}

// Changes the address without adding to the history.
export const amend = (changes) => history.replaceState(null, "", href(changes));

// The panels that led to the open one, the first of them first. Each is [kind, id, offset of its votes].
export function trail() {
  try {
    return JSON.parse(route().trail).filter(([kind, id]) => ["item", "worker"].includes(kind) && typeof id === "string");
  } catch {
    return [];
  }
}

export function panel() {
  const { item, worker } = route();
  return item ? ["item", item, offsetOf("votes")] : worker ? ["worker", worker, offsetOf("votes")] : null;
}

// The address at which the last of these panels is open.
function hrefOfPanels(panels) {
  const [kind, id, votes] = panels.at(-1) ?? ["item"];
  const before = panels.slice(-1 - MAX_TRAIL, -1);
  return href({ item: "", worker: "", [kind]: id, votes, trail: before.length && JSON.stringify(before) });
}

export const closingHref = () => hrefOfPanels(trail());

const link = (panels, id, peers) => h("a.id", { href: hrefOfPanels(panels), "aria-label": id }, abridged(id, peers));

// A link that opens an item or a worker beside the list. `peers` are the ids that are listed with it.
export const opener = (kind, id, peers) => link([[kind, id]], id, peers);

// The same from within a panel, to which closing the new one returns.
export const onwardOpener = (kind, id, peers) => link([...trail(), panel(), [kind, id]].filter(Boolean), id, peers);

export function offsetOf(name) {
  const offset = Math.max(0, Math.min(parseInt(route()[name]) || 0, 1e12));
  return offset - (offset % PAGE_SIZE);
}
