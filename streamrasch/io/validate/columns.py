"""Checks that the columns which were taken for answers are that, and answer one question."""

import re
from collections import Counter, defaultdict
from itertools import permutations
from typing import Any

import numpy as np

from streamrasch.core.errors import InputError
from streamrasch.core.scale import MAX_LEVELS
from streamrasch.io.arrow import CodedColumn
from streamrasch.io.layouts.layout import Layout, vote_counts
from streamrasch.io.layouts.schema import Columns
from streamrasch.io.names import BARE_ID, PERSON, QUALITY, as_flag, find_usual, is_named, listing
from streamrasch.io.validate.rows import BEYOND_CHANCE

_MAX_COLUMNS = 1000  # A wider table is a crowd's, and its headings are not compared.
_QUESTIONS_SHOWN = _MAX_COARSE = 10
_ROWS_CORRELATED = 5000
_GROUPS_PAIRED, _ROWS_PAIRED = 40, 1000  # Each group is tried beside each other one.
_FILLED = 0.9  # At least this share of answers have their id.
_FEW_ROWS = 10  # Fewer say next to nothing of how columns correlate.
_ALIKE = 0.8  # Raters of one question correlate across groups at least this much of what they do within them.
_POOREST = 0.1  # The poorest raters still correlate this much of what the best do.
_NUMBERED_RATER = rf"(r|{PERSON})\d+|{PERSON}\w"
_RIVALRY = 3  # Columns compete if their sum varies this many times less than that of unrelated ones would.
# Where a heading may be cut in two: at a mark, beside a number, before a capital, or at its end.
_JOINT = re.compile(r"[\W_]+|(?<=\d)(?=[^\W\d])|(?<=[^\W\d_])(?=\d)|(?<=[a-z])(?=[A-Z])|$")

#: A heading's start, its end, and the whole of it.
Cut = tuple[str, str, str]
#: For each part of a heading, the headings that have it, by their other part.
Groups = dict[str, dict[str, str]]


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


def _cuts(names: list[str]) -> list[Cut]:
    return [(n[: at.start()], n[at.end() :].rstrip(")]"), n) for n in names for at in _JOINT.finditer(n)]


def _grouped(cuts: list[Cut]) -> tuple[Groups, Groups]:
    """By the start, and by the end."""
    by_start, by_end = defaultdict[str, dict[str, str]](dict), defaultdict[str, dict[str, str]](dict)
    for start, end, name in cuts:
        by_start[start][end] = by_end[end][start] = name
    return by_start, by_end


def _paired(layout: Layout, names: list[str]) -> str:
    """Beside each column of answers may stand one that says whose they are, or about what."""
    columns = layout.columns
    ways = _grouped(_cuts(columns.names[:_MAX_COLUMNS]))
    starts, ends = ([pair for pair in way.items() if len(pair[1]) > 1][:_GROUPS_PAIRED] for way in ways)
    for (word, own), (_, other) in permutations(starts + ends, 2):
        ids, labels = ([group[slot] for slot in own if slot in other] for group in (own, other))
        if len(ids) < 2 or set(ids) & set(labels) or not set(labels[: len(names)]) <= set(names):
            continue
        roles = [role for role in ("worker", "item") if find_usual([word], role)]
        role = layout.across if is_named(word, BARE_ID) or not roles else roles[0]
        is_named_so = bool(roles) or is_named(word, PERSON, "name")
        if role and _are_ids(layout, ids, labels, is_named_so, is_taken=ids[0] in names):
            return (
                f"its columns come in pairs of {role} and answer, such as {listing([ids[0], labels[0]])}. "
                f"Pass {as_flag(role, ids)} {as_flag('label', labels)} --slots"
            )
    return ""


def _are_ids(layout: Layout, ids: list[str], labels: list[str], is_named_so: bool, is_taken: bool) -> bool:
    """Ids differ within a row, as answers often do not, and recur from row to row, as comments do not."""
    cells = [layout.columns.sample(name) for name in (*ids[:2], *labels[:2])]
    is_rated = ~np.isnan(_levels(layout.columns, labels[0]))  # A row of units is not.
    rows = np.flatnonzero(is_rated | ~is_rated.any())[:_ROWS_PAIRED]
    first, second, *answers = (np.array(own.texts, object)[own.index[rows]] for own in cells)
    ones, others = Counter(first[first != ""]), Counter(second[second != ""])
    # In a long table, `rater` and `rater_name` beside `label` and `label_name` are one rating.
    if max(len(ones), len(others)) < 2 or not (layout.across or ones & others):
        return False  # Or each column has one worker, whom its heading names as well.
    both, n_by_chance = ones + others, sum(n * others[cell] for cell, n in ones.items()) / len(first)
    differ = BEYOND_CHANCE * ((first == second) & (first != "")).sum() <= n_by_chance  # but for a slip
    recur = 2 * len(both) <= both.total()
    if not is_taken:
        are_words = all(re.fullmatch(r"\S*[^\W\d]\S*", one) for one in both)
        is_beside_each = both.total() >= _FILLED * (np.array(answers) != "").sum()  # as notes are not
        return is_named_so or (differ and recur and are_words and is_beside_each)
    are_alike, are_apart = (answers[0] == answers[1]).any(), both.keys().isdisjoint(np.concatenate(answers))
    is_fine = min(len(ones), len(set(answers[0]))) > _MAX_COARSE  # Two scores out of 100 seldom tie either.
    is_shown = recur and (are_apart or (n_by_chance >= BEYOND_CHANCE and are_alike))
    return differ and (is_shown or (is_named_so and not is_fine))


