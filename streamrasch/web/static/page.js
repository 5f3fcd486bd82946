// Polls the daemon, says how fresh the page is, and wires up the controls.

import { download, listenForActions } from "./actions.js";
import { Failure, get, setQuestion } from "./api.js";
import { h, patch } from "./dom.js";
import { listenToEstimates } from "./estimates.js";
import { listenToExpert } from "./expert.js";
import { listenForKeys } from "./focus.js";
import { activity, overview, source } from "./overview.js";
import { listenForPaging } from "./paging.js";
import { amend, href, route } from "./route.js";
import { listenForSubjects } from "./subject.js";
import { drawView } from "./views.js";

const POLL_MS = 1000;
const LATE_MS = 3000; // with no answer for this long, the page is marked as stale
const $ = (id) => document.getElementById(id);

let timer;
let turn = 0; // a slow answer must not draw over a later one
let drawn; // what the lists last showed, so that a quiet daemon is asked only for its status
let heardAt; // when the figures on show were read
let aimedAt = -Infinity; // when the pointer last moved over the list

// The word in the header, and the banner that explains it.
function showState(tone, text, explanation = null) {
  $("state").dataset.tone = $("banner").dataset.tone = tone;
  patch($("state"), text);
  patch($("banner"), explanation);
  $("main").classList.toggle("stale", tone === "lost");
}

function showStale(isBusy) {
  const age = $("main").hidden ? "" : ` What you see is from ${heardAt.toLocaleTimeString()}.`;
  showState("lost", isBusy ? "Busy" : "No answer", `The daemon ${isBusy ? "is busy" : "does not answer"}.${age} The page keeps trying.`);
}

function askForToken(reason) {
  patch($("refusal"), reason.includes("STREAMRASCH_HTTP_TOKEN") ? reason : sessionStorage.getItem("token") && "That token was refused.");
  $("main").hidden = true;
  $("unlock").hidden = false;
  $("token").select();
  showState("waiting", "Locked");
}

// The switch is there only where the daemon serves several questions.
function showQuestions({ question, questions = [] }) {
  setQuestion(question);
  $("question").hidden = !questions.length;
  patch($("question"), questions.map((name) => h("option", { value: name }, name)));
  // The back button may bring the page back with the switch as the reader left it.
  if (question && $("question").value !== question) $("question").value = question;
}

async function draw(isCurrent) {
  const status = await get("status");
  if (!isCurrent()) return;
  $("unlock").hidden = true;
  $("main").hidden = Boolean(status.waiting);
  showQuestions(status);
  patch($("source"), source(status));
  if (status.waiting) drawn = undefined;
  else {
    patch($("overview"), overview(status));
    heardAt = new Date();
    const showing = JSON.stringify([location.hash, { ...status, checkpoint_age_s: 0, check_age_s: 0 }]);
    if (showing !== drawn) drawn = (await drawView(status, isCurrent)) && showing;
  }
  if (isCurrent()) showState(...activity(status));
}

function recover(error) {
  drawn = undefined;
  if (!(error instanceof Failure)) reportError(error);
  else if ([400, 414, 431].includes(error.code) && location.hash) location.hash = ""; // the link is at fault
  else if (error.code >= 400 && error.code < 500) showState("lost", "Refused", `The daemon refused a request: ${error.message}.`);
  else showStale(error.code === 503);
}

async function refresh() {
  clearTimeout(timer);
  const [mine, start] = [++turn, performance.now()];
  const isCurrent = () => mine === turn;
  const late = setTimeout(() => isCurrent() && showStale(false), LATE_MS);
  let wait = POLL_MS;
  try {
    await draw(isCurrent);
    // A slow daemon is asked less often, so that watching it costs it little.
    wait = Math.min(Math.max(POLL_MS, 5 * (performance.now() - start)), 5 * POLL_MS);
  } catch (error) {
    if (!isCurrent()) return;
    if (error.code === 401) return askForToken(error.message);
    recover(error);
  } finally {
    clearTimeout(late);
  }
  if (isCurrent() && !document.hidden) timer = setTimeout(poll, wait);
}

// Rows must not move from under a pointer that is making for one.
function poll() {
  if (performance.now() - aimedAt < POLL_MS) timer = setTimeout(poll, POLL_MS);
  else refresh();
}

function redraw() {
  drawn = undefined;
  return refresh();
}

function navigate() {
  $("search").value = route().q ?? "";
  redraw();
}

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());

$("search").addEventListener("input", () => {
  amend({ q: $("search").value, offset: "" });
  turn++;
  clearTimeout(timer);
  timer = setTimeout(refresh, 150);
});
for (const name of ["filter", "sort"]) {
  $(name).addEventListener("change", () => (location.hash = href({ [name]: $(name).value, offset: "" })));
}
// This loads the page anew, so that no list or rate carries over from the other question.
$("question").addEventListener("change", () => {
  const view = new URLSearchParams(route().view ? { view: route().view } : {});
  location.assign(`?${new URLSearchParams({ question: $("question").value })}#${view}`);
});
$("list").addEventListener("pointermove", () => (aimedAt = performance.now()));
$("download").addEventListener("click", () => download("labels.csv"));
$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  redraw();
});

listenForKeys();
listenForPaging();
listenForActions(redraw);
listenToEstimates(redraw);
listenToExpert();
listenForSubjects();
navigate();
