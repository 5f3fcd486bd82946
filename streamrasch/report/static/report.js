// Draws the report from the findings that the page holds.

import { axisOver, stackedBar } from "../../web/static/charts.js";
import { badge, count, fixed, h, percent, plural, withCode } from "../../web/static/dom.js";
import { between, intervalColumn, longTable, names, note, numbers, plainTable, rangeOf, section, shareBar, shareKey, warningList, withRanges } from "./figures.js";
import { groupMean, overviewSection } from "./overview.js";
import { severitySection, workerSection, wrightSection } from "./workers.js";

const STATUSES = ["done", "gold", "off_scale", "needs_expert", "open", "unrated"];
const SOURCES = [ // each is listed where the methods name its first word
  "Angelopoulos, Bates, Fannjiang, Jordan and Zrnic (2023). Prediction-powered inference. Science 382, 669–674.",
  "Krippendorff (2004). Content Analysis: An Introduction to Its Methodology, 2nd edition. Sage.",
  "Louis (1982). Finding the observed information matrix when using the EM algorithm. Journal of the Royal Statistical Society B 44, 226–233.",
  "Masters (1982). A Rasch model for partial credit scoring. Psychometrika 47, 149–174.",
  "Mineiro (2011). Ordered Values and Mechanical Turk. Blog post.",
  "Wilson (1927). Probable inference, the law of succession, and statistical inference. Journal of the American Statistical Association 22, 209–212.",
];

const total = (values) => values.reduce((sum, n) => sum + n, 0);
const notes = (texts) => texts.length > 0 && note(withCode(texts.join(" ")));

function opening({ warnings, summary, items, workers, alpha, check, overall, has_levels }) {
  const part = (given) => (typeof given === "string" ? withCode(given) : h("bdi.who", given.id));
  const entry = ({ title, parts, is_list }) => [h("h2", title), is_list && parts.length > 1 ? h("ol", parts.map((step) => h("li", part(step)))) : h("p", parts.map(part))];
  const tile = (name, value, remark) => h("div", h("dt", name), h("dd.figure", value), h("dd.note", remark));
  const interval = ({ low, high }, otherwise, format) => (low == null ? otherwise : between(low, high, format));
  const by = workers ? ` by ${plural(workers.n, "worker")}` : "";
  return h(
    "section.card",
    warningList(warnings),
    h(".summary", summary.map(entry)),
    h(
      "dl.tiles",
      tile("Items", count(items.n), items.n_frozen ? `${count(items.n_frozen)} of them frozen` : plural(items.n_ratings, "rating") + by),
      !has_levels
        ? tile("Reliability of the scores", fixed(items.reliability), items.se != null && `typical error ${fixed(items.se)}`)
        : tile("Checked accuracy", percent(check.accuracy), interval(check, "not checked", percent)),
      tile("Krippendorff's alpha", fixed(alpha.value), interval(alpha, "no interval")),
      tile("Mean level", fixed(overall.mean), interval(overall, overall.mean == null ? "no estimate" : "not checked by random gold")),
    ),
  );
}

function scaleSection({ scale, levels }, { cuts }) {
  if (!scale.steps.length) return null;
  const ends = ({ size, error }) => (size == null ? {} : { value: size, low: size - 2 * error, high: size + 2 * error });
  const rows = scale.steps.map((step) => ({ ...step, ...ends(step) }));
  const ranges = ({ lower, upper }) => cuts.length > 0 && h("small", `${rangeOf(lower, cuts)}; ${rangeOf(upper, cuts)}`);
  const columns = [
    { name: "Levels", kind: "whole", cell: (row) => [h("bdi", levels[row.lower]), " to ", h("bdi", levels[row.upper]), ranges(row)] },
    { name: "Verdict", cell: (row) => badge(row.verdict) },
    intervalColumn(axisOver([0, 1, ...rows.flatMap((row) => [row.low, row.high])]), (row) => row),
    numbers("Step", (row) => fixed(row.size)),
  ];
  return section(
    "The scale",
    "When a rater gives the higher of two levels, how much higher do the other raters put that item? A step of 1 is usual for this scale, 0 is no difference, and below 0 is the wrong way round.",
    longTable(columns, rows, "steps", (row) => ["out_of_order", "not_told_apart"].includes(row.verdict)),
  );
}

function agreementSection({ alpha }) {
  if (alpha.value == null) return null;
  const axis = axisOver([0, 1, alpha.low, alpha.value]);
  const columns = [{ name: "", kind: "whole", cell: () => "Ordinal alpha" }, intervalColumn(axis, (row) => row), numbers("Alpha", (row) => fixed(row.value)), numbers("95% interval", (row) => between(row.low, row.high))];
  return section(
    "Agreement",
    `Krippendorff's alpha, over the ${plural(alpha.n_items, "item")} with two ratings or more. It is 1 where raters always agree, and 0 where they agree only by chance.`,
    plainTable(columns, [alpha]),
    note("By custom, 0.80 is reliable and 0.67 allows tentative conclusions. Alpha describes single ratings, and a label that rests on several can be far better. Raters can also agree and all be wrong."),
  );
}

