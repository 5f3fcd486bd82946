"""Every check on a crowd, worded once for the terminal, the daemon's warnings, the page and the report.

A check returns a sentence, or None if all is well. Its name is the warning's code in `/api/status` and the metrics.
"""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from streamrasch.core.errors import quote
from streamrasch.core.events import Events, Op, Outcome
from streamrasch.core.scale import Scale
from streamrasch.core.timestamps import MIN_EPOCH_SECONDS
from streamrasch.engine import Change, Engine, Groups
from streamrasch.stats.levels import ALIKE, LevelOrder, level_order

_SIZES_SHOWN = _PAIRS_SHOWN = 5
# A second question makes a conflict of up to half of all ratings, and of a tenth even where four answers in five
# are the same for both. People correct far fewer.
_MANY_REPLACED, _FEW_REPLACED = 0.1, 0.05
_RECENT = 10_000  # A rating's weight falls by a factor of e over this many later ones.
_MIN_CONFLICTS = 20
_CHANGES_SHOWN, _CHANGE_IS_NEWS_S = 3, 86_400


def of_fit(engines: Sequence[Engine], are_named: bool = False) -> list[str]:
    """All that casts doubt on one question's results. This reads the whole state."""
    first, *others = engines
    found = [no_ratings(engines) or single_ratings(engines)]
    if not (found[0] or others):  # no partition of a group sees all the items that link its workers
        found.append(unconnected_workers(first.worker_groups(), are_named))
    order = level_order(engines)
    found += [levels_out_of_order(order, first.scale), levels_alike(order, first.scale)]
    return list(filter(None, [*found, worker_changed(first.changed_workers()), gold_ignored(engines)]))


def no_ratings(engines: Sequence[Engine]) -> str | None:
    return (
        None
        if any(engine.n_ratings or engine.n_frozen for engine in engines)
        else "no rating is left to label"
    )


def single_ratings(engines: Sequence[Engine]) -> str | None:
    votes = np.concatenate([engine.answer_counts(engine.item_rows()).sum(axis=1) for engine in engines])
    if votes.sum() < 2 or votes.max() > 1 or any(engine.n_frozen for engine in engines):
        return None
    return "no item has two ratings, so workers cannot be compared. Is --item the right column?"


def levels_out_of_order(order: LevelOrder, scale: Scale) -> str | None:
    if not order.tangle():
        return None

    def names(levels: list[int], before_last: str) -> str:
        return ", ".join(scale.names[level] for level in levels[:-1]) + before_last + scale.names[levels[-1]]

    doubt = ""
    if others := order.misplaced_if_turned():
        doubt = f" They cannot show which end is high, so the fault may instead lie with {names(others, ' and ')}."
    return (
        f"the levels {names(order.misplaced(), ' and ')} are out of order: from low to high, the ratings put them as "
        f"{names(order.tangle(), ', ')}.{doubt} Check how they are coded, and how they are explained to the raters. "
        "Then correct the answers, or the order of --levels"
    )


def levels_alike(order: LevelOrder, scale: Scale) -> str | None:
    if not (
        pairs := [f"{scale.names[lower]} and {scale.names[upper]}" for lower, upper in order.pairs(ALIKE)]
    ):
        return None
    shown = ", or ".join(pairs[:_PAIRS_SHOWN]) + (", or some others" if len(pairs) > _PAIRS_SHOWN else "")
    return (
        f"the levels {shown} are not told apart: which of the two one rater picks says next to nothing of the "
        "others' answers. Give the raters examples of the difference, or merge the two"
    )


def gold_ignored(engines: Sequence[Engine]) -> str | None:
    model = engines[0].model
    if model.has_levels or not any(engine.gold_seen(engine.item_ids).any() for engine in engines):
        return None
    return f"{model.name} ignores gold, so those items are scored from their ratings alone"


def unrated_gold(n_items: int, of_state: bool) -> str | None:
    where = "are frozen or not in the state" if of_state else "have no rating"
    return f"{n_items} gold item(s) {where}. Are the ids spelled as in the ratings?" if n_items else None


def needs_workers(n_unfinished: int) -> str:
    """Such items do not count as finished, since only the operator knows whether other workers will come."""
    return (
        f"the last worker to ask had rated every unfinished item ({n_unfinished:,}), and nobody holds any. Bring in "
        "other workers, have an expert label those items, or lower --max-ratings"
    )


def target(engine: Engine, setting: str = "--target") -> str | None:
    """The crowd cannot reach the target. It reads a bounded sample of the items."""
    if (reachable := engine.reachable_confidence()) is None:
        return None
    shown = math.floor(100 * reachable) / 100  # rounded down, or it might seem to equal the target
    return (
        f"this crowd seldom reaches the {setting} of {engine.settings.target:g}: its finished items have a median "
        f"confidence of {shown:.2f}. It may be better than it seems, which some random gold would show. If there "
        f"is some already, lower {setting}"
    )


