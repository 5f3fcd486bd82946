// What the reader can do to the job, and the message that says how it went.

import { getFile, post } from "./api.js";
import { h, patch, sentence } from "./dom.js";

const SHOWN_MS = 6000;
const DEAF_MS = 400; // longer than the gap in a double click, and shorter than it takes to read what has changed
let hiding;

// Shows a message at the foot of the window. One about a failure stays until it is dismissed or replaced.
export function say(text, failed = false) {
  const toast = document.getElementById("toast");
  clearTimeout(hiding);
  patch(toast, text && h("p", { class: failed && "failed" }, h("span", text), h("button", { type: "button", "data-dismiss": "" }, "Dismiss")));
  if (!failed) hiding = setTimeout(() => patch(toast), SHOWN_MS);
}

// Puts an event on the ratings topic of the question on show, or of the one named. Returns whether the broker has it.
export async function send(event, question) {
  try {
    await post("events", event, question && { question });
    if (document.querySelector("#toast .failed")) say("");
    return true;
  } catch ({ code, message }) {
    say(`${code >= 400 && code < 500 ? "This was not sent" : "This may not have been sent"}${question ? ` for ${question}, nor for the questions after it` : ""}. ${sentence(message)}`, true);
    return false;
  }
}

// Does the work unless this part of the page is busy. It stays so for a moment afterwards, so that a press that was
// meant for what it showed before cannot act on what it shows now.
export async function guarded(part, work) {
  if (part.ariaBusy) return;
  part.ariaBusy = "true";
  try {
    await work();
  } finally {
    setTimeout(() => (part.ariaBusy = null), DEAF_MS);
  }
}

// A button that sends `event`, to each of its `data-questions` if it has those, and then says `done`.
// Its key keeps the focus from passing to a different action.
export const action = (text, event, done, attributes = {}) =>
  h("button", { type: "button", "data-key": text, "data-event": JSON.stringify(event), "data-done": done, ...attributes }, text);

export async function download(name) {
  say(`Preparing ${name}.`);
  try {
    const address = URL.createObjectURL(await getFile(name));
    h("a", { href: address, download: name }).click();
    URL.revokeObjectURL(address);
    say("");
  } catch ({ message }) {
    say(`The download failed: ${message}.`, true);
  }
}

export function listenForActions(refresh) {
  addEventListener("click", ({ target }) => {
    const { event, done, dismiss, questions = "[null]" } = target.closest("button")?.dataset ?? {};
    if (dismiss !== undefined) say("");
    if (!event) return;
    guarded(target.closest(".card"), async () => {
      say("Sending.");
      let sent = true;
      for (const question of JSON.parse(questions)) sent &&= await send(JSON.parse(event), question);
      if (sent) say(done);
      await refresh();
    });
  });
  // A browser presses the button again and again while Enter is held.
  addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
}