def _questions(columns: Columns, names: list[str]) -> str:
    """Headings such as `ann_tone` and `bob_harm` cross raters with questions. `o1` and `o1-mini` only seem to."""
    names = [name for name in names if any(columns.sample(name).texts)]
    asked = [name for name in names if is_named(name, QUALITY) and len(_cuts([name])) == 1]  # of one word
    if 2 * len(asked) > max(len(names), 2):
        return f"its headings name questions, and not raters. Pass --worker @file {as_flag('label', asked)}"
    is_full = 2 * len(grid := _grid(names, n_shared=2)) >= len(names)
    ways = _grouped(grid := grid if is_full else _grid(names, n_shared=1))
    words = [word for way in ways for word in way]
    are_people = all(is_named(word, rf"{PERSON}?\d*", _NUMBERED_RATER) for word in words)
    if 2 * len(grid) < len(names) or min(map(len, ways)) < 2 or are_people:
        return ""  # It is no grid, or one of kinds of people, such as `expert_1` and `crowd_2`.
    within, across, n_rows = _correlations(columns, grid)
    are_raters = [all(is_named(word, _NUMBERED_RATER) for word in way) for way in ways]
    are_asked = [2 * sum(is_named(word, QUALITY) for word in way) >= len(way) > 1 for way in ways]
    at = min((0, 1), key=lambda at: (are_raters[at], not are_asked[at], "1" in ways[at], -within[at].mean()))
    # A poor rater correlates less with everyone. So if all answer one question, two groups correlate as the
    # geometric mean of what each does within itself.
    best = within[at].max()
    expected = np.prod(within[at].clip(_POOREST * best) ** (1 / len(within[at])))
    is_beyond_chance = (np.arctanh(best) - np.arctanh(across.max())) * np.sqrt(max(n_rows - 3, 0)) > 2
    is_apart = is_beyond_chance and across.mean() < _ALIKE * expected
    # In a few rows nothing is beyond chance. There, plain words cross unless the columns seem to agree.
    is_plain = is_full and all("1" in way or not re.search(r"\d", "".join(way)) for way in ways)
    is_apart |= is_plain and n_rows < _FEW_ROWS and across.mean() <= best / 2
    if not (any(are_raters) or any(are_asked) or is_apart):
        columns.table.notes.append("its headings share words, but all columns count as one question's raters")
        return ""
    questions = list(ways[at].values())[:_QUESTIONS_SHOWN]
    flags = ", or ".join(f"--wide items {as_flag('label', group.values())}" for group in questions)
    return (
        "its headings cross raters with questions, so its columns are not the raters of one question. Read a "
        f"question at a time, with {flags}. If some columns hold the raters' ids, list those in --worker and the "
        "answers in --label, with --slots"
    )


def _grid(names: list[str], n_shared: int) -> list[Cut]:
    """A cut for each heading that has a word of a grid, in which two starts have `n_shared` ends in common."""
    by_start, by_end = _grouped(cuts := _cuts(names))
    grid: dict[str, Cut] = {}
    for start, end, name in cuts:
        others = by_end[end].keys() - {start} if len(by_start[start]) > 1 else ()
        if any(len(by_start[start].keys() & by_start[other]) >= n_shared for other in others):
            grid.setdefault(name, (start, end, name))
    starts, ends = _grouped(list(grid.values()))
    # A rater of only one question has just one of the grid's words.
    edges = {cut[2]: cut for cut in reversed(cuts) if cut[0] in starts or cut[1] in ends}
    return [grid.get(name, edges[name]) for name in names if name in edges]


def _correlations(columns: Columns, grid: list[Cut]) -> tuple[list[np.ndarray], np.ndarray, float]:
    """The mean in each group of each way, each column's with those in none of its groups, and the rows behind one."""
    *ways, names = np.array(grid, object).T
    values = np.ma.masked_invalid([_levels(columns, name)[:_ROWS_CORRELATED] for name in names]).T
    scores = ((values - values.mean(0)) / values.std(0)).filled(0)
    is_filled = 1.0 - np.ma.getmaskarray(values)
    products, n_rows = (own.T @ own * (1 - np.eye(len(names))) for own in (scores, is_filled))

    def mean(pairs: Any) -> float:
        return np.clip(products[pairs].sum() / max(n_rows[pairs].sum(), 1), 0, 0.99)

    groups = [[way == word for word in dict.fromkeys(way)] for way in ways]
    within = [np.array([mean(np.ix_(group, group)) for group in own]) for own in groups]
    is_across = (ways[0] != ways[0][:, None]) & (ways[1] != ways[1][:, None])
    across = np.array([mean((at, is_across[at])) for at in np.flatnonzero(is_across.any(axis=1))])
    return within, across, n_rows[is_across].mean()


def _levels(columns: Columns, name: str) -> np.ndarray:
    """Each answer as a number, or NaN. A level that is a word counts by its place on the scale."""
    answers, cells = columns.answers, columns.sample(name)
    places = {level.casefold(): at for scale in answers.scales for at, level in enumerate(scale.names)}
    numbers = np.array(list(map(answers.number, cells.texts)), float)
    words = [places.get(cell.casefold(), np.nan) for cell in cells.texts]
    return np.where(np.isnan(numbers), words, numbers)[cells.index]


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
