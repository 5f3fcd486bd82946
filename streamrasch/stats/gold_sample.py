"""Which gold can be taken as drawn by chance, and the 95% intervals that a sample gives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamrasch.core.events import Sample
from streamrasch.engine import Grouped
from streamrasch.model.calibration import typicality
from streamrasch.stats.strata import Strata

Z = 1.959964  # the normal curve's 97.5% point

# Weights cannot make picked gold random, so unmarked gold counts either whole or not at all.
_LEAST_TYPICALITY = 0.75
_TOO_UNLIKELY = 0.0005  # for each test, so that all of them together seldom refuse random gold
_UNLIKELY_ERRORS = 3.5  # standard errors, which is as unlikely
_HARMLESS_GAP_IN_VOTES = 0.05  # as a fraction of the usual number, however surely a large sample shows it
_ONE_FLIPPED_IN = 20  # confirmed labels at most, because their gold has since taught the workers
_SHARPENING = 2.5  # a power of the probabilities, since a good crowd is often right far more than it claims

TAKEN_AS_RANDOM = (
    "Gold with no `sample` mark was taken as random because it looks so; the figures hold only if it was "
    "drawn by chance."
)


class RandomGold(NamedTuple):
    places: np.ndarray  # in `Sums.gold`
    has_unmarked: bool  # whether some of it counts only because it looks random


def random_gold(gold: np.ndarray) -> RandomGold:
    """Which items it was drawn from is for strata.py to find."""
    cases = gold["case"]
    is_unmarked = cases["sample"] == Sample.UNMARKED
    has_unmarked = _looks_random(gold[is_unmarked & (cases["truth"] < cases["probs"].shape[1])])
    is_random = (cases["sample"] == Sample.RANDOM) | (is_unmarked & has_unmarked)
    return RandomGold(np.flatnonzero(is_random), has_unmarked)


def is_rated_alike(n_votes: np.ndarray, strata: Strata, whole: Grouped) -> bool:
    """Whether the sample has as many votes as the job's items. If not, its labels are not as good as theirs."""
    weights = strata.weights if strata.weights.any() else np.ones(len(n_votes))
    weights, usual = weights / weights.sum(), whole.n_votes.sum() / whole.cells.n.sum()
    mean = weights @ n_votes
    # Items that stop early or go on long are too few to show in a small sample, so some spread is assumed.
    variance = weights @ (n_votes - mean) ** 2 + usual**2 / len(n_votes)
    error = np.sqrt(variance * weights @ weights)
    return bool(abs(mean - usual) < max(_HARMLESS_GAP_IN_VOTES * usual, _UNLIKELY_ERRORS * error))


def _looks_random(gold: np.ndarray) -> bool:
    if not len(cases := gold["case"]):
        return False
    if _is_even(cases["rank"]) and _is_even(cases["height"]):
        # The calibration discounts bunches that chance often makes in a small sample, so those are evened out.
        cases["rank"] = cases["height"] = (np.arange(len(cases)) + 0.5) / len(cases)
    return bool(typicality(cases).mean() >= _LEAST_TYPICALITY) and not _are_confirmations(
        cases, gold["label"]
    )


def _is_even(fractions: np.ndarray) -> bool:
    """Whether these could have been drawn evenly from 0 to 1: by Kolmogorov's test, and by the gaps at the ends."""
    n, fractions = len(fractions), np.sort(fractions)
    distance = np.abs(fractions - (np.arange(n) + 0.5) / n).max() + 0.5 / n
    gap = max(fractions[0], 1 - fractions[-1])
    return bool(2 * min(np.exp(-2 * n * distance**2), (1 - gap) ** n) >= _TOO_UNLIKELY)


def _are_confirmations(cases: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the gold all but always agrees with the crowd, which by its own confidence should often be wrong."""
    sharpened = cases["probs"] ** _SHARPENING
    misses = int(np.sum(labels != cases["truth"]))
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
