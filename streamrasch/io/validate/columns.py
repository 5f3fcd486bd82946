"""Checks that the columns which were taken for answers are that, and answer one question."""

import re
from collections import defaultdict
from itertools import permutations

import numpy as np

from streamrasch.core.errors import InputError
from streamrasch.core.scale import MAX_LEVELS
from streamrasch.io.arrow import CodedColumn
from streamrasch.io.layouts.layout import Layout, vote_counts
from streamrasch.io.layouts.schema import Columns
from streamrasch.io.names import BARE_ID, PERSON, as_flag, find_usual, is_named, listing

_MAX_COLUMNS = 1000  # A wider table is a crowd's, and its headings are not compared.
_QUESTIONS_SHOWN = 10
_RIVALRY = 3  # Columns compete if their sum varies this many times less than that of unrelated ones would.
# Where a heading may be cut in two: at a mark, beside a number, before a capital, or at its end.
_JOINT = re.compile(r"[\W_]+|(?<=\d)(?=[^\W\d])|(?<=[^\W\d_]{2})(?=\d)|(?<=[a-z])(?=[A-Z])|$")

#: Columns by a word that their headings share.
Groups = dict[str, list[str]]


def check_columns(layout: Layout) -> None:
    names = [path.root for path in layout.paths("label")]
    if "label" not in layout.guessed or layout.across == "label" or len(names) > _MAX_COLUMNS:
        return
    fault = _paired(layout, names)
    if layout.across == "worker":
        fault = fault or _questions(layout.columns, names) or _counts(layout, names)
    if fault:
        wide = {"worker": "--wide items ", "item": "--wide workers ", "": ""}[layout.across]
        raise InputError(f"{fault}. To read it as it is, pass {wide}{as_flag('label', names)}")


def _crossings(names: list[str]) -> list[Groups]:
    """The headings that pair each of some words with each of some others, grouped by the one and by the other."""
    cuts = {(n[: at.start()], n[at.end() :].rstrip(")]")): n for n in names for at in _JOINT.finditer(n)}
    ends, starts = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for start, end in cuts:
        ends[start].add(end)
        starts[end].add(start)
    by_end, by_start, seen = defaultdict(list), defaultdict(list), set()
    for (start, end), name in cuts.items():
        others = starts[end] - {start} if len(ends[start]) > 1 else ()
        if name not in seen and any(len(ends[start] & ends[other]) > 1 for other in others):
            seen.add(name)
            by_end[end].append(name)
            by_start[start].append(name)
    return [by_end, by_start]


def _texts(columns: Columns, names: list[str]) -> np.ndarray:
    return np.array([columns.texts(columns.first, name).to_pylist() for name in names], object)


def _paired(layout: Layout, names: list[str]) -> str:
    """Beside each column of answers may stand one that says whose they are, or about what."""
    columns = layout.columns
    for groups in _crossings(columns.names[:_MAX_COLUMNS]):
        for (word, ids), (_, labels) in permutations(groups.items(), 2):
            is_answers = set(labels) <= set(names) if layout.across else labels[0] in names
            if len(ids) != len(labels) or len(ids) < 2 or not is_answers:
                continue
            # In a long table, `rater` and `rater_name` beside `label` and `label_name` are one rating.
            if not layout.across and set(columns.sample(ids[0]).texts).isdisjoint(
                filter(None, columns.sample(ids[1]).texts)
            ):
                continue
            roles = [role for role in ("worker", "item") if find_usual([word], role)]
            role = layout.across if is_named(word, BARE_ID) or not roles else roles[0]
            is_telling = bool(roles) or is_named(word, PERSON, "name")
            if role and _are_ids(_texts(columns, ids), _texts(columns, labels), is_telling, ids[0] in names):
                return (
                    f"its columns come in pairs of {role} and answer, such as {listing([ids[0], labels[0]])}. "
                    f"Pass {as_flag(role, ids)} {as_flag('label', labels)} --slots"
                )
    return ""


