"""The account of what became of every row.

What became of a row is its fate: "used", "blank", "rejected" and so on. A fate may have a reason, such as
"bad_ts" for a rejected row.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from streamrasch.core.events import Events, Op, Outcome

_PLACES_SHOWN = 5
# The cells of a wide table share line numbers, so it takes more than five of them to find five lines.
_PLACES_SEARCHED = 50 * _PLACES_SHOWN


@dataclass
class Reason:
    """The rows that were dropped for one reason: how many, one message, and where the first few are."""

    count: int = 0
    example: str = ""
    places: list[tuple[str, str]] = field(default_factory=list)  # each a file, and a place such as `line 7`


class Summary:
    """Counts the rows by fate, and prints as the report that ends a command.

    Each row has one fate, so `counts` adds up to `read`. In a wide table, each cell counts as a row.
    A table keyed by item, such as a gold file, has fewer fates.
    """

    def __init__(self, is_item_table: bool = False) -> None:
        self.is_item_table = is_item_table
        self.counts: Counter[str] = Counter()
        self.reasons: dict[tuple[str, str], Reason] = {}  # by fate and reason
        self.notes: list[str] = []
        self.files: list[str] = []
        self.dont_know_code = -1

    @property
    def read(self) -> int:
        return self.counts.total()

    def drop(self, fate: str, reason: str, file: str, unit: str, lines: np.ndarray, example: str) -> None:
        """Count rows that give no event. `lines` says where in the file they are."""
        if len(lines):
            self.counts[fate] += len(lines)
            entry = self.reasons.setdefault((fate, reason), Reason(example=example))
            entry.count += len(lines)
            entry.places += [(file, f"{unit} {n}") for n in dict.fromkeys(lines[:_PLACES_SEARCHED].tolist())]
            del entry.places[_PLACES_SHOWN + 1 :]  # With one more than is shown, `details` adds "...".

    def accept(self, events: Events) -> None:
        """Count rows that became events."""
        self.counts.update(self._kinds(events.op, events.answer))

    def record(self, events: Events, outcomes: np.ndarray) -> None:
        """Recount the ratings that replaced or repeated another. Only the engine's `outcomes` show those."""
        fates = {
            "replaced": (outcomes == Outcome.REPLACED) | (outcomes == Outcome.STALE),
            "repeated": outcomes == Outcome.DUPLICATE,
        }
        for fate, which in fates.items():
            which &= events.op == Op.RATE
            self.counts.subtract(self._kinds(events.op[which], events.answer[which]))
            self.counts[fate] += int(which.sum())

    def _kinds(self, op: np.ndarray, answer: np.ndarray) -> dict[str, int]:
        if self.is_item_table:
            return {"used": len(op)}
        is_rating = op == Op.RATE
        n_ratings, n_gold = int(is_rating.sum()), int((op == Op.GOLD).sum())
        n_unsure = int((is_rating & (answer == self.dont_know_code)).sum())
        others = {"gold": n_gold, "other events": len(op) - n_ratings - n_gold}
        return {"used": n_ratings - n_unsure, "don't know": n_unsure} | others

    def details(self) -> list[str]:
        """A line of text for each reason why rows were dropped."""
        lines = []
        for (fate, reason), entry in self.reasons.items():
            shown = [f"{file} {place}" if len(self.files) > 1 else place for file, place in entry.places]
            places = ", ".join([*shown[:_PLACES_SHOWN], "..."][: len(shown)])
            example = f": {entry.example}" if entry.example else ""
            lines.append(f"  {entry.count} {fate}{f', {reason}' if reason else ''} ({places}){example}")
        return lines

    def __str__(self) -> str:
        fates = ["used", "replaced", "blank", "don't know", "rejected"]
        if self.is_item_table:
            fates = ["used", "blank", "rejected"]
        rarer = ["gold", "repeated", "other events", "left out", "empty"]
        fates += [fate for fate in rarer if self.counts[fate]]
        rows = f"Rows: {self.read} read, " + ", ".join(f"{self.counts[fate]} {fate}" for fate in fates)
        return "\n".join([*self.notes, rows, *self.details()])
