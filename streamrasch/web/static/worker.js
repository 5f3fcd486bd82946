// One worker: their report, their answers beside the consensus, and their ban.

import { action } from "./actions.js";
import { get } from "./api.js";
import { axisOf, ruler, strip } from "./charts.js";
import { badge, count, facts, fixed, h, moment, percent, plural, signed, sureness, table } from "./dom.js";
import { answer } from "./item.js";
import { loadPage } from "./paging.js";
import { onwardOpener, PAGE_SIZE } from "./route.js";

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

export const verdictBadge = ({ verdict, banned_since }) => (banned_since ? badge(verdict, "partly banned") : badge(verdict));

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

function answers({ total, votes, pager }, { declined_at, banned_since }) {
  const items = votes.map((vote) => vote.item);
  const standing = ({ ts, in_force }) =>
    banned_since ? h("small", { "data-tone": in_force ? "ok" : "set_aside" }, in_force ? "still counts" : "set aside")
      : declined_at > 0 && ts >= declined_at && h("small", { "data-tone": "declined" }, "since the decline");
  const consensus = (vote) =>
    vote.consensus == null
      ? h("span.note", "none")
      : [answer(vote.consensus), vote.is_gold ? h("small", { "data-tone": "gold" }, "gold") : vote.confidence != null && h("small.note", `${sureness(vote.confidence)} sure`)];
  const columns = [
    { name: "Item", kind: "name", cell: (vote) => [onwardOpener("item", vote.item, items), standing(vote)] },
    { name: "Said", cell: (vote) => answer(vote.label) },
    { name: "Consensus", cell: consensus },
  ];
  return h(
    "section.votes",
    h("h3", "Answers, worst first"),
    total ? table(columns, votes, "item") : h("p.note", "None of their answers is in memory."),
    total > PAGE_SIZE && pager(),
  );
}

const inAll = (questions) => ({ "data-questions": JSON.stringify(questions) });

// Unban stands here, well away from Ban, so that a second click on either cannot undo the first.
function banNotice({ worker, banned_since }, { total, n_in_force }, { can_write, questions }) {
  const [event, done] = [{ op: "unban", worker }, `The ban on “${worker}” is lifted, and their ratings count again.`];
  const extent = banned_since
    ? ["Banned since ", h("b", moment(banned_since)), `. Of their ${plural(total, "answer")}, the ${count(n_in_force)} from before then still count.`]
    : "Banned. Their answers are set aside, and kept.";
  return h(".ban", h("p", extent), can_write && h(".choices", action("Unban", event, done), questions && action("Unban in all questions", event, done, inAll(questions))));
}

function banButtons({ worker, verdict, declined_at, banned_since }, questions) {
  const [event, danger] = [{ op: "ban", worker }, { class: "danger" }];
  return h(
    ".choices",
    action("Ban", event, `“${worker}” is banned. Their ratings are kept, and Unban brings them back.`, { ...danger, disabled: verdict === "banned" && !banned_since && "" }),
    questions && action("Ban in all questions", event, `“${worker}” is banned in all questions, and their ratings are kept.`, { ...danger, ...inAll(questions) }),
    declined_at > 0 && action("Ban from the decline on", { ...event, since: declined_at }, `“${worker}” is banned from ${moment(declined_at)} on.`, danger),
  );
}

function changeNotice({ changed_at, change }) {
  const how = Math.abs(change) < 0.1 ? "about as high as" : `${fixed(Math.abs(change), 1)} ${Math.abs(change) < 0.95 ? "of a level" : "levels"} ${change > 0 ? "higher" : "lower"} than`;
  return h("p", "They changed around ", h("b", moment(changed_at)), `, and have since answered ${how} before. Their earlier answers are weighed as they were then.`);
}

export async function workerDetail(id, status) {
  const [worker, votes] = await Promise.all([get("worker", { id }), loadPage("votes", "worker-votes", { id }, { rows: "votes", key: "item" })]);
  const [axis, isBanned] = [axisOf(status), worker.verdict === "banned"];
  return [
    isBanned && banNotice(worker, votes, status),
    h("p.headline", verdictBadge(worker), !isBanned && h("span", VERDICTS[worker.verdict])),
    worker.declined_at > 0 && h("p", "The decline began around ", h("b", moment(worker.declined_at)), "."),
    worker.changed_at > 0 && changeNotice(worker),
    report(worker),
    status.can_write && banButtons(worker, status.questions),
    !isBanned && h("section", h("h3", "Thresholds", worker.disordered && h("span.note", " out of order")), h(".map", !worker.thresholds.includes(null) && ruler(axis), strip(worker, axis))),
    answers(votes, worker),
    h("p.note", CAUTION),
  ];
}
