"""A worker's history: the counts of their votes that a report gives. A ban takes nothing from it.

`kernels/ingest.py` keeps these counts up to date, so they cover all of a worker's votes, frozen ones included.
"""

import numpy as np

from streamrasch.engine.state import State

_FIELDS = ("n_given", "n_skipped", "n_gold", "n_gold_right")  # in the order of `tally_layout.HISTORY`


def of(state: State, rows: np.ndarray | slice) -> np.ndarray:
    """This shard's counts [n, 4] for these workers."""
    return np.column_stack([state.workers[name][rows] for name in _FIELDS])