def _are_ids(cells: np.ndarray, answers: np.ndarray, is_named_so: bool, may_be_answers: bool) -> bool:
    """Ids differ within a row, as answers often do not, and recur from row to row, as comments do not."""
    filled = cells[answers != ""].tolist()
    distinct = set(filled) - {""}
    if len(distinct) <= len(cells) and not any(len(set(column) - {""}) > 1 for column in cells):
        return False  # Each column has one worker, so its heading names them as well.
    differ = bool(((cells[0] != cells[1]) | (cells[0] == "")).all())
    if may_be_answers or is_named_so:
        return is_named_so and (differ or not may_be_answers)
    are_words = all(re.fullmatch(r"\S*[^\W\d]\S*", cell) for cell in set(filled))
    return differ and are_words and 2 * len(distinct) <= len(filled)


def _questions(columns: Columns, names: list[str]) -> str:
    def unlikeness(groups: Groups) -> tuple[bool, float]:
        """Raters are often numbered, and the answers to one question agree more than one rater's do."""
        cells = [_texts(columns, group) for group in groups.values()]
        is_numbered = all(is_named(word, rf"(r|{PERSON})?\d+", rf"{PERSON}\w") for word in groups)
        return is_numbered, np.concatenate([(own != own[0]).ravel() for own in cells]).mean()

    ways = _crossings(names)
    are_kinds_of_people = all(is_named(word, PERSON, r"\d+") for groups in ways for word in groups)
    if 2 * sum(map(len, ways[0].values())) < len(names) or are_kinds_of_people:
        return ""
    questions = list(min(ways, key=unlikeness).values())[:_QUESTIONS_SHOWN]
    flags = ", or ".join(f"--wide items {as_flag('label', group)}" for group in questions)
    return (
        "its headings cross raters with questions, so its columns are not the raters of one question. Read a "
        f"question at a time, with {flags}. If some columns hold the raters' ids, list those in --worker and the "
        "answers in --label, with --slots"
    )


def _counts(layout: Layout, names: list[str]) -> str:
    columns = layout.columns
    if len(names) > MAX_LEVELS or not (levels := _columns_of_counts(layout, names)):
        return ""
    flags = as_flag("label", levels) if columns.table.has_header else "with a first row that names the levels"
    if not all(name[-1].isdecimal() or columns.answers.could_be_answer(name) for name in levels):
        flags += f" {as_flag('levels', levels)} (lowest first)"
    return (
        f"the columns {listing(levels)} look like vote counts and not like raters, since one rises as the others "
        f"fall. Pass --wide counts {flags}"
    )


def _columns_of_counts(layout: Layout, names: list[str]) -> list[str]:
    """Raters rise and fall together from item to item, but a vote for one level is lost to the others."""
    columns, n_rows, found = layout.columns, len(layout.columns.first.lines), []
    cells = {name: columns.sample(name) for name in [*names, *(path.root for path in layout.spare)]}
    cells = {name: own for name, own in cells.items() if name in names or len(own.texts) <= _MAX_COLUMNS}
    counts = {name: vote_counts(own) for name, own in cells.items()}
    # A total or a class may stand at either end.
    for run in (names[a : len(names) - b] for a, b in ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0))):
        votes, others = np.array([counts[name] for name in run]), cells.keys() - run
        has_zeros = any(columns.answers.number(cell) == 0 for name in run for cell in cells[name].texts)
        if len(run) < 2 or n_rows < 4 or not votes.max() > 1:
            continue
        sums, is_top = votes.sum(axis=0), votes == votes.max(axis=0)
        rivalry = votes.var(axis=1).sum() / max(sums.var(), 1e-9)
        has_total = not sums.var() or any((counts[name] == sums).all() for name in others)
        has_class = any(_names_the_top(cells[name], is_top) for name in others)
        is_explained = rivalry > 1 and has_total + has_class + has_zeros >= 2
        # Few rows may seem to compete by chance.
        if is_explained or (run == names and has_zeros and rivalry > _RIVALRY * (1 + 5 / n_rows)):
            found.append((has_total + has_class, rivalry, run))
    return max(found)[2] if found else []


def _names_the_top(cells: CodedColumn, is_top: np.ndarray) -> bool:
    """Whether each value of a column goes with one other column's having the most votes."""
    if not 2 <= len(cells.texts) <= min(len(is_top), len(cells.index) - 1):
        return False
    tops = [is_top[:, cells.index == value].all(axis=1) for value in range(len(cells.texts))]
    return all(top.any() for top in tops) and np.any(tops, axis=0).sum() >= len(tops)
