"""Whether the raters use the levels in order and tell them apart, from the votes alone.

A fit cannot say, since it assumes the order. Here two levels are compared by what the *other* raters said of the
items that got each. Every comparison is made within one worker's votes, as in the Mantel-Haenszel test. Otherwise
a level would look low just because a lenient or careless worker is fond of it.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamrasch.engine import Engine

#: Of a step, worst first. Levels may be told apart where nothing shows which of them is the higher.
VERDICTS = OUT_OF_ORDER, ALIKE, UNKNOWN, APART, IN_ORDER = (
    "out_of_order",
    "not_told_apart",
    "too_few",
    "told_apart",
    "in_order",
)

_VOTES_TO_READ = 100_000
# Of a level, to be judged; and of a worker, or they are pooled with the others who have few.
_LEAST_VOTES = 10
_LEAST_PAIRS = 5  # the least weight of a comparison, in pairs of votes, for its error to be trusted
_ALARM_Z, _CLEAR_Z, _LIKELY_Z = 3, 2.5, 2  # in standard errors
# On a scale this long, the order that the votes suggest is dropped if raters give its neighbouring levels together
# less often than this fraction of the rate under the scale's own order, once that is mended by swaps.
_LONG_SCALE, _LESS_OFTEN = 10, 0.95
_FALSE_ALARMS = 0.01  # for a whole scale, however many levels it has
# In standard deviations of one rating. However poor the raters, a step this long is one that is worth having.
_USEFUL_STEP = 0.15
# Two levels are apart if the step, or the raters' agreement on which of the two it is, is surely above the first
# figure. They are alike if neither is, and both are likely under the second. Steps are counted in usual steps.
_STEP_BOUNDS, _AGREEMENT_BOUNDS = (0.05, 0.75), (0.01, 0.15)


class Step(NamedTuple):
    """From one level to a higher one. `size` is how far the other raters' answers rise, where 1 is a usual step."""

    lower: int
    upper: int
    verdict: str
    size: float
    error: float


class LevelOrder(NamedTuple):
    """`order` has the levels that are in use, as the votes rank them. There is a step for each pair of
    neighbours on the scale, and for any other pair that is not told apart."""

    order: list[int]
    steps: list[Step]

    def pairs(self, verdict: str) -> list[tuple[int, int]]:
        return [(step.lower, step.upper) for step in self.steps if step.verdict == verdict]

    def tangle(self) -> list[int]:
        """The stretch of the scale that holds every pair that is out of order, as the votes rank it."""
        ends = [level for pair in self.pairs(OUT_OF_ORDER) for level in pair]
        return [level for level in self.order if ends and min(ends) <= level <= max(ends)]

    def misplaced(self) -> list[int]:
        tangle = self.tangle()
        return [level for level, found in zip(sorted(tangle), tangle, strict=True) if level != found]

    def misplaced_if_turned(self) -> list[int]:
        """The levels at fault if the other end is the high one, where that is as simple a reading. To the votes,
        swapping the ends of five levels is the same as swapping their neighbours."""
        pairs = zip(sorted(self.order), reversed(self.order), strict=True)
        others = [level for level, found in pairs if level != found]
        return others if len(others) <= len(self.misplaced()) else []


class _Rise(NamedTuple):
    size: float
    error: float

    def z_above(self, least: float) -> float:
        return (self.size - least) / self.error if self.error else 0.0

    def is_under(self, most: float) -> bool:
        return abs(self.size) + _LIKELY_Z * self.error < most


class _Votes:
    """The votes on items that have two or more."""

    def __init__(self, item: np.ndarray, worker: np.ndarray, answer: np.ndarray, n_levels: int) -> None:
        has_two = np.bincount(item) > 1
        is_shared = has_two[item]
        self.item = (np.cumsum(has_two) - 1)[item[is_shared]]
        self.worker, self.answer = worker[is_shared], answer[is_shared]
        cells = np.bincount(self.item * n_levels + self.answer, minlength=has_two.sum() * n_levels)
        self.counts = cells.reshape(-1, n_levels).astype(np.float64)
        self.n_others = self.counts.sum(axis=1) - 1
        self.is_pooled = np.bincount(self.worker)[self.worker] < _LEAST_VOTES
        self._stratum = np.where(self.is_pooled, 0, self.worker + 1)

    def where(self, kept: np.ndarray) -> "_Votes":
        if kept.all():
            return self
        return _Votes(self.item[kept], self.worker[kept], self.answer[kept], self.counts.shape[1])

    def of_others(self, scores: np.ndarray, at: np.ndarray | slice) -> np.ndarray:
        """For these votes, the mean score of the other answers on their item."""
        item = self.item[at]
        return ((self.counts @ scores)[item] - scores[self.answer[at]]) / self.n_others[item]

    def centred(self, values: np.ndarray, at: np.ndarray | slice) -> np.ndarray:
        stratum = self._stratum[at]
        return values - np.bincount(stratum, values)[stratum] / np.bincount(stratum)[stratum]

    def rises(self, lower: int, upper: int, *scorings: np.ndarray) -> list[_Rise]:
        """For each way to score the levels: how much higher the others score where a worker said `upper`."""
        at = np.flatnonzero((self.answer == lower) | (self.answer == upper))
        x = self.centred((self.answer[at] == upper).astype(np.float64), at)
        if (weight := x @ x) < _LEAST_PAIRS / 2:
            return [_Rise(np.nan, np.nan)] * len(scorings)
        # An item's votes are compared with each other, so only whole items are independent.
        terms = (np.bincount(self.item[at], x * self.centred(self.of_others(s, at), at)) for s in scorings)
        return [_Rise(term.sum() / weight, np.sqrt(term @ term) / weight) for term in terms]


