// The list of workers, and the map of their thresholds.

import { axisOf, divergingBar, thresholdColumn } from "./charts.js";
import { badge, count, fixed, h, percent, signed, table } from "./dom.js";
import { loadPage } from "./paging.js";
import { href, opener } from "./route.js";
import { CAUTION, RELIABILITY, verdictBadge, VERDICTS } from "./worker.js";

const verdict = { name: "Verdict", kind: "state", cell: (worker) => [verdictBadge(worker), worker.changed_at > 0 && badge("changed")] };

// `columnsOf` gives the columns that follow the name, for the workers on the page.
async function load({ q, filter, sort, worker }, columnsOf) {
  const page = await loadPage("offset", "workers", { q, verdict: filter, sort }, { rows: "workers", key: "worker" });
  const ids = page.workers.map((row) => row.worker);
  const name = { name: "Worker", kind: "name", cell: (row) => opener("worker", row.worker, ids) };
  return {
    total: page.total,
    unfinished: !page.complete,
    counts: page.verdicts,
    list: [table([name, ...columnsOf(page.workers).filter(Boolean)], page.workers, "worker", worker), page.pager(`${count(page.total)} ${page.complete ? "in all" : "so far"}`)],
  };
}

const figures = (workers) => [
  verdict,
  { name: "Reliability", kind: "number", cell: ({ reliability }) => divergingBar(reliability, fixed(reliability)) },
  { name: "Bias", kind: "number", cell: (worker) => signed(worker.bias) },
  { name: "Ratings", kind: "number", cell: (worker) => count(worker.n_ratings) },
  workers.some((worker) => worker.n_dont_know) && { name: "Skips", kind: "number", cell: (worker) => count(worker.n_dont_know) },
  workers.some((worker) => worker.n_gold) && { name: "On gold", kind: "number", cell: (worker) => worker.n_gold > 0 && `${percent(worker.gold_accuracy)} of ${count(worker.n_gold)}` },
];

const SORTS = { reliability: "Least reliable", bias: "Harshest", lenient: "Most lenient", ratings: "Most ratings" };
const shared = { noun: "workers", anyFilter: "Any verdict", filters: () => Object.keys(VERDICTS) };

export const workersView = {
  ...shared,
  title: "Workers",
  sorts: SORTS,
  load: (view) => load(view, figures),
  aside: ({ counts }) => [
    h("h2", "Verdicts"),
    h("ul.verdicts", Object.entries(VERDICTS).map(([name, meaning]) =>
      h("li", h("a", { href: href({ filter: name, offset: "" }) }, badge(name)), h("span.note", meaning), h("b", count(counts[name] ?? 0))))),
    h("p.note", CAUTION),
    h("p.note", h("b", "Reliability. "), RELIABILITY),
  ],
};

export const thresholdsView = {
  ...shared,
  title: "Thresholds",
  sorts: { ratings: SORTS.ratings, ...SORTS },
  load: (view, status) => load(view, () => [thresholdColumn(axisOf(status)), verdict]),
  aside: (_, { has_levels }) => [
    h("h2", "Reading the map"),
    h("p", "Each mark is the point on the scale where a worker moves from one answer to the next. Mark 1 divides the two lowest answers."),
    has_levels && h("p", "The upright lines lie halfway between levels, where an even-handed worker's marks would be."),
    h("p", "Marks to the right belong to a harsh worker, who needs more before giving a higher answer. Marks to the left belong to a lenient one. A hollow mark lies off the map."),
    h("p.note", "Marks out of order mean that a worker seldom uses some answer. Honest workers who avoid the midpoint show this too."),
  ],
};
