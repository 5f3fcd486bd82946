// One worker: their report, their answers beside the consensus, and their ban.

import { action } from "./actions.js";
import { get, getPage, PAGE_SIZE } from "./api.js";
import { axisOf, ruler, strip } from "./charts.js";
import { badge, count, facts, fixed, h, percent, signed, table } from "./dom.js";
import { answer } from "./item.js";
import { onwardOpener, pageAt, pager } from "./route.js";

export const VERDICTS = {
  ok: "Nothing stands out.",
  harsh: "Answers more than half a level below a typical worker.",
  lenient: "Answers more than half a level above a typical worker.",
  noisy: "Follows the scale, but far less well than the others.",
  declined: "Recent work is clearly worse than earlier work.",
  constant: "Gives nearly the same answer to every item.",
  reversed: "Answers as if the scale ran the other way.",
  random: "Answers have little to do with the item.",
  banned: "Their ratings are set aside, and kept.",
  too_few: "Too little evidence for a verdict.",
};
export const CAUTION = "A verdict compares a worker with the others. It does not prove carelessness or bad faith.";
export const RELIABILITY =
  "How closely their answers follow the consensus of the others, from −1 to 1. It is agreement with the crowd, not with the truth: workers who share a mistake all score well.";

const moment = (ts) => new Date(ts).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

const report = (worker) =>
  facts([
    { name: "Ratings", value: count(worker.n_ratings) },
    { name: "Reliability", value: fixed(worker.reliability), hint: RELIABILITY },
    { name: "Bias", value: signed(worker.bias), hint: "Their mean answer less a typical worker's, in levels." },
    { name: "Skips", value: count(worker.n_dont_know), hint: "The times that they answered “don't know”." },
    { name: "Infit", value: fixed(worker.infit), hint: "1 is as the model expects, and more is noisier." },
    { name: "Outfit", value: fixed(worker.outfit), hint: "The same, but it reacts more to rare wild answers." },
    worker.n_gold > 0 && { name: "On gold", value: `${percent(worker.gold_accuracy)} of ${count(worker.n_gold)}`, hint: "The share of their answers on gold items that were right." },
    worker.copies !== null && { name: "Copies", value: onwardOpener("worker", worker.copies, [worker.worker]), hint: "They nearly repeat this worker's answers." },
  ]);

function answers({ total, votes }, { declined_at }) {
  const items = votes.map((vote) => vote.item);
  const isLate = (vote) => declined_at && vote.ts >= declined_at;
  const consensus = (vote) =>
    vote.consensus == null
      ? h("span.note", "none")
      : [answer(vote.consensus), vote.is_gold ? h("small", { "data-tone": "gold" }, "gold") : vote.confidence != null && h("small.note", `${percent(vote.confidence)} sure`)];
  const columns = [
    { name: "Item", kind: "name", cell: (vote) => [onwardOpener("item", vote.item, items), isLate(vote) && h("small", { "data-tone": "declined" }, "since the decline")] },
    { name: "Said", cell: (vote) => answer(vote.label) },
    { name: "Consensus", cell: consensus },
  ];
  return h(
    "section.votes",
    h("h3", "Answers, worst first"),
    total ? table(columns, votes, "item") : h("p.note", "None of their answers is in memory."),
    total > PAGE_SIZE && pager("votes", total),
  );
}

function ban({ worker, verdict, declined_at }, questions) {
  const everywhere = { "data-questions": JSON.stringify(questions) };
  if (verdict === "banned") {
    const [event, done] = [{ op: "unban", worker }, "The ban is lifted, and their ratings count again."];
    return h(".choices", action("Unban", event, done), questions && action("Unban in all questions", event, done, everywhere));
  }
  const [event, danger] = [{ op: "ban", worker }, { class: "danger" }];
  return h(
    ".choices",
    action("Ban", event, "They are banned. Their ratings are kept, and Unban brings them back.", danger),
    questions && action("Ban in all questions", event, "They are banned in all questions, and their ratings are kept.", { ...danger, ...everywhere }),
    declined_at > 0 && action("Ban from the decline on", { ...event, since: declined_at }, `They are banned from ${moment(declined_at)} on.`, danger),
  );
}

export async function workerDetail(id, status) {
  const [worker, votes] = await Promise.all([get("worker", { id }), pageAt("votes", (offset) => getPage("worker-votes", "votes", { id, offset }))]);
  const axis = axisOf(status);
  return [
    h("p.headline", badge(worker.verdict), h("span", VERDICTS[worker.verdict])),
    worker.declined_at > 0 && h("p", "The decline began around ", h("b", moment(worker.declined_at)), "."),
    report(worker),
    status.can_write && ban(worker, status.questions),
    worker.verdict !== "banned" && h("section", h("h3", "Thresholds", worker.disordered && h("span.note", " out of order")), h(".map", !worker.thresholds.includes(null) && ruler(axis), strip(worker, axis))),
    answers(votes, worker),
    h("p.note", CAUTION),
  ];
}
