"""Warnings for what was read as given, but may not be what the user meant. Each names the way out."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.core.errors import quote
from streamrasch.core.ids import Ids
from streamrasch.io.arrow import CodedColumn, from_ids, is_filled, to_numpy
from streamrasch.io.layouts.layout import Cells, Layout
from streamrasch.io.layouts.schema import ROW_NUMBER
from streamrasch.io.names import is_named, listing

_USUAL_CODES = {0, 7, 8, 9, 77, 88, 97, 98, 99, 100}  # for no answer, beside the negative numbers
_ENOUGH_TO_SHOW_A_GAP = 50  # With this many answers, an unused level is no longer chance.
_MAX_USUAL_LEVELS = 12
_SHOWN = 5
_MANY_REJECTED = 10  # of one worker's answers
_TIMES_THE_OTHERS = 3  # their rate of rejected answers
_STATUS = "status|state|answer|action|decision|reviewstatus|annotationstatus"
_UNFINISHED = "ignored?|skip|skipped|discarded|rejected|cancell?ed|draft"
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")  # as a spreadsheet writes a long number: 1.23457E+11
# In UTF-8: a no-break space, a space of no width, a byte-order mark, and the commonest combining accents.
_INVISIBLE = re.compile(rb"\xc2\xa0|\xe2\x80\x8b|\xef\xbb\xbf|\xcc")


def about_reading(layout: Layout, votes: Cells) -> Iterator[str]:
    """`votes` are those of the file's first block."""
    for path in (path for path in layout.spare if is_named(path.text.rpartition(".")[2], _STATUS)):
        for cell in (cell for cell in votes.coded(path).counts() if is_named(cell, _UNFINISHED)):
            yield (
                f"Warning: rows whose {quote(path.text)} is {quote(cell)} count as votes. "
                f"Leave them out with --where {quote(f'{path.text}!={cell}')}"
            )
    if layout.across == "worker" and "label" in layout.guessed:
        has_header = layout.columns.table.has_header
        yield from _about_headings(layout, votes) if has_header else _about_blocks(layout)


def _about_headings(layout: Layout, votes: Cells) -> Iterator[str]:
    names, answers = layout.headings, layout.columns.answers
    stems = Counter(match[1] for name in names if (match := re.fullmatch(r"(\D*)\d.*", name)))
    odd = [name for name in names if not re.search(r"\d", name)]
    if odd and 2 * sum(n for n in stems.values() if n > 1) >= len(names):
        yield (
            f"Warning: these columns are taken for workers, but are unlike the others: {listing(odd)}. "
            "--label lists those to take"
        )
    are_levels = all(answers.could_be_answer(name) or is_named(name, "(count|votes|num).*") for name in names)
    if are_levels and not all(0 < (answers.number(c) or 0) <= 2 * len(names) for c in votes.answer.counts()):
        yield "Warning: the columns are taken for workers. If their cells are vote counts, pass --wide counts"


def _about_blocks(layout: Layout) -> Iterator[str]:
    """Tests of video quality (ITU-R BT.500) rate the same items again in each block of rows.

    But an empty row may as well be an item that nobody rated, and to take the blocks for rounds would lose votes.
    """
    columns, first = layout.columns, layout.columns.first
    is_rated = np.any([is_filled(columns.texts(first, p.root)) for p in layout.paths("label")], axis=0)
    filled = first.lines[is_rated]
    sizes = {len(run) for run in np.split(filled, np.flatnonzero(np.diff(filled) > 1) + 1)}
    if layout.paths("item") == [ROW_NUMBER] and len(sizes) == 1 and 1 < (size := sizes.pop()) < len(filled):
        yield (
            f"Warning: empty rows cut it into {len(filled) // size} blocks of {size} rows, and the rows are "
            "numbered on. If the blocks repeat the same items, add a column that names them, and pass it as --item"
        )


