"""From a worker's statistics to their verdict.

`stats` has a record of `statistics_type` for each worker. Each rating is compared with the *consensus*, which is
where everyone else's votes put the item. A name that ends in `_Z` is a number of standard errors.
"""

import numpy as np

from streamrasch.core.tables import Table, names_of

VERDICTS = (
    "too_few",
    "declined",
    "constant",
    "reversed",
    "random",
    "harsh",
    "lenient",
    "ok",
    "banned",
    "noisy",
)
MIN_JUDGED = 20  # the fewest ratings for a verdict, counting only those on items with another rating or gold

_CLEAR_Z = 3  # a verdict may cost someone their work, so chance must be a very unlikely explanation
_OK_Z = 2  # a worker whose correlation is less far above chance has not yet shown that they are `ok`

# Reliability is the correlation of a worker's answers with the level that the crowd would settle on.
_SOME_RELIABILITY = 0.1  # less than this is of no use, however many ratings prove it
_LOW_RELIABILITY = 0.25  # `random` must be under this; clear skill above it rules out `constant`
_FAIR_RELIABILITY = 0.45  # `random` must also be _UNDER_FAIR_Z below this, to spare the merely unlucky
_UNDER_FAIR_Z = 2
_REVERSED_RELIABILITY = -0.2

# `noisy` is judged against the *usual* reliability, which is the median of the workers who follow the scale.
_NOISY_FRACTION = 0.62  # of the usual reliability
_SURELY_UNDER_FRACTION, _SURELY_UNDER_Z = 0.8, 2.5  # it must also be clearly under this, to spare the unlucky
_FEWEST_FOR_USUAL = 3  # workers

_LEAST_BIAS = 0.5  # in levels: past a half, a worker's usual answer rounds to another level

# Most items may really be at one level, so `constant` also needs a typical worker to have strayed from that answer.
_CONSTANT_MOST_STRAYS = 0.1  # the fraction of their answers that may differ from their favourite
_TYPICAL_LEAST_STRAYS = 8  # answers
_TYPICAL_STRAYS_RATIO = 3  # times as many as this worker's

# A *miss* is the distance, in levels, between an answer and the one that a typical worker is expected to give.
_DECLINE_Z = 4.8  # stricter than _CLEAR_Z, because a live worker is tested again and again, at several cuts
_DECLINE_LEAST_RATIO = 0.3  # the rise must matter too: as a fraction of the worker's mean miss,
_DECLINE_LEAST_LEVELS = 0.15  # and in levels
_LEAST_RECENT, _LEAST_EARLIER = 25, 50  # ratings on each side of a cut, so that their means can be trusted

_NO_VARIANCE = 1e-6  # a smaller variance is rounding error


