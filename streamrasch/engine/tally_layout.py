"""The columns of a tally: the sums over a worker's votes that the worker is judged on.

A tally is a row of floats, so that the tallies of other shards and of frozen items can simply be added.
"""

import numpy as np

#: A vote's age is how many of the worker's votes are known to have come after it. These cut the ages into bands.
AGES = np.array([12, 25, 50, 75, 100, 150, 200, 400, 800])

# In these names x is the answer, and m and v are the mean and the variance of the item's level according to
# everyone else. `n_ratings` counts all ratings, and `n` only those on items that someone else can judge.
_SUMS = ("n_ratings", "n", "x", "xx", "m", "mm", "xm", "v")
_SUMS_OF_MISSES = ("excess", "excess2", "residual2", "variance", "standardised")
_BY_LEVEL = ("answers", "typical_answers")
BY_AGE = ("age_n", "age_miss", "age_miss2", "age_spread")
#: A group's shared topic may still hold tallies of format 1, which lack these.
ADDED = ("n_dont_know", "n_gold", "n_gold_right")

N_RATINGS = _SUMS.index("n_ratings")
#: The columns that hold a worker's history (see `history.py`), and not sums over their latest votes.
HISTORY = [N_RATINGS, *range(-len(ADDED), 0)]


def layout(n_levels: int) -> np.dtype:
    return np.dtype(
        [(name, "f8") for name in (*_SUMS, *_SUMS_OF_MISSES)]
        + [(name, "f8", n_levels) for name in _BY_LEVEL]
        + [(name, "f8", len(AGES) + 1) for name in BY_AGE]
        + [(name, "f8") for name in ADDED]
    )


def width(n_levels: int) -> int:
    return layout(n_levels).itemsize // 8


def as_records(tallies: np.ndarray, n_levels: int) -> np.ndarray:
    """Tallies [n, width] with their columns named. It is a view, where they are float64 already."""
    return np.ascontiguousarray(tallies, np.float64).view(layout(n_levels))[:, 0]
