// The expert's queue: one item at a time, answered by key. Nothing here hints at what the crowd said.

import { guarded, say, send } from "./actions.js";
import { get, post } from "./api.js";
import { patch, sentence } from "./dom.js";
import { answersOf, form } from "./expert-form.js";
import { route } from "./route.js";

const REST_MS = 3000; // before an empty queue is asked for again
const MOST_LOGGED = 50;

const desk = document.getElementById("expert");
let status;
let asking; // the request for an item that is under way
let rest = {}; // the draw that had no item, and until when it is left alone

// An entry is an item of /api/review, and how far the expert has got with it:
//   draw    the choice of items that it came by, or none if the expert went back to it
//   at      the number of the question that the keys answer
//   picks   the [question's number, label] pairs that they have chosen, in order
//   given   by question, their earlier answers, if they are mending those
//   before  by question, the gold that Undo restores
//   known   the [question's number, label] pairs that this tab has sent or replaced
let queue;
let log; // the entries that were answered or skipped, the latest last

// Both outlast a reload. They are the tab's own, so that Undo never takes back another tab's answer.
const storageKey = () => `expert ${status.questions ?? status.topic}`;

// Random items are the default, since only those count for the intervals.
function wantedDraw() {
  const { sample, by, group } = route();
  return { sample: sample === "picked" ? sample : "random", by, group };
}

const current = () => queue.find(({ draw }) => !draw || draw === JSON.stringify(wantedDraw()));
const drop = ({ item }) => (queue = queue.filter((entry) => entry.item !== item));
const bringBack = (entry) => (queue = [{ ...entry, draw: null, at: 0, picks: [] }, ...drop(entry)]);

function draw() {
  const field = () => desk.querySelector(".question[aria-current] input");
  const [entry, hadField] = [current(), field()];
  sessionStorage.setItem(storageKey(), JSON.stringify({ queue, log }));
  patch(desk, form(entry, log, wantedDraw(), status));
  if (field() === hadField) return;
  hadField?.blur();
  field()?.focus();
}

// The daemon hands an item to one expert at a time, so the page takes no more than it shows.
async function takeItem(wanted) {
  const draw = JSON.stringify(wanted);
  if (rest.draw === draw && performance.now() < rest.until) return;
  const [entry] = (await post("review", undefined, { n: 1, ...wanted })).items;
  const questions = [{ levels: status.levels, has_levels: status.has_levels }];
  if (entry) drop(entry).push({ questions, ...entry, draw, at: 0, picks: [], before: [], known: [] });
  else rest = { draw, until: performance.now() + REST_MS };
}

const refill = async () => current() || (asking ??= takeItem(wantedDraw()).finally(() => (asking = null)));

// In a group, the item may be with another member for this question. It is then taken to have no gold.
async function goldOf(item, question) {
  try {
    const { gold, sample } = await get("item", { id: item, limit: 1, ...(question && { question }) });
    return { label: gold, sample: sample ?? undefined };
  } catch (error) {
    if (error.code === 404 && status.group) return { label: null };
    throw error;
  }
}

// For each pick, the gold as it stands, or nothing if that cannot be learnt.
async function goldsOf(entry) {
  try {
    return await Promise.all(entry.picks.map(([k]) => goldOf(entry.item, entry.questions[k].question)));
  } catch ({ code, message }) {
    say(`This was not sent. ${sentence(message)}`, true);
    if (code !== 404) return;
    drop(entry); // it has frozen, or was forgotten
    log = log.filter(({ item }) => item !== entry.item);
  }
}

// The daemon may have yet to read this tab's latest answers, so any gold that the tab knows of counts as its own.
const isAnothers = ({ known }, k, { label }) => label !== null && !known.some((pair) => pair[0] === k && pair[1] === label);

