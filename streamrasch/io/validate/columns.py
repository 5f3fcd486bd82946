"""Checks that the columns which were taken for answers are that, and answer one question."""

import re
from collections import defaultdict
from itertools import permutations
from typing import Any

import numpy as np

from streamrasch.core.errors import InputError
from streamrasch.core.scale import MAX_LEVELS
from streamrasch.io.arrow import CodedColumn
from streamrasch.io.layouts.layout import Layout, vote_counts
from streamrasch.io.layouts.schema import Columns
from streamrasch.io.names import BARE_ID, PERSON, as_flag, find_usual, is_named, listing

_MAX_COLUMNS = 1000  # A wider table is a crowd's, and its headings are not compared.
_QUESTIONS_SHOWN = 10
_ROWS_CORRELATED = 5000
_ALIKE = 0.8  # Raters of one question correlate across groups at least this much of what they do within them.
_NUMBERED_RATER = rf"(r|{PERSON})\d+|{PERSON}\w"
_RIVALRY = 3  # Columns compete if their sum varies this many times less than that of unrelated ones would.
# Where a heading may be cut in two: at a mark, beside a number, before a capital, or at its end.
_JOINT = re.compile(r"[\W_]+|(?<=\d)(?=[^\W\d])|(?<=[^\W\d_]{2})(?=\d)|(?<=[a-z])(?=[A-Z])|$")

#: A heading, cut in two.
Words = tuple[str, str]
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


def _cuts(names: list[str]) -> dict[Words, str]:
    return {(n[: at.start()], n[at.end() :].rstrip(")]")): n for n in names for at in _JOINT.finditer(n)}


def _grid(names: list[str], n_shared: int = 2) -> dict[str, Words]:
    """The headings that pair some words with some others. Two first words have `n_shared` second ones in common."""
    cuts, grid = _cuts(names), dict[str, Words]()
    ends, starts = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for start, end in cuts:
        ends[start].add(end)
        starts[end].add(start)
    for (start, end), name in cuts.items():
        others = starts[end] - {start} if len(ends[start]) > 1 else ()
        if any(len(ends[start] & ends[other]) >= n_shared for other in others):
            grid.setdefault(name, (start, end))
    return grid


def _with_edges(grid: dict[str, Words], names: list[str]) -> dict[str, Words]:
    """Also the headings that have just one of the grid's words, as that of a rater of only one question has."""
    starts, ends = {start for start, _ in grid.values()}, {end for _, end in grid.values()}
    found: dict[str, Words] = {}
    for (start, end), name in _cuts(names).items():
        if start in starts or end in ends:
            found.setdefault(name, grid.get(name, (start, end)))
    return found


def _groupings(grid: dict[str, Words]) -> list[Groups]:
    """By the second word, and by the first."""
    by_end, by_start = defaultdict(list), defaultdict(list)
    for name, (start, end) in grid.items():
        by_end[end].append(name)
        by_start[start].append(name)
    return [by_end, by_start]


def _texts(columns: Columns, names: list[str]) -> np.ndarray:
    return np.array([columns.texts(columns.first, name).to_pylist() for name in names], object)


def _paired(layout: Layout, names: list[str]) -> str:
    """Beside each column of answers may stand one that says whose they are, or about what."""
    columns = layout.columns
    for groups in _groupings(_grid(columns.names[:_MAX_COLUMNS])):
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
    """Headings such as `ann_tone` and `bob_harm` cross raters with questions. `o1` and `o1-mini` only seem to."""
    names = [name for name in names if any(columns.sample(name).texts)]
    is_full = 2 * len(grid := _grid(names)) >= len(names)
    ways = _groupings(grid := _with_edges(grid if is_full else _grid(names, n_shared=1), names))
    words = [word for groups in ways for word in groups]
    if 2 * len(grid) < len(names) or all(is_named(word, rf"{PERSON}?\d*") for word in words):
        return ""  # It is no grid, or one of kinds of people, such as `expert_1` and `crowd_2`.
    are_raters = [all(is_named(word, _NUMBERED_RATER) for word in groups) for groups in ways]
    # Numbers may be models' versions or sizes, or count the raters of each kind. Then only the answers can tell.
    has_kinds = any(is_named(word, "human|expert|crowd") for word in words)
    is_plain = all(not re.search(r"\d", "".join(own)) or ("1" in own and not has_kinds) for own in ways)
    within, across, n_rows = _correlations(columns, ways)
    way = min((0, 1), key=lambda way: (are_raters[way], "1" in ways[way], -np.mean(within[way])))
    # Where the headings say little, a column that agrees less may just be a poor rater's.
    is_suspect, best = is_full or all(map(str.isalpha, words)), max(within[way])
    is_low = across < max(best / 2, is_suspect * _ALIKE * np.mean(within[way]))
    is_beyond_chance = best - across > (1 - across**2) * (len(within[way]) / n_rows) ** 0.5
    if not (any(are_raters) or (is_full and is_plain) or (is_low and is_beyond_chance)):
        columns.table.notes.append(
            "its headings share words, but all columns are taken to answer one question"
        )
        return ""
    questions = list(ways[way].values())[:_QUESTIONS_SHOWN]
    flags = ", or ".join(f"--wide items {as_flag('label', group)}" for group in questions)
    return (
        "its headings cross raters with questions, so its columns are not the raters of one question. Read a "
        f"question at a time, with {flags}. If some columns hold the raters' ids, list those in --worker and the "
        "answers in --label, with --slots"
    )


def _correlations(columns: Columns, ways: list[Groups]) -> tuple[list[list[float]], float, float]:
    """Raters of one question correlate alike, whatever their headings share.

    Gives the mean correlation in each group of each way, that of the columns which share no group, and in how
    many rows two columns meet.
    """
    names = [name for group in ways[0].values() for name in group]
    values = np.ma.masked_invalid([_levels(columns, name)[:_ROWS_CORRELATED] for name in names]).T
    scores, is_filled = (
        ((values - values.mean(0)) / values.std(0)).filled(0),
        1.0 - np.ma.getmaskarray(values),
    )
    products, n_rows = (own.T @ own * (1 - np.eye(len(names))) for own in (scores, is_filled))

    def mean(pairs: Any) -> float:
        return products[pairs].sum() / max(n_rows[pairs].sum(), 1)

    at = {name: place for place, name in enumerate(names)}
    blocks = [[np.ix_(*[[at[n] for n in own]] * 2) for own in way.values() if len(own) > 1] for way in ways]
    is_across = np.ones(products.shape, bool)
    for block in blocks[0] + blocks[1]:
        is_across[block] = False
    within = [list(map(mean, own)) or [0.0] for own in blocks]
    return within, mean(is_across), max(n_rows.sum() / (n_rows.size - len(names)), 1)


def _levels(columns: Columns, name: str) -> np.ndarray:
    """Each answer as a number, or NaN. A level that is a word counts by its place on the scale."""
    answers, cells = columns.answers, columns.sample(name)
    places = {level.casefold(): at for scale in answers.scales for at, level in enumerate(scale.names)}
    numbers = np.array(list(map(answers.number, cells.texts)), float)
    return np.where(np.isnan(numbers), [places.get(c.casefold(), np.nan) for c in cells.texts], numbers)[
        cells.index
    ]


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
