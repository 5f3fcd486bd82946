"""Results as columns. Text is in lists, numbers are in arrays, and None or NaN is an empty cell."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from streamrasch.core.scale import Scale

Table = dict[str, Any]


def concat(tables: Sequence[Table]) -> Table:
    return {
        name: (list(chain(*parts)) if isinstance(first, list) else np.concatenate(parts))
        for name, first in tables[0].items()
        for parts in [[table[name] for table in tables]]
    }


def take(table: Table, rows: Sequence[int]) -> Table:
    return {
        name: [column[row] for row in rows] if isinstance(column, list) else column[list(rows)]
        for name, column in table.items()
    }


def flat(table: Table, scale: Scale, all_scores: np.ndarray | None = None) -> Table:
    """The columns that users see. Ranks are among its own rows, or for a part, among the sorted `all_scores`."""
    result: Table = {}
    for name, column in table.items():
        if name == "probs":
            result |= {f"p_{level}": values for level, values in zip(scale.names, column.T, strict=True)}
        elif name == "thresholds":
            result |= {f"threshold_{k}": values for k, values in enumerate(column.T, 1)}
        else:
            result[name] = column
        if name == "se":
            result |= _ranks(table["score"], np.sort(table["score"]) if all_scores is None else all_scores)
    return result


def _ranks(scores: np.ndarray, ordered: np.ndarray) -> Table:
    """Tied items share their middle rank."""
    below = (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / 2
    percentile = 100 * below / max(len(ordered), 1)
    return {"percentile": percentile, "decile": (percentile // 10).astype(np.int64) + 1}


def names_of(names: tuple[str | None, ...], codes: np.ndarray) -> list:
    return np.array(names, object)[codes].tolist()
