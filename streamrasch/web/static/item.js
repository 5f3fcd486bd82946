// One item: its label, the votes for and against it, and its gold.

import { action } from "./actions.js";
import { divergingBar, levelBars } from "./charts.js";
import { badge, count, facts, fixed, h, percent, plural, signed, sureness, table, words } from "./dom.js";
import { loadPage } from "./paging.js";
import { onwardOpener, PAGE_SIZE } from "./route.js";
import { addressOf, itemText, subjectLink } from "./subject.js";

// Under a model with no levels there is a score in place of a label, even with no rating behind it.
export const hasLabel = (item) => ("label" in item ? item.label !== null : item.n_ratings > 0);

export const answer = (label) => h("span.level", label === "dont_know" ? "don't know" : label);

function headline(item, scored) {
  if (!hasLabel(item)) return h("p.headline", h("strong.none", scored ? "No score" : "No label"), !scored && badge(item.status));
  if (scored) return h("p.headline", h("strong", fixed(item.score)), h("span", `± ${fixed(item.se)}`));
  return h("p.headline", h("strong", item.label), item.status !== "gold" && h("span", `${sureness(item.confidence)} sure`), badge(item.status));
}

function reason(item, scored) {
  const { for: pro, against } = item.sides;
  if (item.status === "gold") {
    return hasLabel(item) ? "This label is gold. It was given as the truth, and overrules the votes." : "Gold says that this item is off the scale, and overrules the votes.";
  }
  if (!item.total_votes) return "This item has no votes. Nobody has rated it yet, or every vote was taken back.";
  if (!pro && !against) return "No vote on this item counts.";
  if (!item.n_ratings) return "Every vote that counts is “don't know”.";
  if (!hasLabel(item)) return "The votes of “don't know” make it likely that no level fits this item.";
  if (scored) return `${plural(pro, "vote")} raised the score, and ${count(against)} lowered it.`;
  return `${plural(pro, "vote")} ${pro === 1 ? "is" : "are"} for “${item.label}”, and ${against ? count(against) : "none"} against.`;
}

// The headings under which the votes stand, by their side.
function headings(item, scored) {
  const [pro, against] = !hasLabel(item) ? ["Counted", "Counted"]
    : scored ? ["Raised the score", "Lowered the score"]
    : item.status === "gold" ? ["Agree with the gold", "Differ from the gold"]
    : ["For the label", "Against the label"];
  return { for: pro, against, not_counted: "Not counted" };
}

function effectColumn(votes, scored) {
  const size = (vote) => (scored ? vote.shift : vote.support);
  const widest = Math.max(0.1, ...votes.map((vote) => Math.abs(size(vote))));
  const cell = (vote) => vote.in_force && divergingBar(size(vote) / widest, scored ? signed(vote.shift) : signed(100 * vote.support, 0));
  return { name: "Effect", kind: "number", cell };
}

const flag = ({ verdict, in_force }) =>
  !["ok", "too_few", null].includes(verdict) && h("small", { "data-tone": verdict }, verdict === "banned" && in_force ? "banned from later on" : words(verdict));

function why(item, scored) {
  const workers = item.votes.map((vote) => vote.worker);
  const weighed = hasLabel(item) && item.status !== "gold";
  const predictions = item.prediction ? [{ ...item.prediction, in_force: true }] : [];
  const columns = [
    { name: "Worker", kind: "name", cell: (vote) => [onwardOpener("worker", vote.worker, workers), flag(vote)] },
    { name: "Said", cell: (vote) => answer(vote.label) },
    ...(weighed ? [effectColumn([...item.votes, ...predictions], scored)] : []),
  ];
  const titles = headings(item, scored);
  const group = (title) => {
    const votes = item.votes.filter((vote) => titles[vote.side] === title);
    return votes.length > 0 && h(".side", { "data-key": title }, table([{ ...columns[0], name: title }, ...columns.slice(1)], votes, "worker"));
  };
  const classifier = { name: "Classifier", kind: "name", cell: ({ probs, weight }) => [`${percent(Math.max(...probs))} sure`, h("small", `at a weight of ${fixed(weight)}`)] };
  return h(
    "section.votes",
    h("h3", "Why"),
    h("p", reason(item, scored)),
    [...new Set(Object.values(titles))].map(group),
    item.prediction && h(".side", { "data-key": "prediction" }, table([classifier, ...columns.slice(1)], predictions, "label")),
    item.total_votes > PAGE_SIZE && item.pager(),
    weighed && !scored && h("p.note", "The effect is how many points surer a vote makes the label. Each vote is read by how its worker usually answers, so a harsh worker's low answer can speak for a higher label. A vote that gives the label is listed for it, whatever its effect."),
  );
}

function gold({ item, gold: current }, levels, scored) {
  // Whoever opens an item has chosen it, so its gold is no random sample.
  const set = (level, text = level) =>
    action(text, { op: "gold", item, label: level, sample: "picked" }, `The gold is now “${text}”.`, { "aria-pressed": String(level === current) });
  return h(
    "section",
    h("h3", "Set gold"),
    h(".choices", levels.map((level) => set(level)), !scored && set("dont_know", "Off the scale"),
      current && action("Remove gold", { op: "gold", item, label: null }, "The gold is removed.", { class: "danger" })),
  );
}

const tags = (entries) => entries.length > 0 && h("dl.tags", entries.map(([name, value]) => h("div", h("dt", name), h("dd", value))));

export async function itemDetail(id, status) {
  const item = await loadPage("votes", "item", { id, sort: "side" }, { rows: "votes", key: "worker", total: "total_votes" });
  const scored = !status.has_levels;
  const fitted = !scored && hasLabel(item) && item.status !== "gold";
  return [
    headline(item, scored),
    scored && item.gold && h("p", badge("gold"), " ", h("b", answer(item.gold)), ". It counts for the estimates if it was drawn at random, and never moves the score."),
    itemText(item),
    tags(Object.entries(item.tags ?? {})),
    subjectLink(addressOf(id, status)),
    fitted && levelBars(item.probs, status.levels, item.label),
    facts([
      { name: "Votes", value: count(item.n_ratings) },
      fitted && { name: "Mean level", value: fixed(item.expected), hint: "The mean of the levels, each weighed by its probability." },
      fitted && { name: "Difficulty", value: signed(item.difficulty), hint: "0 is typical, and more is harder." },
      item.n_dont_know > 0 && { name: "Don't know", value: count(item.n_dont_know) },
      item.p_off_scale >= 0.01 && item.total_votes > 0 && { name: "Off the scale", value: percent(item.p_off_scale), hint: "The chance that no level fits the item." },
      { name: "Finished", value: item.finished ? "yes" : "no", hint: "An item is finished when more ratings from the crowd are not worth buying. Gold in the random sample goes on being rated as the other items are." },
    ]),
    why(item, scored),
    status.can_write && gold(item, status.levels, scored),
  ];
}