def level_order(engines: Sequence[Engine]) -> LevelOrder:
    """It reads a bounded sample of the items. "Don't know" counts as a missing rating."""
    every = sum(engine.n_ratings for engine in engines) // _VOTES_TO_READ + 1
    n_levels, parts = engines[0].scale.size, []
    for number, engine in enumerate(engines):
        item, worker, answer = engine.votes()
        is_drawn = np.random.default_rng(0).integers(every, size=item.max(initial=0) + 1) == 0
        kept = is_drawn[item] & (answer < n_levels)
        parts.append([item[kept] * len(engines) + number, worker[kept] * len(engines) + number, answer[kept]])
    item, worker, answer = np.concatenate(parts, axis=1, dtype=np.intp)
    return order_of_votes(item, worker, answer, n_levels)


def order_of_votes(item: np.ndarray, worker: np.ndarray, answer: np.ndarray, n_levels: int) -> LevelOrder:
    votes = _without_reversed_workers(_Votes(item, worker, answer, n_levels))
    found = _order_of(votes)
    # A reversed worker with few votes cannot be proved so, and an alarm must not rest on those who may be. Leaving
    # them out flatters the scale, so it is done only to check an alarm.
    if found.tangle() and not (checked := _order_of(_without_suspects(votes))).tangle():
        return checked
    return found


def _order_of(votes: _Votes) -> LevelOrder:
    votes = votes.where(votes.counts.sum(axis=0)[votes.answer] >= _LEAST_VOTES)
    used = np.flatnonzero(votes.counts.any(axis=0)).tolist()
    if len(used) < 2:
        return LevelOrder(used, [])
    ranking, neighbours = _Ranking(votes, used), set(pairwise(used))
    pairs = neighbours | {(min(pair), max(pair)) for pair in pairwise(ranking.order)}
    steps = [ranking.step(*pair) for pair in sorted(pairs)]
    return LevelOrder(ranking.order, [s for s in steps if s[:2] in neighbours or s.verdict == ALIKE])


def _without_reversed_workers(votes: _Votes) -> _Votes:
    """They pair the lowest level with the highest, and would make the scale look folded."""
    everyone, ranks = slice(None), np.arange(votes.counts.shape[1], dtype=np.float64)
    own, others = (
        votes.centred(x, everyone) for x in (ranks[votes.answer], votes.of_others(ranks, everyone))
    )
    total, squares = (np.bincount(votes.worker, (own * others) ** power) for power in (1, 2))
    return votes.where((total >= -_ALARM_Z * np.sqrt(squares))[votes.worker])


def _without_suspects(votes: _Votes) -> _Votes:
    """Those with several votes, which would lie nearer the others' if they were mirrored."""
    n_levels = votes.counts.shape[1]
    sides = np.arange(n_levels) - (n_levels - 1) / 2
    accord = np.bincount(votes.worker, sides[votes.answer] * votes.of_others(sides, slice(None)))
    return votes.where(((accord >= 0) | (np.bincount(votes.worker) < 2))[votes.worker])


def _likeness(places: np.ndarray) -> float:
    """How like the scale an order is: the share of its levels that are in place, plus that of its pairs."""
    ranks = places.argsort().argsort()
    pairs = (ranks > ranks[:, None])[np.triu_indices(len(ranks), 1)]
    return float(np.mean(ranks == np.arange(len(ranks))) + pairs.mean())


