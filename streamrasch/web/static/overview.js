// The totals and the progress bar above the lists.

import { legend, meter } from "./charts.js";
import { count, fixed, glossary, h, percent, plural, withCode, words } from "./dom.js";

const ORDER = ["done", "gold", "off_scale", "needs_expert", "open", "unrated"];
const STALE_S = 120; // as the alert in deploy/alerts.yaml has it
const FINISHED_TO_FORECAST = 0.1; // of the items; until then, nothing shows how many ratings one takes
const FORECAST_FACTOR = 2; // it is often this far off at any stage, since the fit moves what counts as finished
const samples = []; // [seconds, records] over the last few seconds

function rate(records) {
  const now = performance.now() / 1000;
  if (records < samples.at(-1)?.[1]) samples.length = 0; // the daemon restarted
  samples.push([now, records]);
  while (samples.length > 2 && now - samples[0][0] > 5) samples.shift();
  const [then, before] = samples[0];
  return now - then > 0.5 ? (records - before) / (now - then) : null; // not yet known
}

export function source(status) {
  const { topic, group, partitions, model } = status;
  if (status.waiting) return topic;
  const covered = partitions.length ? `partition${partitions.length > 1 ? "s" : ""} ${partitions.join(", ")}` : "no partitions";
  return [topic, group ? `${covered} of group ${group}` : covered, model && `${model} model`].filter(Boolean).join(" · ");
}

// The tone and the word for what the daemon is doing, and a sentence where the word needs one.
export function activity(status) {
  if (status.waiting) return ["waiting", "Waiting", "The daemon is waiting for the broker, or restoring its state. The job will appear here once it has both."];
  if (!status.ready) return ["waiting", "Waiting", "The daemon is waiting for the broker, so newer ratings may be missing here."];
  if (status.idle) return ["settled", "Settled"];
  return ["live", status.lag > 10000 ? "Catching up" : "Live"];
}

// An estimate deserves only two digits.
const roughly = (n) => Number(n.toPrecision(2));

function outlook({ complete, ratings_needed, finished, total_items, has_levels }) {
  if (complete) return h("span.badge", { "data-tone": "done" }, "The job is complete");
  if (!ratings_needed) return null;
  if (!has_levels) return h("span", `about ${plural(roughly(ratings_needed), "more rating")} to go`);
  const [least, most] = [Math.ceil(ratings_needed / FORECAST_FACTOR), ratings_needed * FORECAST_FACTOR].map(roughly);
  return finished >= FINISHED_TO_FORECAST * total_items && h("span", `likely ${count(least)} to ${count(most)} more ratings to go`);
}

function progress(status) {
  const { statuses, finished, total_items, frozen_items, registered, has_levels, checked } = status;
  const share = total_items ? finished / total_items : 0;
  const listed = !has_levels ? [] : ORDER.map((name) => [name, statuses[name]]);
  return h(
    ".progress",
    h("p.share", h("span", h("strong", percent(share)), ` finished, ${count(finished)} of ${count(total_items)}`), outlook(status)),
    meter(share),
    legend([["frozen", frozen_items], ...listed, ["registered", registered]], (name) => ORDER.includes(name) && `#filter=${name}`),
    checked && h("p.checked", withCode(checked.text)),
  );
}

function warnings(entries) {
  return entries.length > 0 && h("ul.warnings", entries.map(([kind, text]) => h("li", { "data-key": kind }, h("b", "Warning: "), withCode(text))));
}

function ago(seconds) {
  if (seconds < 1) return "now";
  return seconds < 120 ? `${Math.round(seconds)} s ago` : `${count(Math.round(seconds / 60))} min ago`;
}

export function overview(status) {
  const rejects = Object.entries(status.rejects);
  const rejected = rejects.reduce((sum, [, n]) => sum + n, 0);
  const perSecond = rate(status.records);
  const total = (name, value, note) => h("div", h("dt", name), h("dd.figure", value), h("dd.note", note));
  const { items, ratings, workers, frozen_items, prediction_weight } = status;
  return [
    warnings(Object.entries(status.warnings)),
    progress(status),
    h(
      "dl.totals",
      total("Ratings", count(ratings), perSecond ? `${count(Math.ceil(perSecond))} a second` : perSecond === null ? "" : "none arriving"),
      total("Items", count(items), frozen_items ? `and ${count(frozen_items)} frozen` : items ? `${(ratings / items).toFixed(1)} ratings each` : ""),
      total("Workers", count(workers), workers && !status.group ? `${count(Math.round(ratings / workers))} ratings each` : ""),
      prediction_weight !== null && total("Predictions", fixed(prediction_weight), "their weight"),
      total("Lag", count(status.lag), plural(rejected, "reject")),
      total("Topic checked", ago(status.check_age_s), status.check_age_s > STALE_S ? "it may be stale" : "for every item"),
    ),
    glossary([
      { name: "Finished", hint: "More ratings from the crowd are not worth buying for the item, even if it is not done. Frozen items count. Gold in the random sample goes on being rated, and finishes as the other items do." },
      status.registered > 0 && { name: "Registered", hint: "The item awaits its first rating, and is not in the list until it has one." },
      status.has_levels && { name: "Done", hint: `The item's label has reached the target of ${+(100 * status.target).toFixed(2)}% confidence.` },
      status.has_levels && { name: "Open", hint: "The item is not finished, so the queue hands it out." },
      status.has_levels && { name: "Needs expert", hint: `The item is finished, and its label is short of the target. More ratings would not settle it, or it has had the most that an item gets, ${count(status.max_ratings)}.` },
      prediction_weight !== null && { name: "Predictions", hint: "How far the classifier's predictions are trusted, as the ratings and random gold have shown. 1 is as given, and 0 is not at all." },
      { name: "Lag", hint: "The records that the daemon has yet to read." },
      { name: "Rejects", hint: `The records that it could not use${rejects.length ? `: ${rejects.map(([reason, n]) => `${count(n)} ${words(reason)}`).join(", ")}` : ""}.` },
      { name: "Topic checked", hint: "Within this time, every item was compared with the posterior topic, and published if it had moved." },
    ]),
  ];
}
