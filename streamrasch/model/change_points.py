"""Finding when a worker changed, from the *gaps* between their answers and the others' on the same items.

Everything here is worked out from the raw votes, since a fit would have absorbed a part of the change. Each test
compares the votes before a *cut* with those after it, in standard errors and deviations, so it suits any scale.
"""

from typing import NamedTuple

import numpy as np

from streamrasch.jit import helper, kernel

#: What is summed over a worker's votes. `OTHERS` is the mean of the item's other answers, and `SPREAD` is their
#: standard deviation. A `MISS` is the size of a gap.
N_SUMS = 9
N, OWN, OWN_SQUARED, OTHERS, OTHERS_SQUARED, GAP, GAP_SQUARED, MISS, SPREAD = range(N_SUMS)

FEWEST_BEFORE, FEWEST_AFTER = 25, 12  # votes
_CLEAR_Z = 5.0  # it is strict, because a worker is tested again and again, at many cuts
_LEAST_SHIFT, _LEAST_SCATTER = 0.25, 0.3  # in standard deviations: a change must also matter
# The worker's own answers must move too. A shift of over one standard deviation needs less proof of that, since
# another worker's shift shows in the gap only as a part of the others' mean.
_OWN_Z, _OWN_Z_IF_LARGE = 4.0, 3.3
# How much of a move other causes may explain. When the items change, some workers follow them further than most, and
# harder items raise a poor worker's misses by more than they raise the others' spread.
_OWN_FOR_OTHERS, _MISS_FOR_OTHERS, _MISS_FOR_SPREAD = 2.0, 0.5, 1.5
_SHIFT_FOR_SPREAD = (
    3.0  # how far one of the others may move their mean, for each step that their spread moves
)
_NEAR_CUT = 0.5  # the part of a move that must show in the quarter of each side that is nearest to the cut
# Added to the squared z-score of a change that was found before, so that it neither flickers nor wanders.
KNOWN_BONUS = 9.0
TRY_IT = 1e-9  # a cut with any bonus is tried, and of the others only some are

# A brief change would be lost in a long history, so each cut is tried with windows of several lengths.
_SHORTEST_WINDOW = 16  # votes after the cut
_BEFORE_FOR_AFTER, _CUTS_IN_A_WINDOW = 8, 8


class Runs(NamedTuple):
    """Runs of votes, each one worker's in order of time. The cut `i` lies just before the vote `i`."""

    sums: np.ndarray  # [votes + 1, N_SUMS]: over all the votes before each cut
    bonus: np.ndarray  # [votes]: 0, TRY_IT, KNOWN_BONUS, or -inf between two votes that have no order
    starts: np.ndarray  # int64 [runs]
    stops: np.ndarray  # int64 [runs]
    earlier: np.ndarray  # [runs, N_SUMS]: over the votes before the run that are known only as sums


@helper
def add_vote(sums: np.ndarray, own: int, n: int, total: int, squares: int) -> None:
    """Add an answer to one row of sums. The item's `n` other answers have this total, and this sum of squares."""
    others = total / n
    gap = own - others
    # Two workers who disagree cannot say which of them is the noisy one, so their spread explains the whole miss.
    spread = np.sqrt(max(squares - total * others, 0) / (n - 1)) if n > 1 else abs(gap)
    terms = 1.0, float(own), float(own**2), others, others**2, gap, gap**2, abs(gap), spread
    for column in range(N_SUMS):
        sums[column] += terms[column]


@helper
def _totals(window: tuple, column: int) -> tuple[float, float]:
    """One of the sums, before the cut and after it."""
    runs, run, start, cut, stop = window
    earlier = runs.earlier[run, column] if start == runs.starts[run] else 0.0
    at_cut = runs.sums[cut, column]
    return earlier + at_cut - runs.sums[start, column], runs.sums[stop, column] - at_cut


@helper
def _compare(window: tuple, column: int, column_of_squares: int) -> tuple[float, float, float]:
    """How far a mean rose at the cut, the standard error of that, and the values' standard deviation.

    The error is the larger of the pooled one and Welch's. Either alone is fooled where nearly all values are alike.
    """
    n, values, squares = _totals(window, N), _totals(window, column), _totals(window, column_of_squares)
    before, after, n_both = values[0] / n[0], values[1] / n[1], n[0] + n[1]
    variance = max((squares[0] + squares[1]) / n_both - ((values[0] + values[1]) / n_both) ** 2, 1e-6)
    welch = (squares[0] / n[0] - before**2) / n[0] + (squares[1] / n[1] - after**2) / n[1]
    return after - before, np.sqrt(max(variance * (1 / n[0] + 1 / n[1]), welch)), np.sqrt(variance)


