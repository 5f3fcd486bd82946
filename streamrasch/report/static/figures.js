// The charts and pieces that only the report has. Their styles are in report.css.

import { count, fixed, h, percent, table } from "../../web/static/dom.js";

const OPEN_ROWS = 25; // of a long table; the rest are folded away, and are printed only if unfolded

export const section = (title, lead, ...body) => h("section.card", h("h2", title), lead && h("p.lead", lead), body);
export const note = (...parts) => h("p.note", parts);
export const between = (low, high, format = fixed) => (low == null ? "–" : `${format(low)} to ${format(high)}`);
export const numbers = (name, cell) => ({ name, kind: "number", cell });

// Names are written out whole, as paper has no hover to show the rest by.
export const names = (name, key) => ({ name, kind: "whole", cell: (row) => h("bdi", row[key]) });

export const plainTable = (columns, rows) => h(".scroll", table(columns.filter(Boolean), rows));

// The rows that `matter` stay in view wherever they lie.
export function longTable(columns, rows, noun, matters = () => false) {
  const isOpen = (row, k) => k < OPEN_ROWS || matters(row);
  const rest = rows.filter((row, k) => !isOpen(row, k));
  if (rest.length <= 0.4 * OPEN_ROWS) return plainTable(columns, rows);
  return [plainTable(columns, rows.filter(isOpen)), h("details.rest", h("summary", `${count(rest.length)} more ${noun}`), plainTable(columns, rest))];
}

export const warningList = (texts) => texts.length > 0 && h("ul.warnings", texts.map((text) => h("li", text)));

// What --bins has made a level of, or false without it.
export function rangeOf(k, cuts) {
  if (!cuts.length) return false;
  return k === 0 ? `under ${cuts[0]}` : k === cuts.length ? `${cuts[k - 1]} and over` : `${cuts[k - 1]} to under ${cuts[k]}`;
}

export const withRanges = (levels, cuts) => levels.map((name, k) => (cuts.length ? `${name} (${rangeOf(k, cuts)})` : name));

// A column that draws each row's {value, low, high} as a dot on a line, and its `mark`, if any, as a ring.
export function intervalColumn({ ticks, place, format }, figuresOf) {
  const at = (tag, x, more = {}) => x != null && h(tag, { vars: { x: place(x), ...more } });
  const cell = (row) => {
    const { value, low, high, mark } = figuresOf(row);
    const guides = ticks.map((x) => at(x === 0 ? "i.zero" : "i", x));
    return h(".interval", { "aria-hidden": "true" }, guides, at("hr", low, { to: place(high) }), at("u", mark), at("b", value));
  };
  return {
    // An element can stand in only one place, and a folded table has two heads.
    get name() {
      return h(".interval.ticks", ticks.map((x) => h("span", { vars: { x: place(x) } }, format(x))));
    },
    kind: "plot",
    cell,
  };
}

const shade = (k, levels) => ({ rank: k / (levels.length - 1) });

// One bar that is divided among the levels, from pale for the lowest to dark for the highest.
export function shareBar(shares, levels) {
  const summary = levels.map((name, k) => `${name}: ${percent(shares[k])}`).join(", ");
  return h(".shares", { role: "img", "aria-label": summary, title: summary }, shares.map((p, k) => p > 0 && h("i", { vars: { p, ...shade(k, levels) } })));
}

export const shareKey = (levels) => h("ul.key", levels.map((name, k) => h("li", h("i", { vars: shade(k, levels) }), h("bdi", name))));

// The items along the axis of the thresholds. The bins are of one width, and together cover `span`.
export function itemHistogram({ span: [low, high], counts }, { place }) {
  const tallest = Math.max(1, ...counts);
  const bars = counts.map((n) => h("i", { title: count(n), class: n > 0 && "some", vars: { p: n / tallest } }));
  return h(".spread", { role: "img", "aria-label": "How the items lie along the scale" }, h("div", { vars: { x: place(low), to: place(high) } }, bars));
}
