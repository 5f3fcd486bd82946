"""Which gold can be taken as a random sample of the job's items, and the 95% intervals that a sample gives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamrasch.core.events import Sample
from streamrasch.model.calibration import UNCALIBRATED, rank_cases, ranks_among, typicality
from streamrasch.stats.items import Items

Z = 1.959964  # the normal curve's 97.5% point

_ITEMS_TO_RANK_AMONG = 2_000
# Weights cannot make picked gold random, so unmarked gold counts either whole or not at all.
_LEAST_TYPICALITY = 0.75
_TOO_UNLIKELY = 0.0005  # for each test, so that all of them together seldom refuse random gold
_HARMLESS_GAP_IN_VOTES = 0.05  # as a fraction of the usual number, however surely a large sample shows it
_ONE_FLIPPED_IN = 20  # confirmed labels at most, because their gold has since taught the workers
_SHARPENING = 2.5  # a power of the probabilities, since a good crowd is often right far more than it claims

TAKEN_AS_RANDOM = (
    "Gold with no `sample` mark was taken as random because it looks so; the figures hold only if it was "
    "drawn by chance."
)


class RandomGold(NamedTuple):
    places: np.ndarray  # in order of their keys
    has_unmarked: bool = False  # whether some of it counts only because it looks random
    is_cut: bool = False  # whether some gold was left out for not spanning the job

    def notes(self) -> list[str]:
        cut = (
            "Some gold is not spread over the items from first to last, as when a job has grown since the draw. "
            "Only what is still a fair sample counts; `streamrasch review --sample random` refills it."
        )
        return [cut] * self.is_cut + [TAKEN_AS_RANDOM] * self.has_unmarked


def random_gold(items: Items, groups: np.ndarray | None = None) -> RandomGold:
    """Given each item's group, the sample need only be fair within the groups."""
    if not items.has_gold.any():
        return RandomGold(np.zeros(0, np.intp))
    is_random = items.has_gold & (items.marks == Sample.RANDOM)
    is_random[_passed_over(items, is_random)] = True
    if is_cut := not _is_even(items.arrivals(np.flatnonzero(is_random), groups)):
        is_random[:] = False
        is_random[_unbroken_run(items)] = True
    unmarked = np.flatnonzero(items.has_gold & (items.marks == Sample.UNMARKED))
    has_unmarked = False
    if not _is_even(items.arrivals(unmarked, groups)):
        is_cut = True
    elif _looks_random(items, unmarked):
        has_unmarked = not is_random[unmarked].all()
        is_random[unmarked] = True
    return RandomGold(items.first_drawn(np.flatnonzero(is_random), len(items)), has_unmarked, is_cut)


def _is_even(fractions: np.ndarray) -> bool:
    """Whether these could have been drawn evenly from 0 to 1: by Kolmogorov's test, and by the gaps at the ends."""
    if not (n := len(fractions)):
        return True
    fractions = np.sort(fractions)
    distance = np.abs(fractions - (np.arange(n) + 0.5) / n).max() + 0.5 / n
    gap = max(fractions[0], 1 - fractions[-1])
    return bool(2 * min(np.exp(-2 * n * distance**2), (1 - gap) ** n) >= _TOO_UNLIKELY)


def is_rated_alike(n_votes: np.ndarray, sample: np.ndarray) -> bool:
    """Whether the sample has as many votes as the other items. If not, its labels are not as good as theirs."""
    if not len(sample) or abs(n_votes[sample].mean() / n_votes.mean() - 1) < _HARMLESS_GAP_IN_VOTES:
        return True
    return _is_even(ranks_among(n_votes[sample], n_votes))


def is_in_proportion(n_gold: np.ndarray, n_items: np.ndarray) -> bool:
    """Whether one draw from all the items could give the groups this much gold each, by Chernoff's bound."""
    n, is_partial = n_gold.sum(), (n_items > 0) & (n_items < n_items.sum())
    if not n or not is_partial.any():
        return True
    found, due = n_gold[is_partial] / n, n_items[is_partial] / n_items.sum()
    surprise = sum(f * np.log(np.where(f > 0, f / d, 1)) for f, d in [(found, due), (1 - found, 1 - due)])
    return bool(len(due) * np.exp(-n * np.max(surprise)) >= _TOO_UNLIKELY)


def _unbroken_run(items: Items) -> np.ndarray:
    """The lowest sampling keys, up to the first without gold. They are a fair sample, whenever it came."""
    order = items.first_drawn(np.arange(len(items)), int(items.has_gold.sum()))
    return order[np.logical_and.accumulate(items.has_gold[order])]


def _passed_over(items: Items, is_random: np.ndarray) -> np.ndarray:
    """The gold items that `review` would have drawn by chance, had they not had gold already.

    They belong to the sample, which would otherwise be short of the doubtful items that were picked first.
    `review` draws in order of the keys, and is taken to have come as far as random gold most outnumbers items
    without gold. That allows for rows left blank, and comes to next to nothing for a sample drawn some other way.
    """
    order = items.first_drawn(np.arange(len(items)), 2 * int(items.has_gold.sum()))
    lead = np.cumsum(np.append(0, is_random[order].astype(np.intp) - ~items.has_gold[order]))
    reached = order[: lead.argmax()]
    return reached[items.has_gold[reached]]


def _looks_random(items: Items, places: np.ndarray) -> bool:
    places = items.first_drawn(places[items.truth[places] < items.scale.size], len(places))
    if not len(places):
        return False
    usual = items.first_drawn(np.arange(len(items)), _ITEMS_TO_RANK_AMONG)
    cases = items.cases(places, items.posteriors(places, UNCALIBRATED), Sample.UNMARKED)
    rank_cases(cases, items.posteriors(usual, UNCALIBRATED)["probs"])
    if _is_even(cases["rank"]) and _is_even(cases["height"]):
        # The calibration discounts bunches that chance often makes in a small sample, so those are evened out.
        cases["rank"] = cases["height"] = (np.arange(len(cases)) + 0.5) / len(cases)
    return bool(typicality(cases).mean() >= _LEAST_TYPICALITY) and not _are_confirmations(cases)


def _are_confirmations(cases: np.ndarray) -> bool:
    """Whether the gold all but always agrees with the crowd, which by its own confidence should often be wrong."""
    sharpened = cases["probs"] ** _SHARPENING
    misses = int(np.sum(sharpened.argmax(axis=1) != cases["truth"]))
    expected = float(np.sum(1 - sharpened.max(axis=1) / sharpened.sum(axis=1)))
    if misses > len(cases) // _ONE_FLIPPED_IN or misses >= expected:
        return False
    chernoff = misses - expected + misses * np.log(expected / max(misses, 1))
    return bool(chernoff < np.log(_TOO_UNLIKELY))


def student_t(freedom: ArrayLike) -> np.ndarray:
    """Student's 97.5% point, by Fisher's series. It is right to 0.01 from four degrees of freedom on."""
    terms = [Z, (Z**3 + Z) / 4, (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96]
    terms.append((3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384)
    return np.polyval(terms[::-1], 1 / np.asarray(freedom, np.float64))


def wilson(fraction: np.ndarray, looseness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's interval (1927), which stays within 0 and 1. For n trials, `looseness` is Z² / n."""
    half_width = np.sqrt(looseness * fraction * (1 - fraction) + looseness**2 / 4)
    centre = fraction + looseness / 2
    return (centre - half_width) / (1 + looseness), (centre + half_width) / (1 + looseness)
