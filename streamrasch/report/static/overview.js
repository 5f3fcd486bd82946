// The overview that opens a report on several questions.

import { badge, count, fixed, h, percent } from "../../web/static/dom.js";
import { longTable, names, numbers, plainTable, section, warningList } from "./figures.js";

const QUESTIONS_SIDE_BY_SIDE = 8;

export const groupMean = (row, groups) => (groups.has_leader && row?.is_contender ? h("b", fixed(row.mean)) : fixed(row?.mean));

function leaderOf({ groups }) {
  if (groups.has_leader) return h("b", h("bdi", groups.rows[0]?.group));
  return groups.n > 1 ? `${count(groups.n_contenders)} of ${count(groups.n)} in contention` : "–";
}

function meansByQuestion(questions) {
  const everyone = new Set(questions.flatMap(({ groups }) => groups.rows.map((row) => row.group)));
  const column = ({ question, groups }) => {
    const rows = new Map(groups.rows.map((row) => [row.group, row]));
    return { name: question, kind: "number wraps", cell: ({ group }) => groupMean(rows.get(group), groups) };
  };
  const rows = [...everyone].map((group) => ({ group }));
  return [h("h3", "Each group's mean level, with a clear lead in bold"), longTable([names("Group", "group"), ...questions.map(column)], rows, "groups")];
}

export function overviewSection({ questions, warnings }) {
  const rows = questions.map((facts, k) => ({ ...facts, address: `#question-${k + 1}` }));
  const hasGroups = questions.every((facts) => facts.groups);
  const columns = [
    { name: "Question", kind: "whole", cell: (row) => h("a", { href: row.address }, h("bdi", row.question)) },
    { name: "Scale", cell: (row) => badge(row.scale.verdict) },
    numbers("Items", (row) => count(row.items.n)),
    numbers("Alpha", (row) => fixed(row.alpha.value)),
    rows.some((row) => row.check.n_gold) && numbers("Checked accuracy", (row) => percent(row.check.accuracy)),
    numbers("Mean", (row) => fixed(row.overall.mean)),
    numbers("Doubted workers", ({ workers }) => (workers ? count(Object.values(workers.doubted).reduce((sum, n) => sum + n, 0)) : "–")),
    hasGroups && { name: "Best group", kind: "wraps", cell: leaderOf },
  ];
  return section(
    "Overview",
    "Each question is fitted alone, and has its own summary below.",
    warningList([...warnings, ...questions.flatMap((facts) => facts.warnings.map((text) => [text, " (", h("bdi", facts.question), ")"]))]),
    plainTable(columns, rows),
    hasGroups && questions.length <= QUESTIONS_SIDE_BY_SIDE && meansByQuestion(questions),
  );
}
