// Each group's mean and its interval, side by side on one axis, and over time where the groups are windows.

import { get } from "./api.js";
import { axisOver } from "./charts.js";
import { abridged, count, fixed, h, patch, plural, sentence, signed, table, withCode } from "./dom.js";
import { amend, href, route } from "./route.js";

const WINDOW = "window"; // the tag that --window gives
const EVERYTHING = "all";
const MANY = 12; // groups, from which a search is offered
const MOST_CHARTS = 6; // with more series than this, each gets a small one
const LEAST_SPAN = 0.1; // of an axis, in levels
const AXIS_STEPS = 4; // a phone has no room for more
const DAY_MS = 86400000;
const ORDERS = {
  "": ["By name", (a, b) => a.series.localeCompare(b.series, "en", { numeric: true }) || b.time - a.time],
  low: ["Lowest first", (a, b) => (a.mean ?? Infinity) - (b.mean ?? Infinity)],
  high: ["Highest first", (a, b) => (b.mean ?? -Infinity) - (a.mean ?? -Infinity)],
};

const section = document.getElementById("estimates");

// Gives each row the `time` of its window, if it has one, and as `series` the values of its other tags.
function withTimes(rows, by) {
  const tags = by?.split(",") ?? [];
  const at = tags.at(-1) === WINDOW ? -1 : tags.indexOf(WINDOW); // from the end if it can be, as a value may hold a comma
  const split = rows.map((row) => {
    const values = row.group.split(",");
    const time = tags.includes(WINDOW) ? Date.parse(values.at(at)) : NaN;
    return { ...row, time, series: isNaN(time) ? row.group : values.toSpliced(at, 1).join() };
  });
  const areDays = split.every(({ time }) => !(time % DAY_MS));
  const when = (time) => new Date(time).toISOString().slice(0, areDays ? 10 : time % 60000 ? 19 : 16).replace("T", " ");
  return split.map((row) => (isNaN(row.time) ? { ...row, name: row.group } : { ...row, when: when(row.time), name: [row.series, when(row.time)].filter(Boolean).join(", ") }));
}

function axisOfMeans(rows) {
  const values = rows.flatMap(({ low, mean, high }) => [low, mean, high]).filter((x) => x !== null);
  return axisOver(values.length ? [...values, Math.min(...values) + LEAST_SPAN] : [], null, AXIS_STEPS);
}

const peers = (names) => (names.length > 100 ? [] : names); // telling names apart takes the square of their number
const range = (low, high, format = fixed) => `${format(low)} to ${format(high)}`;
const summary = ({ name, mean, low, high }) => `${name}: ${fixed(mean)}, ${low === null ? "with no interval" : range(low, high)}`;
// Only a difference whose interval leaves out 0 is given a direction.
const directionOf = ({ diff_low, diff_high }) => (diff_high < 0 ? "lower" : diff_low > 0 ? "higher" : null);

// A dot on a bar, or a ring alone where there is no interval. The styles lay it across or upright.
function mark(row, { place }, vars) {
  const [mean, low, high] = [row.mean, row.low ?? row.mean, row.high ?? row.mean].map(place);
  const attributes = { "data-key": row.group, "data-tone": directionOf(row) ?? "ok", class: row.low === null && "unsure", title: summary(row) };
  return row.mean !== null && h("span.mark", { ...attributes, vars: { mean, low, high, ...vars } }, h("i"), h("b"));
}

const guides = ({ ticks, place }, baseline) => [
  ticks.map((x) => h("hr", { vars: { at: place(x) } })),
  baseline?.mean != null && h("hr.baseline", { vars: { at: place(baseline.mean) } }),
];
const tickLabels = ({ ticks, place, format }) => ticks.map((x) => h("span", { vars: { at: place(x) } }, format(x)));

// A chart for each series, all on the same two axes.
function overTime(rows, axis, baseline) {
  const timed = rows.filter(({ time }) => !isNaN(time));
  const windows = [...new Map(timed.map((row) => [row.time, row])).values()].sort((a, b) => a.time - b.time);
  if (windows.length < 2) return null;
  const period = Math.min(...windows.slice(1).map(({ time }, k) => time - windows[k].time));
  const slots = (windows.at(-1).time - windows[0].time) / period + 1;
  const series = Map.groupBy(timed, (row) => row.series);
  const names = peers([...series.keys()]);
  const chart = ([name, own]) =>
    h("figure", { "data-key": name, role: "img", "aria-label": `The mean over time${name && ` of ${name}`}. The table has the figures.` },
      name && h("figcaption", abridged(name, names)),
      h(".values", tickLabels(axis)),
      h(".upright", guides(axis, baseline), own.map((row) => mark(row, axis, { x: ((row.time - windows[0].time) / period + 0.5) / slots }))),
      h(".times", h("span", windows[0].when), h("span", `${windows.at(-1).when} UTC`)));
  return h(".over-time", { class: series.size > MOST_CHARTS && "small", vars: { slots } }, [...series].map(chart));
}

