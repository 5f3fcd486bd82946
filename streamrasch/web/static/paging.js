// Paging through a list whose order changes as ratings arrive. A page is the first rows, as the list now stands, that
// were on none of the pages before it. So every page is live, and no row is skipped or comes twice.

import { get } from "./api.js";
import { count, h } from "./dom.js";
import { amend, href, offsetOf, PAGE_SIZE } from "./route.js";

const MOST_ROWS = 200; // that a route gives at once

const turned = new Map(); // for each list and offset, the ids that were on that page when the reader left it

export function listenForPaging() {
  addEventListener("click", ({ target }) => target.dataset.turns && turned.set(...JSON.parse(target.dataset.turns)));
}

// `name` is the offset's in the address. The route's answer has its `rows` and its `total` in the fields so named, and
// a row has its id in `key`. Returns that answer with one page of the rows that pass `fits`, and a `pager`.
export async function loadPage(name, route, parameters, fields) {
  const { rows, key, total = "total", fits = () => true } = fields;
  const [offset, hash] = [offsetOf(name), location.hash];
  const pageAt = (offset) => JSON.stringify([route, parameters, offset]);

  // A link may lead into the middle of a list, and the reader's way through it then starts there.
  let [start, passed] = [offset, []];
  while (turned.has(pageAt(start - PAGE_SIZE))) passed.push(...turned.get(pageAt((start -= PAGE_SIZE))));
  passed = new Set(passed);

  const [found, enough] = [new Map(), passed.size + 2 * PAGE_SIZE];
  let [answer, from, limit] = [null, start, Math.min(enough, MOST_ROWS)];
  do {
    answer = await get(route, { ...parameters, offset: from, limit });
    for (const row of answer[rows]) if (!passed.has(row[key]) && fits(row)) found.set(row[key], row);
    from += limit;
  } while (found.size <= PAGE_SIZE && from < Math.min(answer[total], start + enough));

  if (offset && !found.size && hash === location.hash) {
    amend({ [name]: "" });
    return loadPage(name, route, parameters, fields);
  }
  const hasMore = found.size > PAGE_SIZE || from < answer[total];
  const turns = JSON.stringify([pageAt(offset), [...found.keys()].slice(0, PAGE_SIZE)]);
  const step = (text, to, possible, attributes) =>
    h("a.button", possible ? { href: href({ [name]: to }), ...attributes } : { href: href({}), "aria-disabled": "true" }, text);
  const pager = (size = `${count(answer[total])} in all`) =>
    h(".pager", h("span", `Page ${count(offset / PAGE_SIZE + 1)} · ${size}`), step("Previous", offset - PAGE_SIZE, offset > 0), step("Next", offset + PAGE_SIZE, hasMore, { "data-turns": turns }));
  return { ...answer, [rows]: [...found.values()].slice(0, PAGE_SIZE), pager };
}
