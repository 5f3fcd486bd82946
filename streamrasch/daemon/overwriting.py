"""What happens where the output topics hold another state's results: compare with them, and stop before harm.

A state publishes no result until it has read what the results there rest on: their votes, their gold and their bans.
And of two daemons that write at once, the one with the lower versions gives way for good. Versions start above all that
the topics hold, so that is the earlier.
"""

import logging
import math
from itertools import compress, islice
from typing import NamedTuple

from streamrasch.engine import Engine
from streamrasch.errors import StreamraschError, quote
from streamrasch.ids import Ids
from streamrasch.settings import Settings

log = logging.getLogger(__name__)

CLEARLY_FEWER = 0.75  # of the votes of one posterior on the topic, or of them all
_COMPARED_AT_ONCE = 1_000


class Basis(NamedTuple):
    """What a posterior on the topic rests on."""

    votes: int
    has_gold: bool
    is_on_other_scale: bool


class Superseded(StreamraschError):
    """The state is sound, and should be saved before the daemon stops."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            f"another daemon or a replay has taken over {settings.posteriors}, so the state in {settings.folder} "
            "publishes there no more. Remove this daemon, or give it its own --out-prefix. To take the topics back, "
            "start it once with --resume-from-earliest"
        )


def give_way_or_go_on(settings: Settings, is_superseded: bool) -> None:
    """For a daemon that has found another's records on its topics."""
    if is_superseded:
        raise Superseded(settings)
    log.warning(
        "something else has written to %s or %s; publishing everything again",
        settings.posteriors,
        settings.workers,
    )


class Guard:
    """Compares a state with the results that it found on the topics, and did not know of.

    Banned and retracted votes count for the state, as do gold and bans that were lifted. So it falls short only
    if it has never read some events.
    """

    def __init__(
        self, settings: Settings, engine: Engine, posteriors: dict[str, Basis], bans: set[str]
    ) -> None:
        self._settings, self._engine, self._bans = settings, engine, bans
        self._n_votes = sum(basis.votes for basis in posteriors.values())
        #: The posteriors that the state has not been seen to match.
        self.unmatched = posteriors
        #: No posterior or report may be published yet.
        self.is_waiting = True

    def passes(self, has_caught_up: bool) -> bool:
        """Whether the state may publish. Raises if it falls short, and has no more to read that could help."""
        if has_caught_up:
            self._stop_for(self._losses())
            if self._settings.resume_from_earliest:
                self.unmatched = {}
        else:  # it gives up at the first gap, so that each step of a long catch-up costs little
            while some := list(islice(reversed(self.unmatched), _COMPARED_AT_ONCE)):
                if any(self._compare(some)):
                    return False
            if self._unread_bans():
                return False
        return True

    def check(self, items: list[str]) -> None:
        """Before these are published, since an item that the state did not hold may have been rated since."""
        if items := list(filter(self.unmatched.__contains__, items)):
            self._stop_for(self._compare(items)[0])

    def _compare(self, items: list[str]) -> tuple[list[str], list[str]]:
        """Drops the posteriors that are matched. Returns what the others would lose, and the items not held."""
        ids, losses, absent = Ids.of(items), [], []
        seen = zip(
            items, self._engine.votes_seen(ids).tolist(), self._engine.gold_seen(ids).tolist(), strict=True
        )
        for item, votes, has_gold in seen:
            theirs = self.unmatched[item]
            if theirs.is_on_other_scale:
                losses.append(f"{quote(item)} is on another scale there")
            elif math.isnan(votes):
                absent.append(item)
            elif votes < CLEARLY_FEWER * theirs.votes:
                losses.append(f"{quote(item)} has {theirs.votes} votes there, and {votes:.0f} here")
            elif theirs.has_gold and not has_gold and votes < math.inf:
                losses.append(f"{quote(item)} has gold there, and none here")
            else:
                del self.unmatched[item]
        return losses, absent

    def _losses(self) -> list[str]:
        losses, absent = self._compare(list(self.unmatched))
        # Some items may have expired whole, and keep their posteriors. But the workers' reports rest on all items.
        if (n := sum(self.unmatched[item].votes for item in absent)) > (1 - CLEARLY_FEWER) * self._n_votes:
            losses.append(
                f"{n:,} of {self._n_votes:,} votes there are on items not here, like {quote(absent[0])}"
            )
        return losses + [f"{quote(worker)} is banned there, and not here" for worker in self._unread_bans()]

    def _unread_bans(self) -> list[str]:
        workers = sorted(self._bans)
        return list(compress(workers, ~self._engine.bans_seen(Ids.of(workers))))

    def _stop_for(self, losses: list[str]) -> None:
        if not losses:
            return
        settings = self._settings
        loss = (
            f"the state in {settings.folder} would replace the results under {settings.prefix} "
            f"with poorer ones ({losses[0]})"
        )
        if not settings.resume_from_earliest:
            raise StreamraschError(
                f"{loss}. Bring back the state folder or the events, or take another --out-prefix. "
                "To replace them all the same, add --resume-from-earliest"
            )
        log.warning("%s; going on, as --resume-from-earliest allows", loss)
