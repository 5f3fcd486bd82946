// The report's sections on the workers: their table, their severities and the Wright map.

import { axisOver, divergingBar, ruler, stackedBar, strip } from "../../web/static/charts.js";
import { badge, count, fixed, h, percent, signed } from "../../web/static/dom.js";
import { intervalColumn, itemHistogram, longTable, names, note, numbers, plainTable, section, withRanges } from "./figures.js";

const MAPPED_WORKERS = 30;
const Z = 1.96;

// Where answers do not rise with the level, thresholds say nothing of harshness. One answer alone has a reliability of 0.
const followsScale = ({ verdict, reliability }) => !["constant", "random", "reversed"].includes(verdict) && reliability !== 0;
const isNamed = ({ verdict, is_cleared, changed_at }) => is_cleared || changed_at != null || verdict === "harsh" || verdict === "lenient";

const workerName = { ...names("Worker", "worker"), cell: ({ worker, copies }) => [h("bdi", worker), copies && h("small", "repeats ", h("bdi", copies))] };

export function workerSection({ workers, has_levels }) {
  if (!workers?.n) return null;
  const { n, rows, verdicts } = workers;
  const hasGold = rows.some((row) => row.n_gold);
  const hasChanges = rows.some((row) => row.changed_at != null);
  const changeOf = ({ change, changed_at }) => (changed_at == null ? "–" : `${signed(change)} on ${new Date(changed_at).toISOString().split("T")[0]}`);
  const columns = [
    workerName,
    { name: "Verdict", cell: (row) => [badge(row.verdict), row.is_cleared && [" ", badge("cleared_by_gold")]] },
    numbers("Ratings", (row) => count(row.n_ratings)),
    numbers("Reliability", ({ reliability }) => divergingBar(reliability ?? 0, fixed(reliability))),
    numbers("Bias", (row) => signed(row.bias)),
    hasChanges && numbers("Changed", changeOf),
    !has_levels && numbers("Infit", (row) => fixed(row.infit)),
    !has_levels && numbers("Outfit", (row) => fixed(row.outfit)),
    rows.some((row) => row.n_dont_know) && numbers("Skips", (row) => count(row.n_dont_know)),
    hasGold && numbers("Right on gold", (row) => (row.n_gold ? `${percent(row.gold_accuracy)} of ${count(row.n_gold)}` : "–")),
  ];
  return section(
    "Workers",
    "The doubted workers come first, then the harsh and lenient, and then the busiest. A verdict compares a worker with the others, and does not prove carelessness or bad faith.",
    stackedBar(Object.entries(verdicts)),
    longTable(columns, rows, "workers", isNamed),
    rows.length < n && note(`The report lists ${count(rows.length)} of the ${count(n)} workers. `, h("code", "--workers-out"), " writes them all."),
    note(
      h("b", "Reliability"), " is how closely a worker follows the others, from −1 to 1. It is not agreement with the truth: workers who share a mistake all score well. ",
      h("b", "Bias"), " is their mean answer less a typical worker's, in levels. ",
      hasChanges && [h("b", "Changed"), " is how far their answers last moved, in levels, and on which day, in UTC. "],
      !has_levels && [h("b", "Infit"), " and ", h("b", "outfit"), " are 1 where answers vary as the model expects, and more where they are noisier. "],
      hasGold && [h("b", "Right on gold"), " is the one column that is measured against the truth. It counts all gold, so where some was picked, it includes the hardest items and understates the workers."],
    ),
  );
}

export function severitySection({ workers }) {
  const rows = (workers?.rows ?? []).filter((row) => row.severity != null && followsScale(row)).sort((a, b) => b.severity - a.severity);
  if (!rows.length) return null;
  const figuresOf = ({ severity, severity_se }) => ({ value: severity, low: severity - Z * severity_se, high: severity + Z * severity_se });
  const axis = axisOver(rows.flatMap((row) => Object.values(figuresOf(row))));
  const columns = [names("Rater", "worker"), intervalColumn(axis, figuresOf), numbers("Severity", (row) => signed(row.severity)), numbers("Standard error", (row) => fixed(row.severity_se))];
  return section(
    "Severity",
    "The mean of a rater's thresholds, less that of the average rater, in the unit of the scores. Above 0 is harsh. The lines are 95% intervals.",
    longTable(columns, rows, "raters", isNamed),
    !workers.rows.every(followsScale) && note("Raters whose answers do not rise with the scale are left out."),
  );
}

// An axis that has room for the items and for every mark.
function mapAxis({ items, levels, has_levels }, marks) {
  const reach = [...items.histogram.span, ...marks];
  const margin = 0.02 * (Math.max(...reach) - Math.min(...reach));
  const [low, high] = [Math.min(...reach) - margin, Math.max(...reach) + margin];
  const place = (x) => (x - low) / (high - low);
  const every = Math.ceil((high - low) / 8);
  if (!has_levels) {
    const ticks = axisOver([low, high]).ticks.filter((x) => low < x && x < high);
    return { place, levels, names: ticks.map((x) => [x, fixed(x, 0)]), guides: [0] };
  }
  const guides = levels.length > 21 ? [] : levels.slice(1).map((_, k) => k + 0.5);
  return { place, levels, names: [...levels.entries()].filter(([k]) => k % every === 0), guides };
}

export function wrightSection(facts, { cuts }) {
  const { items, workers, has_levels } = facts;
  if (!items.histogram?.counts.some(Boolean)) return null;
  const middle = ({ thresholds }) => thresholds.reduce((sum, x) => sum + x);
  const placed = (workers?.rows ?? []).filter((row) => followsScale(row) && !row.thresholds.includes(null));
  const mapped = placed.sort((a, b) => b.n_ratings - a.n_ratings).slice(0, MAPPED_WORKERS).sort((a, b) => middle(b) - middle(a));
  const axis = mapAxis(facts, mapped.flatMap((row) => row.thresholds));
  const columns = [
    { name: "", kind: "whole", cell: (row) => (row.counts ? h("b", "Items") : h("bdi", row.worker)) },
    { name: ruler(axis), kind: "map", cell: (row) => (row.counts ? itemHistogram(row, axis) : strip(row, axis)) },
  ];
  return section(
    "Wright map",
    [
      `The items, by their ${!has_levels ? "score" : "expected level"}`,
      mapped.length ? ", and the workers' thresholds on the same scale. Mark 1 is where a worker moves from the lowest answer to the next, and so on. Marks to the right belong to a harsh worker." : ".",
    ],
    plainTable(columns, [items.histogram, ...mapped]),
    mapped.length > 0 && note(
      mapped.length < workers.n && `The map has ${count(mapped.length)} of the ${count(workers.n)} workers: the busiest whose answers rise with the scale. `,
      "Marks out of order mean that a worker seldom uses some answer.",
    ),
    has_levels && cuts.length > 0 && note(`The levels are ${withRanges(facts.levels, cuts).join(", ")}.`),
  );
}
