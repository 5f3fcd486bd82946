"""Turning the text of an answer into a level of the scale."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise

from streamrasch.core.errors import InputError, Rejected, quote
from streamrasch.core.events import NO_ANSWER
from streamrasch.core.scale import MAX_LEVELS, Scale, Worded
from streamrasch.io.options import ReadOptions
from streamrasch.records.rules import BLANKS, AnswerRules
from streamrasch.records.values import opened_or_whole, unwrap

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.I)
_DECIMAL = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

#: Starts the name of a made-up level. No real answer can match it, because text files may not hold NUL.
PLACEHOLDER = "\0"


def clean_cell(cell: str) -> str:
    """The answer in a cell, without JSON around it, in standard characters, and with a decimal point."""
    if cell.startswith(("[", "{", "```")):
        cell = unwrap(opened_or_whole(cell))
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip()
    return cell.replace(",", ".") if _NUMBER.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) else cell


def is_blank(cell: str) -> bool:
    return clean_cell(cell).casefold() in BLANKS


def number(cell: str) -> float | None:
    """The finite number that a cell holds, or None."""
    cell = clean_cell(cell)
    return float(cell) if "," not in cell and _NUMBER.fullmatch(cell) and math.isfinite(float(cell)) else None


def parse_bins(bins: str) -> list[float]:
    """The cut points in the value of `--bins`."""
    edges = [edge for part in bins.split(",") if (edge := number(part)) is not None]
    if len(edges) != bins.count(",") + 1 or any(a >= b for a, b in pairwise(edges)):
        raise InputError(f"--bins takes rising cut points, such as 10,20,30; got {quote(bins)}")
    if len(edges) >= MAX_LEVELS:
        raise InputError(f"--bins takes at most {MAX_LEVELS - 1} cut points")
    return edges


class Answers:
    """Gives each answer its code: the position of its level on the scale.

    "Don't know" has the code after the last level. With `bins`, a number is first cut into a level. While
    `scale` is None, only blanks and "don't know" can be coded, and `spellings` gives the rest.
    `--missing` and `--pattern` are applied first.
    """

    def __init__(self, scale: Scale | None, options: ReadOptions) -> None:
        self._options, bins, dont_know = options, options.bins, options.dont_know
        self._rules = AnswerRules(options.missing, options.pattern)
        self.edges = parse_bins(bins) if bins else []
        if self.edges:
            scale = scale or Scale(range(len(self.edges) + 1), dont_know)
            if scale.size != len(self.edges) + 1:
                raise InputError(
                    f"--bins has {len(self.edges)} cut points, which make {len(self.edges) + 1} levels, but "
                    f"--levels has {scale.size}; give only the points between levels"
                )
        self.scale, self.scales = scale, [scale] if scale else []
        # Until the scale is known, one with made-up levels stands in. It recognises only "don't know".
        self._working_scale = scale or Scale([f"{PLACEHOLDER}low", f"{PLACEHOLDER}high"], dont_know)
        self._dont_know_numbers = {number(word) for word in self._working_scale.dont_know}
        self.dont_know = self._working_scale.dont_know

    def without_pattern(self) -> "Answers":
        """For cells that no judge wrote: headings, and gold."""
        return Answers(self.scale, replace(self._options, pattern=None))

    def _answer_in(self, cell: str) -> str:
        """What `--pattern` and `--missing` leave of a cell. Raises `Rejected`."""
        if self._options.pattern or not self._rules:
            return self._rules.answer(cell)
        return self._rules.answer(cell) and self._rules.answer(clean_cell(cell)) and cell

    def _spelling(self, cell: str) -> str | None:
        """None if the pattern finds nothing in the cell."""
        try:
            return clean_cell(self._answer_in(cell))
        except Rejected:
            return None

    def number(self, cell: str) -> float | None:
        """The number that the cell gives as its answer: 4 for `4`, `4/5` and `4 - Agree`."""
        worded = Worded.of(spelling := self._spelling(cell) or cell)
        return worded.number if worded else number(spelling)

    def is_worded(self, cell: str) -> bool:
        return Worded.of(self._spelling(cell) or cell) is not None

    def top(self, cell: str) -> float | None:
        """How high the cell shows its scale to reach: 4 for `4`, and 5 for `4/5`."""
        worded = Worded.of(self._spelling(cell) or cell)
        return None if self.can_code(cell) else (worded and worded.top) or self.number(cell)

    def code(self, cell: str) -> int:
        """The answer's code, or NO_ANSWER for a blank. Raises `Rejected` for one that is off the scale."""
        cell = self._answer_in(cell)
        if self.edges and _DECIMAL.fullmatch(cell) and float(cell) not in self._dont_know_numbers:
            # Numbers for bins may differ on every row, so they skip the slower checks below.
            return bisect_right(self.edges, float(cell))
        for spelling in (cell, clean_cell(cell)):
            try:
                code = self._working_scale.code(spelling)
            except Rejected:
                continue
            if not self.edges or code == self._working_scale.size or self._is_name(cell):
                return code
        if is_blank(cell):
            return NO_ANSWER
        if _THOUSANDS.fullmatch(cell):
            raise Rejected("unknown_label", f"the comma in {quote(cell)} may mark thousands or decimals")
        if not self.edges:
            return self._working_scale.code(cell)  # which rejects it
        if (value := number(cell)) is None:
            raise Rejected("unknown_label", f"the answer {quote(cell)} is not a number, as --bins needs")
        return bisect_right(self.edges, value)

    def _is_name(self, cell: str) -> bool:
        """With `--bins` a cell may name a level, but a number is never one."""
        return number(cell) is None and (not Worded.of(cell) or cell in self._working_scale.names)

    def can_code(self, cell: str) -> bool:
        try:
            self.code(cell)
        except Rejected:
            return False
        return True

    def could_be_answer(self, cell: str) -> bool:
        """Whether the cell can be coded, or is a number that the scale may yet turn out to include."""
        return self.can_code(cell) or (self.scale is None and self.number(cell) is not None)

    def is_small_level(self, cell: str) -> bool:
        """Whether the cell is on the scale or, if that is not known, a small whole number."""
        return self.can_code(cell) or (self.scale is None and self.number(cell) in range(-10, 11))

    def spellings(self, counts: Mapping[str, int]) -> Counter[str]:
        """How often each answer occurs that needs a level, given how often each cell does."""
        found: Counter[str] = Counter()
        for cell, n in counts.items():
            if not self.can_code(cell):
                found[self._spelling(cell) or cell] += n
        return found

    def distinct(self, cells: Iterable[str], gold: Iterable[str] = ()) -> Scale | None:
        """A scale of the distinct answers in no meaningful order, or None if there are too many.

        A scale needs two levels, so made-up ones are added if there are fewer.
        """
        cells = filter(self._spelling, cells)  # A text in which the pattern finds nothing is no answer.
        found = self.spellings(Counter(cells)) + self.without_pattern().spellings(Counter(gold))
        spellings: dict[str | float, str] = {}
        for spelling in found:
            value = number(spelling)
            spellings.setdefault(spelling.casefold() if value is None else value, spelling)
        names = [*spellings.values(), *self._working_scale.names[len(spellings) :]]
        return Scale(names, self.dont_know) if len(names) <= MAX_LEVELS else None

    def describe_bins(self) -> str:
        lowest, *others = self._working_scale.names
        starts = [f"{name} from {edge:g}" for name, edge in zip(others, self.edges, strict=True)]
        return ", ".join([f"{lowest} under {self.edges[0]:g}", *starts])
