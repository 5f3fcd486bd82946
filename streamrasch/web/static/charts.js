// The charts, as plain functions from data to elements. Their styles are in charts.css.
// A report inlines this file with dom.js, so it imports nothing else and does nothing when it is loaded.

import { abridged, count, fixed, h, percent, sureness, words } from "./dom.js";

const MAX_BARS = 12; // of a longer scale, only the likeliest levels get a named bar
const MAX_NUMBERED = 9; // with more thresholds than this, the marks are small and have no number
const MARK_WIDTH = 0.07; // as a share of the map on the narrowest phone

const chanceOf = (p, isLabel) => (isLabel ? sureness(p) : percent(p));

// The probability of each level, small enough for a row of a table. The level named `label` stands out.
export function histogram(probs, levels, label) {
  const tallest = levels.length > MAX_BARS ? Math.max(...probs) : 1;
  const summary = levels.map((name, k) => `${name}: ${chanceOf(probs[k], name === label)}`).join(", ");
  const bars = probs.map((p, k) => h("i", { class: levels[k] === label && "top", vars: { p: p / tallest } }));
  return h(".histogram", { role: "img", "aria-label": summary, title: summary, vars: { n: levels.length } }, bars);
}

// A named bar for the probability or share of each level.
export function levelBars(probs, levels, label) {
  const likeliest = [...levels.keys()].sort((j, k) => probs[k] - probs[j]).slice(0, MAX_BARS);
  const bar = (k) =>
    h("div", { class: levels[k] === label && "top" }, h("dt", levels[k]), h("dd", h("span.track", h("i", { vars: { p: probs[k] } })), chanceOf(probs[k], levels[k] === label)));
  return h("dl.posterior", likeliest.sort((j, k) => j - k).map(bar));
}

// A bar that runs left or right of a centre line, for a share from -1 to 1, followed by `text`.
export const divergingBar = (share, text) =>
  h("span.shift", h("span.diverging", h("i", { class: share < 0 && "down", vars: { p: Math.abs(share) } })), text);

// A bar that is filled to a share from 0 to 1.
export const meter = (share) => h(".meter", { "aria-hidden": "true" }, h("i", { vars: { p: share } }));

// The [name, count] pairs that count anything, each in its name's colour. `linkOf` may give a name an address.
export function legend(counts, linkOf = () => null) {
  const entry = ([name, n]) => h("li", { "data-key": name }, h("a", { href: linkOf(name), "data-tone": name }, h("b", count(n)), " ", words(name)));
  return h("ul.legend", counts.filter(([, n]) => n > 0).map(entry));
}

// One bar that is divided among such pairs, and its legend.
export function stackedBar(counts, linkOf) {
  const total = counts.reduce((sum, [, n]) => sum + n, 0);
  const part = ([name, n]) => n > 0 && h("i", { "data-key": name, "data-tone": name, vars: { n: n / total } });
  return [h(".stack", { "aria-hidden": "true" }, counts.map(part)), legend(counts, linkOf)];
}

// Where thresholds are drawn: on the levels, counted from 0, or on the score where items have scores.
export function axisOf({ levels, has_levels }) {
  const scored = !has_levels;
  const [low, high] = scored ? [-5, 5] : [-1, levels.length];
  const place = (x) => Math.min(1, Math.max(0, (x - low) / (high - low)));
  const every = Math.ceil(levels.length / 7);
  const names = scored ? [-4, -2, 0, 2, 4].map((x) => [x, fixed(x, 0)]) : [...levels.entries()].filter(([k]) => k % every === 0);
  const guides = scored ? [0] : levels.length > 21 ? [] : levels.slice(1).map((_, k) => k + 0.5);
  return { place, names, guides, levels };
}

// An axis that takes in these values, with a few round numbers along it.
export function axisOver(values, format, nSteps = 5) {
  const known = values.filter((x) => x != null);
  const [least, most] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
  const rough = (most - least || 1) / nSteps;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= rough - 1e-9);
  const first = Math.floor(least / step + 1e-9);
  const n = Math.max(1, Math.ceil(most / step - 1e-9) - first);
  const ticks = Array.from({ length: n + 1 }, (_, k) => (first + k) * step);
  const digits = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  return { ticks, place: (x) => (x / step - first) / n, format: format ?? ((x) => fixed(x, digits)) };
}

// The names along an axis. Long ones take turns on two lines, which gives each twice the room.
export function ruler({ place, names }) {
  const texts = names.map(([, name]) => name);
  const lines = texts.join("").length > 24 || texts.some((name) => name.length > 6) ? 2 : 1;
  const tick = ([x, name], k) => h("span.tick", { vars: { x: place(x), row: k % lines } }, abridged(name, texts));
  return h(".ruler", { vars: { n: names.length + 1, lines } }, names.map(tick));
}

// For each place, the first lane in which a mark there would touch no other.
function lanesOf(places) {
  const lanes = [];
  for (const here of places) {
    const taken = lanes.filter((_, k) => Math.abs(places[k] - here) < MARK_WIDTH);
    lanes.push(places.findIndex((_, lane) => !taken.includes(lane)));
  }
  return lanes;
}

// One worker's thresholds, as marks on an axis.
export function strip({ thresholds, verdict }, { place, guides, levels }) {
  if (thresholds.includes(null)) {
    const reason = { too_few: "too few ratings", banned: "banned" }[verdict] ?? "answers do not rise with the level";
    return h(".strip", h("span.note", reason));
  }
  const describe = (x, k) => `${levels[k]} to ${levels[k + 1]} at ${fixed(x)}`;
  const places = thresholds.map(place);
  const dense = thresholds.length > MAX_NUMBERED;
  const lanes = dense ? [...places.keys()] : lanesOf(places);
  const mark = (x, k) =>
    h("b", { title: describe(x, k), class: places[k] % 1 === 0 && "beyond", vars: { x: places[k], lane: lanes[k], rank: k / Math.max(1, thresholds.length - 1) } }, !dense && k + 1);
  return h(
    ".strip",
    { role: "img", "aria-label": thresholds.map(describe).join(", "), class: dense && "dense", vars: { lanes: Math.max(...lanes) + 1 } },
    guides.map((x) => h("i", { vars: { x: place(x) } })),
    h("hr", { vars: { x: Math.min(...places), to: Math.max(...places) } }),
    thresholds.map(mark),
  );
}

// The column that makes a `table` of workers into a map of their thresholds.
export const thresholdColumn = (axis) => ({ name: ruler(axis), kind: "map", cell: (worker) => strip(worker, axis) });
