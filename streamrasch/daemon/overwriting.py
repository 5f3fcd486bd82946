"""What happens where the output topics hold another state's results: compare with them, and stop before harm.

A posterior is not replaced by one from clearly fewer ratings, or on another scale. And of two daemons that write at
once, the one with the lower versions gives way. Versions start above all that the topics hold, so that is the earlier.
"""

import logging
import math
from itertools import compress

import numpy as np

from streamrasch.daemon.job import Job
from streamrasch.engine import Engine
from streamrasch.errors import StreamraschError, quote
from streamrasch.ids import Ids

log = logging.getLogger(__name__)

CLEARLY_FEWER = 0.75  # of the votes that the posterior on the topic has
OTHER_SCALE = math.inf  # in place of its votes, so that no number of them is enough


class Superseded(StreamraschError):
    """The state is sound, and should be saved before the daemon stops."""


def give_way_or_go_on(job: Job, is_superseded: bool) -> None:
    """For a daemon that has found another's records on its topics."""
    if is_superseded:
        raise Superseded(
            f"another daemon or a replay has begun to publish to {job.posteriors}, so this one stops. "
            "Run only one of them, or give each its own --out-prefix"
        )
    log.warning(
        "something else has written to %s or %s; publishing everything again", job.posteriors, job.workers
    )


class Guard:
    """Keeps the posteriors that a state found on the topic, until it has about as many votes for each.

    Banned and retracted votes count for the state, so it falls short only if it has never read some ratings.
    """

    def __init__(self, job: Job, engine: Engine, votes: dict[str, float]) -> None:
        self._job, self._engine = job, engine
        #: The votes of each posterior that the state has not yet matched.
        self.unmatched = votes
        #: The state may yet read the ratings that those posteriors rest on.
        self.is_waiting = bool(votes)

    def end_waiting(self) -> None:
        """Raises if the state falls short. An item that it does not hold is compared if it is ever rated."""
        self.is_waiting = False
        self.held_back(list(self.unmatched))
        if self._job.resume_from_earliest:
            self.unmatched = {}

    def held_back(self, items: list[str]) -> set[str]:
        """Those of these items that must not be published yet. Once the waiting is over, it raises for them."""
        if not (items := list(filter(self.unmatched.__contains__, items))):
            return set()
        ours, theirs = (
            self._engine.votes_seen(Ids.of(items)),
            np.array([self.unmatched[item] for item in items]),
        )
        for item in compress(items, ours >= CLEARLY_FEWER * theirs):
            del self.unmatched[item]
        short = np.flatnonzero(ours < CLEARLY_FEWER * theirs).tolist()
        if short and not self.is_waiting:
            self._stop_unless_accepted(len(short), items[short[0]], ours[short[0]])
            return set()
        return {items[at] for at in short} if not self._job.resume_from_earliest else set()

    def _stop_unless_accepted(self, n_items: int, item: str, ours: float) -> None:
        job, theirs = self._job, self.unmatched[item]
        why = (
            "is on another scale there"
            if theirs == OTHER_SCALE
            else f"has {theirs:.0f} there, and {ours:.0f} here"
        )
        loss = (
            f"the state in {job.state} would replace {n_items:,} of the posteriors in {job.posteriors} with ones "
            f"from fewer ratings or on another scale ({quote(item)} {why})"
        )
        if not job.resume_from_earliest:
            raise StreamraschError(
                f"{loss}. Bring back the state folder or the ratings, or take another --out-prefix. "
                "To replace them all the same, add --resume-from-earliest"
            )
        log.warning("%s; going on, as --resume-from-earliest allows", loss)
