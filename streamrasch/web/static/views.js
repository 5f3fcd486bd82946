// Draws the view that the address asks for: the tabs, the list and the panel beside it.

import { count, h, patch, sentence, words } from "./dom.js";
import { estimatesView } from "./estimates.js";
import { expertView } from "./expert.js";
import { followRoute, keepingFocus } from "./focus.js";
import { itemDetail } from "./item.js";
import { itemsView } from "./items.js";
import { amend, closingHref, panel, route, trail } from "./route.js";
import { workerDetail } from "./worker.js";
import { thresholdsView, workersView } from "./workers.js";

const VIEWS = [["", itemsView], ["workers", workersView], ["thresholds", thresholdsView], ["estimates", estimatesView]];
const $ = (id) => document.getElementById(id);

function fill(select, options, value) {
  patch(select, options.map(([value, text]) => h("option", { value }, text)));
  if (select.value !== value) select.value = value;
  select.hidden = options.length < 2;
}

async function detailOf([kind, id], status) {
  const [from] = trail().at(-1) ?? [];
  const close = h("a.button", { href: closingHref(), "aria-keyshortcuts": "Escape" }, from ? `Back to the ${from}` : "Close");
  const heading = h(".title", h("p.note", kind === "item" ? "Item" : "Worker"), close, h("h2.id", id));
  try {
    return [heading, await (kind === "item" ? itemDetail : workerDetail)(id, status)];
  } catch (error) {
    if (error.code !== 404) throw error;
    return [heading, h("p.empty", kind === "item" ? sentence(error.message) : "This worker was not found. A worker appears with their first rating.")];
  }
}

function showView(views, view) {
  const tab = ([name, its]) => h("a", { href: name ? `#view=${name}` : "#", "aria-current": its === view && "page" }, its.title);
  patch($("tabs"), [...views].map(tab));
  for (const section of ["columns", "estimates", "expert"]) $(section).hidden = section !== (view.section ?? "columns");
}

// The address, less a filter or an order that this view does not have.
function wantedOf(view, filters) {
  const { filter, sort } = route();
  if (filter && !filters.includes(filter)) amend({ filter: "", offset: "" });
  if (sort && !Object.hasOwn(view.sorts, sort)) amend({ sort: "", offset: "" });
  return { ...route(), sort: route().sort || Object.keys(view.sorts)[0], q: route().q?.trim() };
}

function emptiness({ q, filter }, { noun }, { frozen_items, registered }) {
  if (q || filter) return `No ${noun} match.`;
  if (noun === "items" && registered) return "A registered item appears here with its first rating.";
  return noun === "items" && frozen_items ? "Every item is frozen. The download has their labels." : `No ${noun} yet. They appear as the daemon publishes them.`;
}

// Returns whether what it drew will hold until the status or the address changes.
export async function drawView(status, isCurrent) {
  const views = new Map(status.can_write ? [...VIEWS, ["expert", expertView]] : VIEWS);
  const view = views.get(route().view) ?? itemsView;
  if (view.section) { // it is no list, and draws itself
    const loaded = await view.load(status);
    if (!isCurrent()) return false;
    const isOpening = $(view.section).hidden;
    showView(views, view);
    view.draw(loaded, isOpening);
    return false;
  }
  const filters = view.filters(status);
  const wanted = wantedOf(view, filters);
  const page = await view.load(wanted, status);
  const detail = await (panel() ? detailOf(panel(), status) : view.aside(page, status));
  if (!isCurrent()) return false;

  keepingFocus(() => {
    showView(views, view);
    fill($("filter"), [["", view.anyFilter], ...filters.map((name) => [name, `${words(name)} (${count(page.counts[name] ?? 0)})`])], wanted.filter ?? "");
    fill($("sort"), Object.entries(view.sorts), wanted.sort);
    $("search").placeholder = $("search").ariaLabel = `Search ${view.noun}`;
    patch($("list"), page.note && h("p.absence", sentence(page.note)), page.total ? page.list : !page.note && h("p.empty", emptiness(wanted, view, status)));
    patch($("detail"), detail);
  });
  followRoute();
  return !page.unfinished;
}
