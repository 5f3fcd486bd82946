// The list of items, and what to rate next.

import { get } from "./api.js";
import { histogram } from "./charts.js";
import { abridged, badge, count, fixed, h, sureness, table } from "./dom.js";
import { hasLabel } from "./item.js";
import { loadPage } from "./paging.js";
import { opener } from "./route.js";

function columns({ has_levels, levels }, ids) {
  const name = { name: "Item", kind: "name", cell: (item) => opener("item", item.item, ids) };
  const votes = { name: "Votes", kind: "number", cell: (item) => count(item.n_ratings) };
  const ifLabelled = (cell, otherwise) => (item) => (hasLabel(item) ? cell(item) : otherwise && h("span.note", otherwise));
  if (!has_levels) {
    const score = { name: "Score", kind: "number", cell: ifLabelled((item) => fixed(item.score), "No score") };
    return [name, score, { name: "Standard error", kind: "number", cell: ifLabelled((item) => fixed(item.se)) }, votes];
  }
  return [
    name,
    { name: "Posterior", kind: "chart", cell: ifLabelled((item) => histogram(item.probs, levels, item.label)) },
    { name: "Label", kind: "label", cell: ifLabelled((item) => h("b.level", abridged(item.label, levels)), "No label") },
    { name: "Sure", kind: "number", cell: ifLabelled((item) => sureness(item.confidence)) },
    votes,
    { name: "Status", kind: "state", cell: (item) => badge(item.status) },
  ];
}

let queue = { until: 0 }; // kept for a while, since the loop waits while it is worked out

export const itemsView = {
  title: "Items",
  noun: "items",
  sorts: { doubt: "Least sure", sure: "Surest", newest: "Newest", oldest: "Oldest" },
  anyFilter: "Any status",
  filters: ({ has_levels, statuses }) => (!has_levels ? [] : Object.keys(statuses)),

  async load({ q, filter, sort, item }, status) {
    // The daemon filters by the status that it last published, which a row may since have left.
    const fits = (row) => !filter || row.status === filter;
    const page = await loadPage("offset", "items", { q, status: filter, sort }, { rows: "items", key: "item", fits });
    const ids = page.items.map((row) => row.item);
    // Without a search, the counts are those that the totals above show, and not those of a moment later.
    const counts = q ? page.statuses : status.statuses;
    const total = filter ? counts[filter] : Object.values(counts).reduce((sum, n) => sum + n);
    return { total: page.total, note: page.note, counts, list: [table(columns(status, ids), page.items, "item", item), page.pager(`${count(total)} in all`)] };
  },

  async aside(_, { idle }) {
    if (idle || performance.now() > queue.until) queue = { ...(await get("next", { n: 8 })), until: performance.now() + 3000 };
    const { items } = queue;
    return [
      h("h2", "Rate next"),
      h("p.note", items.length ? "The unfinished items where one more rating is worth most." : "No item needs another rating."),
      h("ol.queue", items.map((id) => h("li", { "data-key": id }, opener("item", id, items)))),
      h("p.note.keys", "Open an item to see why it has its label. ", h("kbd", "/"), " searches, ", h("kbd", "↑"), h("kbd", "↓"), " move and ", h("kbd", "Esc"), " closes."),
    ];
  },
};
