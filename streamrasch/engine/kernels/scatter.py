"""The one step of the least squares in estimates/averaging.py."""

import numpy as np

from streamrasch.jit import kernel


@kernel
def add_rows(
    source: np.ndarray, weights: np.ndarray, origins: np.ndarray, ends: np.ndarray, out: np.ndarray
) -> None:
    """`np.add.at(out, ends, (weights[:, None] * source)[origins])`, with no copies."""
    for v in range(len(origins)):
        origin, end = np.uint32(origins[v]), np.uint32(ends[v])  # unsigned, which spares a test of the sign
        for k in range(out.shape[1]):
            out[end, k] += weights[origin] * source[origin, k]