// Sends what was picked, which for a skipped item is nothing. Returns whether the broker has it all.
async function finish(entry) {
  const { item, sample, questions, picks, given, before, known } = entry;
  const golds = await goldsOf(entry);
  if (!golds) return false;
  const replaces = picks.map(([k], n) => isAnothers(entry, k, golds[n]));
  for (const [n, [k, label]] of picks.entries()) {
    if (replaces[n] || !before[k]) before[k] = golds[n];
    known.push([k, label]); // first, since it may arrive even if the request fails
    if (!(await send({ op: "gold", item, label, sample }, questions[k].question))) return false;
    known.push([k, golds[n].label]);
  }
  if (replaces.includes(true)) say("Somebody had answered this item meanwhile. Your answer replaced theirs, and Undo restores it.");
  drop(entry);
  if (picks.length || !given) log = [...log, entry].slice(-MOST_LOGGED);
  return true;
}

const unpick = (entry) => ([entry.at] = entry.picks.pop());

function pick(k, label) {
  const entry = current();
  if (desk.ariaBusy) return;
  entry.picks = [...entry.picks.filter(([other]) => other !== k), [k, label]];
  const unanswered = answersOf(entry).indexOf(null);
  if (unanswered < 0) return step(async () => (await finish(entry)) || unpick(entry));
  entry.at = unanswered;
  draw();
}

async function undo() {
  const [entry, last] = [current(), log.at(-1)];
  if (entry?.picks.length) return unpick(entry);
  if (entry?.given) return drop(entry);
  const golds = await goldsOf(last);
  if (!golds) return;
  const own = last.picks.filter(([k], n) => !isAnothers(last, k, golds[n]));
  for (const [k] of own) {
    if (!(await send({ op: "gold", item: last.item, ...last.before[k] }, last.questions[k].question))) return;
  }
  log.pop();
  if (own.length < last.picks.length) say("Somebody has answered that item since you did, and their answer stays.");
  else if (!last.given) bringBack(last);
}

function mend(item) {
  const entry = log.findLast((other) => other.item === item);
  const given = answersOf(entry);
  bringBack({ ...entry, given, before: given.map((label) => label && { label, sample: entry.sample }) });
  desk.scrollIntoView();
}

const step = (work) =>
  guarded(desk, async () => {
    await work();
    await refill().catch(() => {}); // the page's next poll tries again, and reports it
    draw();
  });

function onKey(event) {
  const { key, target, repeat, ctrlKey, metaKey, altKey } = event;
  if (!desk.offsetParent || repeat || ctrlKey || metaKey || altKey || target.matches("input")) return;
  const [entry, move] = [current(), { ArrowUp: -1, ArrowDown: 1 }[key]];
  if (move && entry?.questions.length > 1 && !target.matches(".text")) {
    entry.at = (entry.at + move + entry.questions.length) % entry.questions.length;
    event.preventDefault();
    draw();
  }
  const button = [...desk.querySelectorAll("button")].find((button) => button.getAttribute("aria-keyshortcuts") === key.toLowerCase());
  if (!button) return;
  event.preventDefault(); // or the key would be typed into the next question's field
  button.click();
}

export function listenToExpert() {
  const numberOf = (element) => Number(element.closest(".question").dataset.number);
  desk.addEventListener("click", ({ target }) => {
    const { level, command, item } = target.closest("button")?.dataset ?? {};
    if (level) pick(numberOf(target), level);
    if (command) step({ skip: () => finish(current()), undo, mend: () => mend(item) }[command]);
  });
  desk.addEventListener("submit", (event) => {
    event.preventDefault();
    const [k, typed] = [numberOf(event.target), event.target.elements.level.value.trim()];
    const level = current().questions[k].levels.find((name) => name.toLowerCase() === typed.toLowerCase());
    if (level) pick(k, level);
    else say(`“${typed}” is not a level of this scale.`, true);
  });
  addEventListener("keydown", onKey);
}

export const expertView = {
  title: "Expert",
  section: "expert",

  async load(latest) {
    status = latest;
    if (!queue) ({ queue = [], log = [] } = JSON.parse(sessionStorage.getItem(storageKey())) ?? {});
    await refill();
  },

  draw(_, isOpening) {
    draw();
    if (!isOpening) return;
    desk.querySelector(".question[aria-current] input")?.focus({ preventScroll: true });
    desk.querySelector(".sheet")?.scrollIntoView({ block: "nearest" });
  },
};