@helper
def _moved_at_cut(window: tuple, own: float, shift: float) -> bool:
    """Whether these moves of the worker's answers and of the gap both show in the votes nearest to the cut."""
    runs, run, start, cut, stop = window
    before, after = max((cut - start) // 4, FEWEST_BEFORE), max((stop - cut) // 4, FEWEST_BEFORE)
    near = runs, run, max(cut - before, start), cut, min(cut + after, stop)
    near_own, near_shift = _compare(near, OWN, OWN_SQUARED)[0], _compare(near, GAP, GAP_SQUARED)[0]
    return near_own * own > _NEAR_CUT * own**2 and near_shift * shift > _NEAR_CUT * shift**2


@helper
def _evidence(runs: Runs, run: int, start: int, cut: int, stop: int) -> float:
    """The squared z-score of a change at the cut, with its bonus. It is 0 unless only this worker can be the cause."""
    window = runs, run, start, cut, stop
    n, spread = _totals(window, N), _totals(window, SPREAD)
    if n[0] < FEWEST_BEFORE or n[1] < FEWEST_AFTER:
        return 0.0
    shift, shift_error, gap_sd = _compare(window, GAP, GAP_SQUARED)
    scatter, scatter_error, miss_sd = _compare(window, MISS, GAP_SQUARED)
    if max((shift / shift_error) ** 2, (scatter / scatter_error) ** 2) + runs.bonus[cut] <= _CLEAR_Z**2:
        return 0.0  # as nearly always, so the rest is spared
    own, own_error, own_sd = _compare(window, OWN, OWN_SQUARED)
    others, _, others_sd = _compare(window, OTHERS, OTHERS_SQUARED)
    others = abs(others) * max(own_sd / others_sd, 1)  # the mean of a careless crowd moves little

    # A gap also opens when another worker shifts, or when the items change. Both move the others' answers.
    own_z = _OWN_Z_IF_LARGE if abs(shift) > gap_sd else _OWN_Z
    is_own = own * np.sign(shift) > max(own_z * own_error, _OWN_FOR_OTHERS * others)
    # The two can cancel in the others' mean. But another worker who shifts parts from the rest, which moves their
    # spread. And unless the items changed at that very time, the answers and the gap did not move together.
    parting = abs(spread[1] / n[1] - spread[0] / n[0])
    is_own &= parting <= max(abs(scatter), abs(shift) / _SHIFT_FOR_SPREAD)
    is_own = is_own and _moved_at_cut(window, own, shift)
    z = shift / shift_error if is_own and abs(shift) > _LEAST_SHIFT * gap_sd else 0.0

    # Misses also grow with a shift, whoever made it, with other or harder items, and with another worker's noise.
    explained = abs(shift) + _MISS_FOR_OTHERS * others
    explained += _MISS_FOR_SPREAD * parting
    scatter_z = scatter / scatter_error if abs(scatter) - explained > _LEAST_SCATTER * miss_sd else 0.0
    return max(z**2, scatter_z**2) + runs.bonus[cut]


@helper
def _clearest_cut(runs: Runs, run: int) -> int:
    first, last = runs.starts[run], runs.stops[run]
    best, best_cut, best_start, best_stop = _CLEAR_Z**2, -1, 0, 0
    length = _SHORTEST_WINDOW
    while length < 2 * (last - first):
        due = last - FEWEST_AFTER
        for cut in range(last - FEWEST_AFTER, first - 1, -1):
            if (cut <= due and runs.bonus[cut] == 0) or runs.bonus[cut] > 0 or cut == first:
                due = cut - length // _CUTS_IN_A_WINDOW
                start, stop = max(cut - _BEFORE_FOR_AFTER * length, first), min(cut + length, last)
                evidence = _evidence(runs, run, start, cut, stop)
                if evidence > best:
                    best, best_cut, best_start, best_stop = evidence, cut, start, stop
        length *= 2
    for cut in range(best_start, best_stop):  # in the best window, every cut is tried
        evidence = _evidence(runs, run, best_start, cut, best_stop)
        if evidence > best:
            best, best_cut = evidence, cut
    return best_cut


@kernel
def _find_cuts(runs: Runs, cuts: np.ndarray) -> None:
    for run in range(len(cuts)):
        cuts[run] = _clearest_cut(runs, run)


def clearest_cuts(runs: Runs) -> np.ndarray:
    """The cut at each run's clearest change, or -1 where it has none."""
    _find_cuts(runs, cuts := np.empty(len(runs.starts), np.int64))
    return cuts


def all_cuts(runs: Runs) -> np.ndarray:
    """Binary segmentation: cut each run at its clearest change, and then try both of its parts again."""
    cuts = clearest_cuts(runs)
    is_cut = cuts >= 0
    if not is_cut.any():
        return cuts[is_cut]
    cuts, earlier = cuts[is_cut], runs.earlier[is_cut]
    parts = runs._replace(
        starts=np.append(runs.starts[is_cut], cuts),
        stops=np.append(cuts, runs.stops[is_cut]),
        earlier=np.vstack([earlier, np.zeros_like(earlier)]),
    )
    return np.sort(np.append(cuts, all_cuts(parts)))
