"""`/api/review`: the expert's queue, from which each item goes to one expert at a time."""

import threading
from collections.abc import Mapping

import numpy as np

from streamrasch import stats
from streamrasch.core.errors import InputError
from streamrasch.core.ids import Ids
from streamrasch.daemon.status import Leases, Status
from streamrasch.settings import grouping_of
from streamrasch.web.listing import MAX_PAGE, Query, Row, rows_of

SAMPLES = ("random", "picked")


class ExpertQueue:
    """It serves all of a job's questions, since an expert answers those of an item together."""

    def __init__(self, statuses: Mapping[str, Status], lease_s: float) -> None:
        self._statuses, self._lease_s = statuses, lease_s
        self._lock = threading.Lock()  # from choosing to leasing, so that no two experts choose alike
        # A lease always runs its time. That keeps a skipped item away, and one whose answer is yet to be read.
        self._leases = Leases()

    def best(self, status: Status, query: Query) -> Row:
        """The items that an expert should label next, of those that nobody holds. It takes no lease."""
        rows = _draw(status, query, self._leases.held(None, status.clock.now()))
        for row in rows:
            row["text"] = self._text(row["item"], status)
            if len(self._statuses) > 1:
                row["questions"] = self._open_questions(row["item"])
        return {"items": rows}

    def assign(self, status: Status, query: Query) -> Row:
        """`best`, under a lease."""
        with self._lock:
            found, now = self.best(status, query), status.clock.now()
            items = [row["item"] for row in found["items"]]
            self._leases.end_abandoned(now)
            self._leases.grant(Ids.of(items), Ids.of([""] * len(items)), now + self._lease_s)
        return found

    def _text(self, item: str, asked: Status) -> str | None:
        """Its text in the question that was asked for, or else in any other."""
        for status in (asked, *self._statuses.values()):
            with status.engines.borrowed() as engines:
                for engine in engines:
                    if text := engine.texts_of(Ids.of([item]))[0]:
                        return text
        return None

    def _open_questions(self, item: str) -> list[Row]:
        """Those in which the item has no gold yet, each with its scale."""
        found = []
        for question, status in self._statuses.items():
            with status.engines.borrowed() as engines:
                golds = [gold for e in engines for gold in e.gold_of(e.listed_rows(Ids.of([item])))[0]]
            # In a group, this question's part of the item may be with another member.
            if engines and (golds[0] < 0 if golds else status.group):
                scale, model = engines[0].scale, engines[0].model
                found.append({"question": question, "levels": scale.names, "has_levels": model.has_levels})
        return found


def _draw(status: Status, query: Query, held: np.ndarray) -> list[Row]:
    """Without `by`, the groups are those that the job keeps estimates for."""
    count, sample = query.number("n", 10, MAX_PAGE), query.choice("sample", SAMPLES) or None
    by, group = query.text("by"), query.text("group") or None
    if group and not by:
        raise InputError("the parameter group needs by")
    with status.engines.borrowed() as engines:
        if not engines:
            return []
    groupings = [grouping_of(by)] if by else status.groupings
    table = stats.review(engines, count, sample, groupings, group, held, status.engines.borrowed)
    return rows_of({"item": table["item"], "sample": table["sample"]})