function levelSection({ levels, values, items, overall, has_levels, target }, { cuts }) {
  if (items.n_frozen) return null;
  const share = (counts, k) => (total(counts) ? counts[k] / total(counts) : null);
  const rows = levels.map((level, k) => ({ level, k, value: overall.shares[k], low: overall.shares_low[k], high: overall.shares_high[k], mark: share(items.ratings, k) }));
  const axis = axisOver([0, ...rows.flatMap((row) => [row.value, row.high, row.mark])], percent);
  const columns = [
    names("Level", "level"),
    cuts.length > 0 && { name: "Range", cell: ({ k }) => rangeOf(k, cuts) },
    intervalColumn(axis, (row) => row),
    numbers("Items", (row) => percent(row.value)),
    overall.low != null && numbers("95% interval", (row) => between(row.low, row.high, percent)),
    numbers("Ratings", (row) => percent(row.mark)),
    has_levels && numbers("Labels", ({ k }) => count(items.labels[k])),
  ];
  const isNumbered = levels.every((name, k) => Number(name) === values[k]);
  return section(
    "Levels",
    "The dot is each level's estimated share of the items, and the ring is its share of the raw ratings.",
    plainTable(columns, rows),
    notes([...overall.notes, !isNumbered && "Means count the levels from 0.", cuts.length > 0 && "A mean is in levels, and not in the unit of the ranges.", items.n_dont_know > 0 && `Ratings that say “don't know”: ${count(items.n_dont_know)}.`].filter(Boolean)),
    has_levels && [
      h("h3", "Where the items stand"),
      stackedBar(STATUSES.map((name) => [name, items.statuses[name] ?? 0])),
      note(`An item is done once its label has ${+(100 * target).toFixed(2)}% confidence, and needs an expert if it is finished short of that.`),
    ],
  );
}

function groupSection({ groups, levels }, { cuts }) {
  if (!groups) return null;
  const rows = groups.rows.map((row) => ({ ...row, value: row.mean }));
  const hasIntervals = rows.some((row) => row.low != null);
  const columns = [
    names("Group", "group"),
    hasIntervals && groups.n > 1 && { name: "Standing", cell: (row) => row.is_contender && badge(groups.has_leader ? "leads" : "in_contention") },
    intervalColumn(axisOver(rows.flatMap((row) => [row.mean, row.low, row.high])), (row) => row),
    numbers("Mean", (row) => groupMean(row, groups)),
    hasIntervals && numbers("95% interval", (row) => between(row.low, row.high)),
    numbers("Items", (row) => count(row.n_items)),
    numbers("Gold", (row) => count(row.n_gold)),
    { name: "Levels", cell: (row) => shareBar(row.shares, levels) },
  ];
  return section(
    "Estimates by group",
    ["Each group's mean level, highest first.", hasIntervals && " Random gold corrects the raters' figures, so about 19 in 20 such intervals hold the true mean, even if the raters are biased. A group is in contention unless it is clearly behind the first, by a margin that allows for the number of groups."],
    longTable(columns, rows, "groups"),
    shareKey(withRanges(levels, cuts)),
    rows.length < groups.n && note(`The report lists the first ${count(rows.length)} of ${count(groups.n)} groups. `, h("code", "streamrasch estimate"), " writes them all."),
    notes(groups.notes),
  );
}

function calibrationSection({ check }) {
  if (!check.n_gold) return null;
  const columns = [
    { name: "Confidence", kind: "whole", cell: (row) => between(row.from, row.to, percent) },
    intervalColumn(axisOver([0, 1], percent), (row) => ({ ...row, value: row.accuracy, mark: row.confidence })),
    numbers("Claimed", (row) => percent(row.confidence)),
    numbers("Right", (row) => percent(row.accuracy)),
    numbers("95% interval", (row) => between(row.low, row.high, percent)),
    numbers("Gold", (row) => count(row.n_gold)),
  ];
  return section(
    "Calibration",
    "The ring is how sure the labels were, and the dot is how often they were right. Where the probabilities can be taken at their word, the ring lies on the line.",
    plainTable(columns, check.calibration),
    note(check.text),
  );
}

function methodSection({ methods, model, has_levels, levels, target, max_ratings }, { version, origin, cuts }) {
  const settings = { Software: [`streamrasch ${version}`], Model: [model], Levels: withRanges(levels, cuts), Stopping: [has_levels && `--target ${target}`, `--max-ratings ${max_ratings}`], ...origin };
  const entry = ([name, values]) => [h("dt", name), h("dd", values.filter(Boolean).map((value) => h("bdi", value)))];
  return section(
    "Methods and credit",
    null,
    h("p", methods),
    h("dl.settings", Object.entries(settings).map(entry)),
    h("ul.sources.note", SOURCES.filter((source) => methods.includes(source.match(/\w+/)[0])).map((source) => h("li", source))),
  );
}

const SECTIONS = [opening, scaleSection, agreementSection, levelSection, groupSection, workerSection, severitySection, wrightSection, calibrationSection, methodSection];

function drawReport(report) {
  const { questions, origin, date } = report;
  const subject = (origin.Ratings ?? origin.State ?? []).join(", ");
  const article = (facts, k) =>
    h("article", { id: `question-${k + 1}` }, facts.question && h("h2.question", h("bdi", facts.question)), SECTIONS.map((draw) => draw(facts, report)));
  document.title += `: ${subject}`;
  document.body.append(h("header", h("h1", "Ratings report"), h("p.note", h("bdi", subject), ` · ${date}`)), h("main", questions.length > 1 && overviewSection(report), questions.map(article)));
}

drawReport(JSON.parse(document.getElementById("findings").textContent));
