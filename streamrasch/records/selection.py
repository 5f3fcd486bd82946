"""Following several paths through one record together, so that its lists become rows.

There is one rule. Where paths lead into lists, the lists are walked side by side, and a value from outside them
is repeated. So paths through the same list stay together, and separate lists pair by position. Rows are never
multiplied by one another, so their number grows only with the record's size.
"""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

from streamrasch.core.errors import Rejected
from streamrasch.core.scale import Scale
from streamrasch.records.paths import Fan, Path, Step
from streamrasch.records.rules import BLANKS
from streamrasch.records.values import ABSENT, Once, opened

#: The most rows that one record may give.
MAX_ROWS = 100_000

_SEPARATOR = re.compile(r"[,;|]")
_NUMBER = re.compile(r"-?[\d.]+")

may_be_list = re.compile(r"[\[,;|]").search
may_be_decimal = re.compile(r"-?\d+,\d+").fullmatch


class Selection:
    """Gives rows of values: the answer, then the ids, then the others. A field that is not there is `ABSENT`.

    Args:
        label: The path of the answer.
        ids: The paths of the item, the worker and the question.
        others: Any other paths, such as those of the time and of filters.
        workers: Those of `ids` that name the worker.
        whole: Those of `others` whose value is one thing even if it is a list, as a prediction is.
        unnamed: Whether the raters have no names, so that a list of answers needs no list of ids.
        splits_text: Whether text such as `1,2,1` may be a list.
        splits_decimals: Whether `4,0` is a list too where the raters have no names. One record cannot show it.
    """

    def __init__(
        self,
        label: Path,
        ids: Sequence[Path],
        others: Sequence[Path] = (),
        *,
        workers: Sequence[Path] = (),
        whole: Sequence[Path] = (),
        unnamed: bool = False,
        splits_text: bool = True,
        splits_decimals: bool = False,
    ) -> None:
        self._ids = range(1, 1 + len(ids))
        self._workers = [slot for slot in self._ids if ids[slot - 1] in workers]
        self._whole = {slot for slot, path in enumerate(others, self._ids.stop) if path in whole}
        self._unnamed = unnamed
        self._splits_text, self._splits_decimals = splits_text, splits_decimals
        # Each path is cut at its fans. `_levels[n]` lists the paths with an nth fan, and their steps after it.
        self._starts: list[tuple[Step, ...]] = []
        self._levels: list[list[tuple[int, Any, tuple[Step, ...]]]] = []
        for slot, steps in enumerate(path.steps for path in (label, *ids, *others)):
            cuts = [at for at, step in enumerate(steps) if isinstance(step, Fan)] + [len(steps)]
            self._starts.append(steps[: cuts[0]])
            for level, (cut, end) in enumerate(pairwise(cuts)):
                if level == len(self._levels):
                    self._levels.append([])
                self._levels[level].append((slot, steps[cut], steps[cut + 1 : end]))

    def rows(self, record: Any, scales: Collection[Scale] = ()) -> list[list[Any]]:
        """At least one row, since an empty list counts as one blank answer. Raises `Rejected`.

        `scales` are those that the answers may be on, if any are known.
        """
        row = []
        for steps in self._starts:
            value = record
            for step in steps:
                value = value.get(step, ABSENT) if type(value) is dict else _step_into(value, step)
            row.append(value)
        if not self._levels and (type(answer := row[0]) is int or (type(answer) is str and answer.isalnum())):
            return [row]
        rows: list[list[Any]] = []
        self._walk([row], 0, rows, tuple(scales), Once())
        return rows

    def _walk(
        self, outer: list[list[Any]], level: int, rows: list[list[Any]], scales: tuple[Scale, ...], once: Once
    ) -> None:
        for row in outer:
            if level < len(self._levels):
                inner = self._side_by_side(row, self._lists(row, level), len(rows))
                self._walk(inner, level + 1, rows, scales, once)
            elif type(answer := row[0]) is list or (type(answer) is str and once(may_be_list, answer)):
                rows += self._paired(row, len(rows), scales, once)
            else:
                rows.append(row)

    def _lists(self, row: list[Any], level: int) -> dict[int, list[Any]]:
        """The values to which each path's fan leads. A path that finds no list or map is settled in `row`."""
        lists, keys = {}, None
        for slot, fan, steps in self._levels[level]:
            value = opened(row[slot])
            if value is ABSENT or value is None or value == "":
                row[slot] = ABSENT if value is ABSENT else None
            elif fan is Fan.ELEMENTS:
                lists[slot] = follow(value if isinstance(value, list) else [value], steps)
            elif isinstance(value, dict):
                keys = list(value) if keys is None else keys  # Maps pair by key, whatever their order.
                lists[slot] = keys if fan is Fan.KEYS else follow([value.get(k, ABSENT) for k in keys], steps)
            else:
                row[slot] = ABSENT
        return lists

    def _paired(self, row: list[Any], n_rows: int, scales: tuple[Scale, ...], once: Once) -> list[list[Any]]:
        """The rows for an answer that may be a list, though its path does not say so.

        A real list pairs with any id that is a list. Text with `,`, `;` or `|` is split only if all this holds:

        - No scale takes it whole, as one may take `Yes, always`.
        - Each part is a number, a blank or a level. So with no scale, only numbers are split.
        - The worker splits into as many parts. Other ids do not count, since an item may be `Paris, France`.
          If the raters have no names, the parts must be numbers that are not one decimal, as `4,0` may be.

        One worker's list is left whole. It is several options ticked, and not several votes.
        """
        answers = once(opened, row[0])
        if isinstance(answers, list):
            lists = {slot: ids for slot in self._ids if isinstance(ids := once(opened, row[slot]), list)}
            # In CSV the other lists, such as one of statuses, are text too.
            for slot in {*range(self._ids.stop, len(row))} - self._whole if lists or self._unnamed else ():
                if isinstance(other := once(opened, row[slot]), list) and len(other) == len(answers):
                    lists[slot] = other
        elif self._splits_text and type(answers) is str and (joined := once(self._joined, answers, scales)):
            separator, answers = joined
            lists = {
                slot: ids
                for slot in self._workers
                if isinstance(row[slot], str)
                and len(ids := once(_split, row[slot], separator)) == len(answers)
                # The space counts, so that `Lee, Ann` who answers `4,0` stays one worker with one answer.
                and (len(ids) > 2 or " " in separator or not once(str.count, row[slot], f"{separator} "))
            }
        else:
            return [row]
        return self._side_by_side(row, {0: answers} | lists, n_rows) if lists or self._unnamed else [row]

    def _joined(self, text: str, scales: tuple[Scale, ...]) -> tuple[str, list[str]] | None:
        """The separator, with any space after it, and the parts, if the text reads as several answers."""
        if not (found := _SEPARATOR.search(text)) or any(text in scale for scale in scales):
            return None
        if self._unnamed and may_be_decimal(text) and not self._splits_decimals:
            return None
        separator = found[0] + " " * text.startswith(" ", found.end())
        parts = _split(text, separator)
        words = {part for part in set(parts) if not _NUMBER.fullmatch(part) and part.casefold() not in BLANKS}
        if all(not self._unnamed and any(word in scale for scale in scales) for word in words):
            return separator, parts
        return None

    def _side_by_side(self, row: list[Any], lists: dict[int, list[Any]], n_rows: int) -> list[list[Any]]:
        lengths = set(map(len, lists.values()))
        if len(lengths) > 1:
            sizes = " and ".join(map(str, sorted(lengths)))
            raise Rejected("uneven_lists", f"lists of {sizes} values cannot be paired by position")
        n = max(lengths, default=0)
        if n_rows + n > MAX_ROWS:
            raise Rejected("too_large", f"the record's lists hold more than {MAX_ROWS} ratings")
        if not n:
            return [[None if slot in lists else value for slot, value in enumerate(row)]]
        # Any other list of that length, such as one of times, pairs as well.
        columns = [
            lists.get(slot)
            or (value if type(value) is list and len(value) == n and slot not in self._whole else [value] * n)
            for slot, value in enumerate(row)
        ]
        return list(map(list, zip(*columns, strict=True)))


def _split(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.split(separator.strip())]


def follow(members: list[Any], steps: tuple[Step, ...]) -> list[Any]:
    """Where the steps lead from each member. A null member stays null, since it is a blank and no fault."""
    found = members
    for step in steps:
        found = [one.get(step, ABSENT) if type(one) is dict else _step_into(one, step) for one in found]
    if None in members:
        return [None if member is None else value for member, value in zip(members, found, strict=True)]
    return found


def _step_into(value: Any, step: Step) -> Any:
    value = opened(value)
    if isinstance(value, dict):
        return value.get(step, ABSENT)
    if isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value):
        return value[step]
    return ABSENT