def unconnected_workers(groups: Groups, are_named: bool = False) -> str | None:
    """Unless the workers are known to have names, those with one vote each are taken for unnamed raters."""
    sizes = [size for size, n_votes in zip(*groups, strict=True) if are_named or n_votes > size]
    if len(sizes) < 2:
        return None
    shown = ", ".join(map(str, sizes[:_SIZES_SHOWN])) + (", ..." if len(sizes) > _SIZES_SHOWN else "")
    return (
        f"the workers form {len(sizes)} groups that share no items (sizes {shown}), so a harsh group cannot be "
        "told from one with low items. Have some items rated across the groups"
    )


def replaced_votes(n_replaced: float, n_ratings: float) -> str | None:
    """Many votes replace others, which is how a second question among the same ratings shows."""
    share = n_replaced / max(n_ratings, 1)
    if share < _MANY_REPLACED or (n_replaced < _MIN_CONFLICTS and not n_replaced * 5 > n_ratings > 20):
        return None
    return (
        f"{share:.0%} of the ratings replace, or lose to, the same worker's answer on the same item. Does --item "
        "need another column too? If they answer several questions, say which with --question"
    )


class RecentReplacements:
    """`replaced_votes` on a stream, where recent ratings weigh most. Once raised, it holds until they are few."""

    def __init__(self) -> None:
        self.warning: str | None = None
        self._n_ratings = self._n_conflicts = 0.0

    def watch(self, events: Events, outcomes: np.ndarray) -> bool:
        """Returns whether `warning` changed. In a group each shard counts alone, and clears only its own."""
        outcomes, before = outcomes[events.op == Op.RATE], self.warning
        kept = math.exp(-len(outcomes) / _RECENT)
        n_conflicts = np.count_nonzero((outcomes == Outcome.REPLACED) | (outcomes == Outcome.STALE))
        self._n_ratings = kept * self._n_ratings + len(outcomes)
        self._n_conflicts = kept * self._n_conflicts + int(n_conflicts)
        if self._n_conflicts < _FEW_REPLACED * self._n_ratings:
            self.warning = None
        elif self._n_conflicts >= _MIN_CONFLICTS:
            self.warning = replaced_votes(self._n_conflicts, self._n_ratings) or before
        return self.warning != before


def worker_changed(changes: Sequence[Change]) -> str | None:
    """It names the first few."""
    if not changes:
        return None
    named = "; ".join(map(_change_in_words, changes[:_CHANGES_SHOWN]))
    more = f"; {len(changes) - _CHANGES_SHOWN:,} more changed too" if len(changes) > _CHANGES_SHOWN else ""
    return f"{named}{more}. Answers before and after a change are fitted apart"


def _change_in_words(change: Change) -> str:
    if abs(change.scatter) > 2 * abs(change.shift):
        how = f"now {'stray further from' if change.scatter > 0 else 'keep closer to'} the others'"
    else:
        how = f"are now {abs(change.shift):.2f} of a level {'higher' if change.shift > 0 else 'lower'}"
    if change.since >= MIN_EPOCH_SECONDS:
        when = f" at {datetime.fromtimestamp(change.since // 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
    else:  # it is a plain order, or there is none
        when = f" at the time {change.since}" if change.since else ""
    return f"the worker {quote(change.worker)} changed{when}, and their answers {how}"


class RecentChanges:
    """`worker_changed` on a stream. It holds for a day from when a change is found, however long ago that began."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.warning: str | None = None
        # When each was found, by its worker and number. A restart does not tell of old ones again.
        self._found = {
            (change.worker, change.number): -math.inf
            for change in engine.changed_workers()
            if change.since < engine.latest_ts - 1000 * _CHANGE_IS_NEWS_S
        }

    def watch(self, now: float) -> bool:
        """Returns whether `warning` tells of a new change."""
        latest = {(change.worker, change.number): change for change in self._engine.changed_workers()}
        highest, has_news = dict(sorted(self._found)), False  # each worker's highest number so far
        for worker, number in latest.keys() - self._found.keys():
            is_new = number > highest.get(worker, 0)  # or else a later one was withdrawn
            self._found[worker, number], has_news = now if is_new else -math.inf, has_news or is_new
        # One that has gone is remembered until it is a day old, so that it is no news if it comes back.
        found = self._found = {
            key: at for key, at in self._found.items() if key in latest or at > now - _CHANGE_IS_NEWS_S
        }
        recent = [key for key in latest if found[key] > now - _CHANGE_IS_NEWS_S]
        self.warning = worker_changed([latest[key] for key in sorted(recent, key=lambda key: -found[key])])
        return has_news


def as_sentence(warning: str) -> str:
    return f"Warning: {warning}{'' if warning.endswith('?') else '.'}"