function difference(row, baseline) {
  if (row === baseline) return h("span.note", "baseline");
  return [h("b", { "data-tone": directionOf(row) }, signed(row.diff)), h("small", row.diff_low === null ? "no interval" : range(row.diff_low, row.diff_high, signed))];
}

function groups(rows, axis, baseline, { by, can_write }) {
  const names = peers(rows.map((row) => row.name));
  const toExpert = ({ group }) => `#${new URLSearchParams({ view: "expert", ...(by && { by, group }) })}`;
  const needs = (row) => row.needs && h("p.needs", `Needs ${row.needs}. `, can_write && row.mean !== null && h("a", { href: toExpert(row) }, "Label some"));
  const columns = [
    { name: by?.replaceAll(",", ", ") ?? "Items", kind: "name", cell: (row) => [abridged(row.name, names), h("small", `${plural(row.n_items, "item")}, ${count(row.n_gold)} gold`)] },
    { name: h(".values", tickLabels(axis)), kind: "plot", cell: (row) => [h(".across", { "aria-hidden": "true" }, guides(axis, baseline), mark(row, axis)), needs(row)] },
    { name: "Mean", kind: "number", cell: (row) => [h("b", fixed(row.mean)), h("small", row.low === null ? "no interval" : range(row.low, row.high))] },
    baseline && { name: "Difference", kind: "number", cell: (row) => difference(row, baseline) },
  ];
  return table(columns.filter(Boolean), rows, "group");
}

const choice = (name, title, options, value = "") =>
  h("label", { "data-key": name }, h("span.note", title), h("select", { name, "data-value": value }, options.map(([value, text]) => h("option", { value }, text))));

function controls({ by, groupings }, rows, { baseline, order }) {
  const tags = [...groupings.map((name) => [name, name.replaceAll(",", " and ")]), [EVERYTHING, "nothing"]];
  return h(
    ".controls",
    groupings.length > 0 && choice("by", "Group by", tags, by ?? EVERYTHING),
    rows.length > 1 && choice("baseline", "Compare with", [["", "nothing"], ...rows.map(({ group, name }) => [group, name])], baseline),
    rows.length > 2 && choice("order", "Order", Object.entries(ORDERS).map(([name, [title]]) => [name, title]), order),
    rows.length > MANY && h("input", { type: "search", name: "q", "data-key": "q", "aria-label": "Search groups", placeholder: `Search ${count(rows.length)} groups`, value: route().q }),
  );
}

const legend = ({ levels }) =>
  h("p.note",
    "A dot is the group's mean level, corrected by the expert's random answers, and its bar is the 95% interval. A ring is the raters' own mean, which nothing has checked.",
    levels.some(isNaN) && ` The levels count from 0 for “${levels[0]}” to ${levels.length - 1} for “${levels.at(-1)}”.`);

export function listenToEstimates(redraw) {
  section.addEventListener("input", ({ target: { name, value } }) => {
    if (name !== "q") return (location.hash = href({ [name]: value, ...(name === "by" && { baseline: "", q: "" }) }));
    amend({ q: value });
    redraw();
  });
}

export const estimatesView = {
  title: "Estimates",
  section: "estimates",

  async load(status) {
    const { groupings } = status;
    const { by: wanted = groupings[0], baseline } = route();
    const by = groupings.includes(wanted) ? wanted : null;
    try {
      return { ...(await get("estimates", { by, baseline })), status };
    } catch (error) {
      if (baseline && error.code === 400) {
        amend({ baseline: "" }); // the link names a group that is gone
        return this.load(status);
      }
      if (![404, 503].includes(error.code)) throw error;
      return { by, groupings, estimates: [], notes: [], absence: error.message, status };
    }
  },

  draw({ status, ...answer }) {
    const { q = "", order, baseline: compared } = route();
    const rows = withTimes(answer.estimates, answer.by).sort(ORDERS[""][1]);
    const shown = rows.filter(({ name }) => name.toLowerCase().includes(q.trim().toLowerCase()));
    if (Object.hasOwn(ORDERS, order)) shown.sort(ORDERS[order][1]);
    const [axis, baseline] = [axisOfMeans(rows), rows.find(({ group }) => group === compared)];
    patch(
      section,
      controls(answer, rows, route()),
      shown.length ? [overTime(shown, axis, baseline), groups(shown, axis, baseline, { ...answer, ...status })] : h("p.empty", rows.length ? "No groups match." : sentence(answer.absence ?? "no estimates yet. They appear once there are rated items")),
      h("footer", legend(status), answer.notes.map((note) => h("p.note", withCode(note))), !answer.groupings.length && h("p.note", withCode("Start the daemon with `--by TAG` or `--window` to compare groups of items."))),
    );
    for (const select of section.querySelectorAll("select")) if (select.value !== select.dataset.value) select.value = select.dataset.value;
  },
};