class _Ranking:
    """The levels where the votes put them. Which end is the high one, the votes cannot say, so the scale does."""

    def __init__(self, votes: _Votes, used: list[int]) -> None:
        self._votes, counts, weights = votes, votes.counts, 1 / votes.n_others
        # How often two raters of one item give each pair of levels: Krippendorff's coincidences, as shares.
        self._together = ((counts.T * weights) @ counts - np.diag(weights @ counts)) / counts.sum()
        self._shares = counts.sum(axis=0) / counts.sum()
        self._scores = scores = self._best_scores(used)
        # Those scores still hold the workers' habits, so each gap is measured again within workers.
        order = sorted(used, key=scores.__getitem__)
        places = np.zeros(len(scores))
        places[order[1:]] = np.nancumsum([votes.rises(*pair, scores)[0].size for pair in pairwise(order)])
        if _likeness(places[used]) < _likeness(-places[used]):
            self._scores, places, order = -scores, -places, order[::-1]
        self._places, self.order = places, sorted(order, key=places.__getitem__)
        # Where raters are very precise for so many levels, a folded order scores as well as the true one.
        if len(used) >= _LONG_SCALE:
            rival = self._mended(used)
            if self._neighbours_meet(self.order) < _LESS_OFTEN * self._neighbours_meet(rival):
                places[rival] = np.linspace(0, np.ptp(places[used]), len(used))
                self._scores, self.order = places.copy(), rival
        self._usual = max(np.ptp(places[used]) / (len(used) - 1), _USEFUL_STEP)

    def _mended(self, given: list[int]) -> list[int]:
        """Swap two levels, for as long as that gains more than two usual pairs of neighbours are worth."""
        order, n = list(given), len(given)
        are_neighbours = np.eye(n, k=1) + np.eye(n, k=-1)
        while True:
            meetings = self._meetings(order) * (1 - np.eye(n))
            there = meetings @ are_neighbours  # how well each level would meet the neighbours of each place
            moves = there - there.diagonal()[:, None] + meetings * are_neighbours
            a, b = divmod(int((gains := moves + moves.T).argmax()), n)
            if gains[a, b] <= 2 * self._neighbours_meet(order) / n:
                return order
            order[a], order[b] = order[b], order[a]

    def _meetings(self, order: list[int]) -> np.ndarray:
        """How often two raters of an item give each two of these levels, for how common those are."""
        root = np.sqrt(self._shares[order])
        return self._together[np.ix_(order, order)] / np.outer(root, root)

    def _neighbours_meet(self, order: list[int]) -> float:
        return float(np.trace(self._meetings(order), offset=1))

    def _best_scores(self, used: list[int]) -> np.ndarray:
        """The scores under which two raters agree best, by correspondence analysis. Their variance is 1."""
        root, scores = np.sqrt(self._shares[used]), np.zeros(len(self._shares))
        chance = np.outer(root, root)
        # One score for all levels would agree perfectly, so its eigenvalue is moved from 1 to below all others.
        scores[used] = (
            np.linalg.eigh(self._together[np.ix_(used, used)] / chance - 3 * chance)[1][:, -1] / root
        )
        return scores

    def step(self, lower: int, upper: int) -> Step:
        level, order = np.eye(len(self._shares)), self.order
        first, last = sorted(map(order.index, (lower, upper)))
        # That raters agree on a level says nothing of where it lies, so only the other levels can order the two.
        far = self._places - np.clip(self._places, *self._places[[order[first], order[last]]])
        near = level[order[last + 1 :][:1]].sum(axis=0) - level[order[:first][-1:]].sum(axis=0)
        step, same, *rises = self._votes.rises(
            lower, upper, self._scores, level[upper] - level[lower], far, near
        )
        slips = [min(self._rise_by_slips(lower, upper, scoring), 0) for scoring in (far, near)]
        falls = [-rise.z_above(slip) for rise, slip in zip(rises, slips, strict=True)]
        alarm_z = max(_ALARM_Z, -NormalDist().inv_cdf(_FALSE_ALARMS / len(order)))
        # Unnamed raters who shun each other's levels differ in habit, which cannot be allowed for.
        is_habit = same.size < 0 and self._votes.is_pooled.mean() > 0.5
        gap = _Rise(abs(step.size) / self._usual, step.error / self._usual)
        if order[first] == upper and max(falls) > alarm_z and not is_habit:
            verdict = OUT_OF_ORDER
        elif max(gap.z_above(_STEP_BOUNDS[0]), same.z_above(_AGREEMENT_BOUNDS[0])) > _CLEAR_Z:
            is_rising = max(rise.z_above(0) for rise in rises) > _LIKELY_Z or len(order) == 2
            verdict = IN_ORDER if is_rising else APART
        elif gap.is_under(_STEP_BOUNDS[1]) and same.is_under(_AGREEMENT_BOUNDS[1]):
            verdict = ALIKE
        else:
            verdict = UNKNOWN
        return Step(lower, upper, verdict, step.size / self._usual, gap.error)

    def _rise_by_slips(self, lower: int, upper: int, scoring: np.ndarray) -> float:
        """Slips to any level alike make up more of a rare level's votes, and so draw it toward the middle.

        If the share `slips` of all votes falls on each level so, two levels with the shares p and q meet at a
        rate of at least slips (p + q - slips). All that the two ends of the scale meet is put down to that.
        """
        shares, ends = self._shares, (self.order[0], self.order[-1])
        half = shares[list(ends)].mean()
        slips = min(half - np.sqrt(max(half**2 - self._together[ends], 0)), shares[self.order].min())
        return float(
            slips * (1 / shares[upper] - 1 / shares[lower]) * (scoring @ np.maximum(shares - slips, 0))
        )
