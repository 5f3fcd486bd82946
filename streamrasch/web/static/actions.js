// What the reader can do to the job, and the message that says how it went.

import { getFile, keepLive, post } from "./api.js";
import { h, patch } from "./dom.js";

const SHOWN_MS = 6000;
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
    keepLive(event.item ?? event.worker);
    return true;
  } catch ({ code, message }) {
    say(`${code >= 400 && code < 500 ? "This was not sent" : "This may not have been sent"}${question ? ` for ${question}, nor for the questions after it` : ""}: ${message}.`, true);
    return false;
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
  addEventListener("click", async ({ target }) => {
    const { event, done, dismiss, questions = "[null]" } = target.closest("button")?.dataset ?? {};
    if (dismiss !== undefined) say("");
    if (!event) return;
    say("Sending.");
    let sent = true;
    for (const question of JSON.parse(questions)) sent &&= await send(JSON.parse(event), question);
    if (sent) say(done);
    refresh();
  });
}
