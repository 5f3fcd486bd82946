"""The two steps of the least squares in estimates/averaging.py."""

import numpy as np

from streamrasch.engine.kernels.arrays import OUT, Store
from streamrasch.engine.kernels.votes import slot_of
from streamrasch.jit import kernel
from streamrasch.jit.lanes import prefetch

_AHEAD = 16  # items; their votes are fetched into the CPU's cache this far ahead


@kernel
def votes_in_force(st: Store, next_votes: np.ndarray, still_open: np.ndarray, out: np.ndarray) -> int:
    """Copy the votes of the items that have these newest ones, and return how many there are.

    The four rows of `out` get each vote's item, as a place among these, and its worker, slot and answer. The items'
    lists are walked side by side, which lets the cache misses overlap. `still_open` starts as all the places.
    """
    n, n_open = 0, len(next_votes)
    while n_open:
        n_before, n_open = n_open, 0
        for i in range(n_before):
            prefetch(st.votes, next_votes[still_open[min(i + _AHEAD, n_before - 1)]])
            place = still_open[i]
            row = next_votes[place]
            if not row:
                continue
            if st.votes[row].standing != OUT:
                out[0, n], out[1, n] = place, st.votes[row].worker_row
                out[2, n], out[3, n] = slot_of(st, row), st.votes[row].answer
                n += 1
            next_votes[place] = st.votes[row].next_of_item
            still_open[n_open] = place
            n_open += 1
    return n


@kernel
def add_rows(
    source: np.ndarray, weights: np.ndarray, origins: np.ndarray, ends: np.ndarray, out: np.ndarray
) -> None:
    """`np.add.at(out, ends, (weights[:, None] * source)[origins])`, with no copies."""
    for v in range(len(origins)):
        origin, end = np.uint32(origins[v]), np.uint32(ends[v])  # unsigned, which spares a test of the sign
        for k in range(out.shape[1]):
            out[end, k] += weights[origin] * source[origin, k]