def missing_codes(counts: Mapping[float, int]) -> Iterator[str]:
    """The lowest or the highest of the numbers in an inferred scale, if it looks like a code for no answer."""
    values = sorted(counts)
    is_ample = sum(counts.values()) >= _ENOUGH_TO_SHOW_A_GAP and len(values) <= _MAX_USUAL_LEVELS
    for end, inner, next_inner in (values[:3], values[:-4:-1]) if len(values) > 2 else ():
        gap = abs(end - inner)
        is_apart = gap > 1 and (gap > abs(inner - next_inner) or inner in _USUAL_CODES - {0, 7, 8, 9, 100})
        is_lone_negative = end < 0 <= inner and values[-1] > -end
        is_far = gap > len(values)  # Most levels would then be unused.
        if is_lone_negative or is_far or (is_apart and (is_ample or end < 0 or end in _USUAL_CODES)):
            yield (
                f"Warning: {end:g} is taken as a level, but looks like a code for no answer. "
                f"If it is one, pass --missing {end:g}; if not, give --levels"
            )


def odd_ids(ids: Ids) -> Iterator[str]:
    """Warnings about ids that may not be what they look like. The ids themselves are never altered."""
    if found := next(filter(_ROUNDED_ID.fullmatch, ids.take(slice(200)).texts()), None):
        yield f"Warning: a spreadsheet has rounded ids such as {found}, so some may have merged"
    if ids.data.max(initial=0) > 0x7F and (match := _INVISIBLE.search(ids.data.tobytes())):
        holding = ids.take((ids.starts <= match.start()) & (match.start() < ids.stops))
        for found in holding.take(slice(1)).texts():
            yield (
                f"Warning: the id {found[:60]!a} has an unusual space or a separate accent, "
                "so it differs from an id that looks the same"
            )


class WorkerCounts:
    """How many answers each worker gave, and how many of those were rejected."""

    def __init__(self) -> None:
        self._answered: list[pa.StructArray] = []  # These stay in Arrow, since they are made for every block.
        self._rejected: Counter[str] = Counter()

    def add(self, answered: Ids, rejected: np.ndarray) -> None:
        self._answered.append(pc.value_counts(from_ids(answered)))
        if rejected.any():
            self._rejected.update(CodedColumn.of(from_ids(answered.take(rejected))).counts())

    def warnings(self) -> Iterator[str]:
        if not self._answered:
            return
        names, counts = pa.concat_arrays(self._answered).flatten()
        workers = CodedColumn.of(names)
        totals = dict(zip(workers.texts, np.bincount(workers.index, to_numpy(counts, np.int64)), strict=True))
        if lost := [f"{quote(w)} ({n} of {totals[w]:.0f})" for w, n in self._lopsided(totals) if w]:
            yield (
                f"Warning: many answers of {listing(lost, _SHOWN, 200)} are rejected, so the rest of theirs may be "
                "biased. If they are written in another way, --pattern finds the level in a text"
            )
        first_spelling: dict[str, str] = {}
        twins = [(one, w) for w in totals if (one := first_spelling.setdefault(w.strip().casefold(), w)) != w]
        if twins:
            yield (
                f"Warning: the workers {quote(twins[0][0])} and {quote(twins[0][1])} differ only in letter case "
                f"or spaces, and count as two. Spell all {len(twins)} such pair(s) alike, or pick ids with --worker"
            )

    def _lopsided(self, totals: Mapping[str, float]) -> Iterator[tuple[str, int]]:
        """Those who lose most of their answers, or far more than the others. A judge seldom fails at random."""
        n_rejected, n_answers = self._rejected.total(), sum(totals.values())
        for worker, n in self._rejected.most_common():
            own = totals[worker]
            is_far_above = n * (n_answers - own) > _TIMES_THE_OTHERS * (n_rejected - n) * own
            if (n > 1 and 2 * n > own) or (n >= _MANY_REJECTED and 2 * n > n_rejected and is_far_above):
                yield worker, n
