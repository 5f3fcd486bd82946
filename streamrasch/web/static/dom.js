// Building and updating elements. Text only ever becomes text nodes, so an id such as <script> stays text.

export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (attributes?.constructor !== Object) [attributes, children] = [{}, [attributes, ...children]];
  const { vars, ...plain } = attributes;
  for (const [name, value] of Object.entries(plain)) {
    if (value != null && value !== false) element.setAttribute(name, value);
  }
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(vars ?? {})) element.style.setProperty(`--${name}`, value);
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

// Makes `parent` hold `children` by changing only what differs, so that a live update keeps the focus,
// the selection and an open menu.
export function patch(parent, ...children) {
  reconcile(parent, [...h("div", {}, children).childNodes]);
}

function reconcile(parent, fresh) {
  const keyOf = (node, index) => `${node.nodeName} ${node.dataset?.key ?? `#${index}`}`;
  const old = new Map([...parent.childNodes].map((node, index) => [keyOf(node, index), node]));
  const wanted = fresh.map((node, index) => {
    const kept = old.get(keyOf(node, index));
    old.delete(keyOf(node, index));
    return kept ? update(kept, node) : node;
  });
  for (const node of old.values()) node.remove();
  wanted.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function update(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  if (node.open) fresh.open = true; // the reader unfolded it
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) === value) continue;
    if (name === "style") node.style.cssText = value; // the security policy bars the attribute
    else node.setAttribute(name, value);
  }
  reconcile(node, [...fresh.childNodes]);
  return node;
}

const NOTHING = "–";

// A tie goes to the even digit, as in Python, so that a figure reads the same here as in the terminal.
const rounded = (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));
const untied = (x, digits) => (Math.abs(x * 2 ** (digits + 1)) % 2 === 1 ? rounded(x * 10 ** digits) / 10 ** digits : x);

export const count = (n) => n.toLocaleString("en");
export const fixed = (x, digits = 2) =>
  x == null ? NOTHING : untied(x, digits).toFixed(digits).replace(/^-(?=[0.]+$)/, "").replace("-", "−");
export const signed = (x, digits = 2) => (x >= 0.5 / 10 ** digits ? "+" : "") + fixed(x, digits);
export const words = (name) => name.replaceAll("_", " ");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function percent(p) {
  if (p == null) return NOTHING;
  if (p > 0.995 && p < 1) return ">99%";
  return p < 0.005 && p > 0 ? "<1%" : `${rounded(100 * p)}%`;
}

// A label's confidence is rounded down, or one that falls short of the target could seem to meet it.
export const sureness = (p) => percent(p == null || p > 0.995 ? p : Math.floor(100 * p + 1e-9) / 100);

export const moment = (ts) => new Date(ts).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

// The daemon words its messages for a terminal: in lower case, with no full stop, and with commands in backticks.
export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, k) => (k % 2 ? h("code", part) : part));

const REACH = 8; // a difference is kept with its word, if that ends within so many letters
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}]/u; // such text is kept whole, or its parts would stand in the wrong order
const isLetter = (letter) => /[\p{L}\p{N}\p{M}]/u.test(letter ?? "");

// How many letters of the word at `at` lie on one side of it, or a few if the word is long.
function reach(letters, at, direction) {
  let size = 0;
  while (size <= REACH && isLetter(letters[at + direction * (size + 1)])) size++;
  return size > REACH ? 3 : size;
}

// For each of a name's letters, whether it is in a word where the name parts from one of the others.
function telling(letters, others) {
  const forks = others.map((other) => [...other]).map((other) => letters.findIndex((letter, k) => letter !== other[k]));
  const kept = letters.map(() => false);
  for (const fork of new Set(forks.map((at) => (at < 0 ? letters.length - 1 : at)))) {
    kept.fill(true, fork - reach(letters, fork, -1), fork + reach(letters, fork, 1) + 1);
  }
  return forks.length ? kept : kept.fill(true, -REACH);
}

// A name on one line. Where there is too little room, the parts that tell it from its `peers` are the last to be cut.
export function abridged(name, peers = []) {
  const letters = [...name];
  const kept = RIGHT_TO_LEFT.test(name) ? letters.map(() => false) : telling(letters, peers.filter((other) => other !== name));
  const parts = [];
  letters.forEach((letter, k) => (kept[k] === kept[k - 1] ? (parts.at(-1).text += letter) : parts.push({ text: letter, kept: kept[k] })));
  const last = parts.findLastIndex((part) => part.kept);
  const kindOf = ({ text, kept }, k) => (k === last || text.length <= 4 ? "firm" : kept ? "kept" : k > last ? "tail" : "shared");
  return h("span.abridged", { title: name }, parts.map((part, k) => h(`span.${kindOf(part, k)}`, h("bdi", part.text))));
}

export const badge = (name, text = words(name)) => h("span.badge", { "data-tone": name }, text);

// The hints of some {name, hint} entries, folded away. A phone has no hover to show them by.
export function glossary(entries) {
  const hints = present(entries).filter(({ hint }) => hint).map(({ name, hint }) => h("p", h("b", `${name}. `), hint));
  return hints.length > 0 && h("details.glossary", h("summary", "What these mean"), hints);
}

// Figures, each a {name, value, hint}.
export const facts = (entries) =>
  h(".facts", h("dl", present(entries).map(({ name, value, hint }) => h("div", { title: hint }, h("dt", name), h("dd", value)))), glossary(entries));

// A column is {name, cell(row), kind}. The kind is a class, such as "name", "number" or "state".
export function table(columns, rows, key, selected) {
  const head = columns.map(({ name, kind }) => h("th", { scope: "col", class: kind }, name));
  const body = rows.map((row) =>
    h(
      "tr",
      { "data-key": row[key], "aria-current": row[key] === selected && "true" },
      columns.map(({ name, cell, kind }) => h("td", { class: kind, "data-name": typeof name === "string" && name }, cell(row))),
    ),
  );
  return h("table", h("thead", h("tr", head)), h("tbody", body));
}
