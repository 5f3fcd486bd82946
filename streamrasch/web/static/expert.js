// The expert's queue: one item at a time, answered by key. Nothing here hints at what the crowd said.

import { send } from "./actions.js";
import { getFresh } from "./api.js";
import { h, patch, plural } from "./dom.js";
import { addressOf, subject, subjectLink } from "./subject.js";

const BATCH = 20;
const MAX_BATCH = 200;
const REST_MS = 3000; // before an empty queue is asked for again

const desk = document.getElementById("expert");
const answered = []; // entries of the queue with their `text`, the latest last
const passed = new Set(); // answered or skipped; the daemon goes on offering an item until it has read the answer
let queue = [];
let status;
let restUntil = 0;
let busy = false; // a key must not answer an item that is not yet on show

// Levels that are digits are their own keys. A longer scale than the row of digits is typed.
function keysOf(levels) {
  if (levels.every((level) => /^\d$/.test(level))) return levels;
  return levels.length <= 10 ? levels.map((_, k) => String((k + 1) % 10)) : null;
}

const command = (key, text, attributes) => h("button", { type: "button", "aria-keyshortcuts": key, ...attributes }, h("kbd", { "aria-hidden": "true" }, key), text);

function question({ item }) {
  const [address, keys] = [addressOf(item, status), keysOf(status.levels)];
  return [
    h(".heading", h("h2.id", { class: !address && "alone" }, item), subjectLink(address)),
    address && subject(address),
    keys
      ? h(".choices.levels", status.levels.map((level, k) => command(keys[k], level !== keys[k] && h("span", level), { "data-level": level, "aria-label": level })))
      : h("form.choices", { "data-key": item },
        h("input", { name: "level", list: "levels", "aria-label": "Level", placeholder: "Type a level", autocomplete: "off", required: "" }),
        h("datalist", { id: "levels" }, status.levels.map((value) => h("option", { value }))),
        h("button", "Answer")),
  ];
}

function draw() {
  const [entry, last] = [queue[0], answered.at(-1)];
  const hadField = desk.querySelector("input");
  patch(
    desk,
    h(".question", { "aria-busy": busy && "true" }, entry ? question(entry) : h("p.empty", "No item is waiting for an expert.")),
    h(
      ".choices",
      entry && status.has_levels && command("x", "Off the scale", { "data-level": "dont_know" }),
      entry && command("s", "Skip", { "data-command": "skip" }),
      last && command("u", "Undo", { "data-command": "undo" }),
      h("p.note", { role: "status" }, last ? `${plural(answered.length, "answer")} sent. The last was “${last.text}”.` : "Each answer becomes the item's gold. The crowd's label is hidden, so that it cannot sway you."),
    ),
  );
  if (desk.querySelector("input") !== hadField) desk.querySelector("input")?.focus();
}

async function refill() {
  if (queue.length || performance.now() < restUntil) return;
  const unseen = async (n) => (await getFresh("review", { n })).items.filter(({ item }) => !passed.has(item));
  let entries = await unseen(BATCH);
  if (!entries.length && passed.size) entries = await unseen(MAX_BATCH);
  if (!queue.length) queue = entries.filter(({ item }) => !passed.has(item));
  if (!queue.length) restUntil = performance.now() + REST_MS;
}

const pass = () => passed.add(queue.shift().item);

async function answer(label) {
  const [{ item, sample }] = queue;
  if (!(await send({ op: "gold", item, label, sample }))) return;
  answered.push({ item, sample, text: label === "dont_know" ? "off the scale" : label });
  pass();
}

async function undo() {
  const { item } = answered.at(-1);
  if (!(await send({ op: "gold", item, label: null }))) return;
  passed.delete(item);
  queue.unshift(answered.pop());
}

async function step(work) {
  if (busy) return;
  busy = true;
  draw();
  await work();
  await refill().catch(() => {}); // the page's next poll tries again, and reports it
  busy = false;
  draw();
}

export async function loadExpert(latest) {
  status = latest;
  await refill();
}

export function drawExpert(isOpening) {
  draw();
  if (!isOpening) return;
  desk.querySelector("input")?.focus({ preventScroll: true });
  desk.scrollIntoView({ block: "nearest" });
}

export function listenToExpert() {
  desk.addEventListener("click", ({ target }) => {
    const { level, command } = target.closest("button")?.dataset ?? {};
    if (level || command) step(level ? () => answer(level) : { skip: pass, undo }[command]);
  });
  desk.addEventListener("submit", (event) => {
    event.preventDefault();
    step(() => answer(event.target.elements.level.value.trim()));
  });
  addEventListener("keydown", ({ key, target, repeat, ctrlKey, metaKey, altKey }) => {
    if (!desk.offsetParent || repeat || ctrlKey || metaKey || altKey || target.matches("input")) return;
    [...desk.querySelectorAll("button")].find((button) => button.getAttribute("aria-keyshortcuts") === key.toLowerCase())?.click();
  });
}