def skills(stats: np.ndarray, banned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each worker's reliability, and the usual one above which they are `noisy`.

    Both are NaN for a worker who is banned, or has not shown that they follow the scale.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        reliability, error, z = _reliability(stats)
    reliability[banned | (stats["n"] < MIN_JUDGED) | (z < _OK_Z)] = np.nan
    at_best = reliability + _SURELY_UNDER_Z * error
    noisy_above = np.maximum(reliability / _NOISY_FRACTION, at_best / _SURELY_UNDER_FRACTION)
    return reliability.astype(np.float32), noisy_above.astype(np.float32)


def usual_reliability(reliabilities: np.ndarray) -> float:
    """From those that `skills` gives for the whole crowd. It is 0 where too few are known."""
    known = reliabilities[reliabilities > 0]
    return float(np.median(known)) if len(known) >= _FEWEST_FOR_USUAL else 0.0


def judge(stats: np.ndarray, banned: np.ndarray, usual: float) -> Table:
    """The report's columns from `n_ratings` to `outfit`, for statistics and the crowd's usual reliability."""
    with np.errstate(divide="ignore", invalid="ignore"):
        n = stats["n"]
        bias = stats["excess"] / n
        bias_error = np.sqrt(np.maximum(stats["excess2"] / n - bias**2, 0) / n)
        reliability, error, z = _reliability(stats)
        tracks_truth = (z > _CLEAR_Z) & (reliability > _SOME_RELIABILITY)
        constant = _is_constant(stats) & ~(tracks_truth & (reliability > _LOW_RELIABILITY))
        reverse = (z < -_CLEAR_Z) & (reliability < _REVERSED_RELIABILITY)
        surely_poor = reliability + _UNDER_FAIR_Z * error < _FAIR_RELIABILITY
        random = ~tracks_truth & (reliability < _LOW_RELIABILITY) & surely_poor
        declined = has_declined(stats)
        biased = np.abs(bias) > np.maximum(_LEAST_BIAS, _CLEAR_Z * bias_error)
        unclear = (z < _OK_Z) & ~(declined | constant | reverse | random | biased)
        rules = {  # the first that holds gives the verdict
            "banned": banned,
            "too_few": (n < MIN_JUDGED) | unclear,
            "constant": constant,  # before the next, since a constant answer misses by more when the items change
            "declined": declined,
            "reversed": reverse,
            "random": random,
            "noisy": usual > skills(stats, banned)[1],
            "harsh": biased & (bias < 0),
            "lenient": biased,
        }
        codes = np.select(
            list(rules.values()), [VERDICTS.index(name) for name in rules], VERDICTS.index("ok")
        )
        return {
            "n_ratings": stats["n_ratings"].round().astype(np.int64),
            "verdict": names_of(VERDICTS, codes),
            "reliability": np.where(n > 2, reliability, np.nan),  # any two points lie on a line
            "bias": bias,
            "infit": stats["residual2"] / stats["variance"],
            "outfit": stats["standardised"] / n,
        }


def _reliability(stats: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The reliability, its standard error near 0, and its z-score against chance.

    Only the correlation with the consensus can be measured, and noise in the consensus lowers it. So it is divided
    by `quality`, the consensus's own correlation with what endless raters would say (Spearman, 1904). A mistake that
    the raters share stays in that. Here x is the answer, and m and v are the consensus's mean and variance.
    """
    n = stats["n"]
    x, m = stats["x"] / n, stats["m"] / n
    x_variance, m_variance = stats["xx"] / n - x**2, np.maximum(stats["mm"] / n - m**2, _NO_VARIANCE)
    covariance = stats["xm"] / n - x * m
    correlation = np.where(x_variance > _NO_VARIANCE, covariance / np.sqrt(x_variance * m_variance), 0)
    quality = np.sqrt(m_variance / (m_variance + np.maximum(stats["v"] / n, 0)))
    return np.clip(correlation / quality, -1, 1), 1 / (np.sqrt(n) * quality), correlation * np.sqrt(n)


def _is_constant(stats: np.ndarray) -> np.ndarray:
    """Whether they nearly always gave one answer, on items where a typical worker would often have given another."""
    favourite = stats["answers"].argmax(axis=1)[:, None]
    other = stats["n"] - np.take_along_axis(stats["answers"], favourite, 1)[:, 0]
    typical_other = stats["n"] - np.take_along_axis(stats["typical_answers"], favourite, 1)[:, 0]
    others_stray = typical_other >= np.maximum(_TYPICAL_LEAST_STRAYS, _TYPICAL_STRAYS_RATIO * other)
    return (other <= _CONSTANT_MOST_STRAYS * stats["n"]) & others_stray


@np.errstate(divide="ignore", invalid="ignore")
def has_declined(stats: np.ndarray) -> np.ndarray:
    """Whether their recent answers miss by clearly more than their earlier ones did.

    The statistics group a worker's ratings by age, newest first. Each boundary between two groups is tried as the
    *cut* between recent and earlier work. If the other raters also disagree more on the recent items, those
    items are just harder, so that part of the rise does not count.
    """

    def split(name: str) -> tuple[np.ndarray, np.ndarray]:
        """A sum over the recent ratings and over the earlier ones, each [workers, cuts]."""
        running = stats[name].cumsum(axis=1)
        return running[:, :-1], running[:, -1:] - running[:, :-1]

    n_recent, n_earlier = split("age_n")

    def rise(name: str) -> np.ndarray:
        recent, earlier = split(name)
        return recent / n_recent - earlier / n_earlier

    n = stats["n"][:, None]
    mean = stats["age_miss"].sum(axis=1, keepdims=True) / n
    variance = stats["age_miss2"].sum(axis=1, keepdims=True) / n - mean**2
    error = np.sqrt(variance * (1 / n_recent + 1 / n_earlier))
    worse = rise("age_miss") - np.maximum(rise("age_spread"), 0)
    large = worse > np.maximum(_DECLINE_LEAST_RATIO * mean, _DECLINE_LEAST_LEVELS)
    enough_ratings = (n_recent >= _LEAST_RECENT) & (n_earlier >= _LEAST_EARLIER)
    return ((worse > _DECLINE_Z * error) & large & enough_ratings).any(axis=1)
