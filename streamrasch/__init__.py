"""Calibrated labels from ordinal crowd ratings. Only what `__all__` names is public."""

import importlib
from typing import TYPE_CHECKING, Any

from streamrasch.core.errors import InputError, NotFound, StreamraschError

if TYPE_CHECKING:
    from streamrasch.aggregator import Aggregator
    from streamrasch.labeler import Labeler, Posterior, Score, Vote

__all__ = [
    "Aggregator",
    "InputError",
    "Labeler",
    "NotFound",
    "Posterior",
    "Score",
    "StreamraschError",
    "Vote",
]

# Loaded on first use, so that the command line can print its help without numba.
_HOMES = {
    "Aggregator": "aggregator",
    "Labeler": "labeler",
    "Posterior": "labeler",
    "Score": "labeler",
    "Vote": "labeler",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
