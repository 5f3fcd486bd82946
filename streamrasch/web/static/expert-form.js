// What the expert sees: the choice of items, one item with its questions, and their recent answers.

import { h } from "./dom.js";
import { href } from "./route.js";
import { addressOf, itemText, subject, subjectLink } from "./subject.js";

const SAMPLES = {
  random: ["Random items", "These answers count for the intervals and the accuracy."],
  picked: ["Doubtful items", "These answers mend labels, and do not count for the intervals."],
};

// For each of an entry's questions, the expert's answer or null.
export const answersOf = ({ questions, picks, given }) => questions.map((_, k) => new Map(picks).get(k) ?? given?.[k] ?? null);

const nameOf = (label) => (label === "dont_know" ? "off the scale" : label);

// Levels that are digits are their own keys. A longer scale than the row of digits is typed.
function keysOf(levels) {
  if (levels.every((level) => /^\d$/.test(level))) return levels;
  return levels.length <= 10 ? levels.map((_, k) => String((k + 1) % 10)) : null;
}

const command = (key, text, attributes) => h("button", { type: "button", "aria-keyshortcuts": key, ...attributes }, h("kbd", { "aria-hidden": "true" }, key), text);

function choiceOfItems({ sample, by, group }, { has_levels }) {
  const link = ([name, [title]]) => h("a", { href: href({ sample: name }), "aria-current": name === sample && "true" }, title);
  return h(
    ".choices",
    has_levels && h("nav.switch", { "aria-label": "Which items" }, Object.entries(SAMPLES).map(link)),
    group && h("a.button.group", { href: href({ by: "", group: "" }), title: "Draw from all the items" }, `Only ${by}: ${group}`),
    h("p.note", SAMPLES[sample][1]),
  );
}

function question(entry, { question, levels, has_levels }, k) {
  const [keys, answer, hasKeys] = [keysOf(levels), answersOf(entry)[k], k === entry.at];
  const choice = (key, level, text) =>
    command(key, text !== key && h("span", text), { "data-level": level, "aria-label": text, "aria-keyshortcuts": hasKeys && key, "aria-pressed": level === answer && "true" });
  const typed = () =>
    h("form.choices",
      h("input", { name: "level", list: `levels-${k}`, "aria-label": "Level", placeholder: answer ?? "Type a level", autocomplete: "off", required: "" }),
      h("datalist", { id: `levels-${k}` }, levels.map((value) => h("option", { value }))),
      h("button", "Answer"));
  return h(
    ".question",
    { role: "group", "aria-label": question ?? "Your answer", "aria-current": hasKeys && "true", "data-number": k, "data-key": `${k} ${entry.item}` },
    question && h("h3", question),
    h(".choices.levels", keys ? levels.map((level, n) => choice(keys[n], level, level)) : typed(), has_levels && choice("x", "dont_know", "Off the scale")),
  );
}

function sheet(entry, status) {
  const [address, areSeveral] = [addressOf(entry.item, status), entry.questions.length > 1];
  return h(
    ".sheet",
    { class: areSeveral && "several" },
    h(".item", h(".heading", h("h2.id", { class: !address && !entry.text && "alone" }, entry.item), subjectLink(address)), itemText(entry), address && subject(address)),
    h(".questions", entry.questions.map((asked, k) => question(entry, asked, k)), areSeveral && h("p.note.keys", "A key answers the marked question. ", h("kbd", "↑"), h("kbd", "↓"), " move the mark.")),
  );
}

function recent(log) {
  const latest = [...new Map(log.map((entry) => [entry.item, entry])).values()].reverse();
  const said = (entry) =>
    answersOf(entry).map((label, k) => label && h("span", entry.questions.length > 1 && h("span.note", `${entry.questions[k].question} `), h("b.level", nameOf(label))));
  const row = (entry) =>
    h("li", { "data-key": entry.item },
      h("p.which", h("bdi", entry.item), entry.text && h("bdi.note", entry.text.slice(0, 200))),
      h("p.said", answersOf(entry).some(Boolean) ? said(entry) : h("span.note", "skipped")),
      h("button", { type: "button", "data-command": "mend", "data-item": entry.item }, "Change"));
  return latest.length > 0 && h("section.recent", h("h3", "Your recent answers"), h("ol", latest.map(row)));
}

function hint(entry, last) {
  if (entry?.given) return "You are changing an earlier answer.";
  if (!last) return "Each answer becomes the item's gold. The crowd's label is hidden, so that it cannot sway you.";
  const said = answersOf(last).filter(Boolean).map((label) => `“${nameOf(label)}”`);
  return said.length ? `Your last answer was ${said.join(", ")}.` : "You skipped the last item.";
}

export function form(entry, log, draw, status) {
  const hasBegun = entry?.picks.length > 0;
  return [
    choiceOfItems(draw, status),
    entry ? sheet(entry, status) : h("p.empty", "No item is waiting for an expert. One that was skipped, or that another expert holds, comes back in a while. A frozen one takes no answer."),
    h(
      ".choices.commands",
      command("s", hasBegun ? "Skip the rest" : "Skip", { "data-command": "skip", disabled: !entry && "" }),
      command("u", "Undo", { "data-command": "undo", disabled: !hasBegun && !log.length && "" }),
      h("p.note", { role: "status" }, hint(entry, log.at(-1))),
    ),
    recent(log),
  ];
}
