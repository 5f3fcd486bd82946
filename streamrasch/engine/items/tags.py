"""Reading descriptions: an item's tags, text and prediction, and the groups into which tags sort items."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
import numpy as np

from streamrasch.core.descriptions import WINDOW
from streamrasch.engine.state.state import State

Tags = dict[str, str]
#: A code for each of some rows, and for each code the values of some tags.
Column = tuple[np.ndarray, list[tuple[str, ...]]]


def has_tags(state: State) -> bool:
    return bool(state.descriptions or state.windows)


def tags_of(state: State, rows: np.ndarray) -> list[Tags]:
    """Items with the same tags may share one dict."""
    codes, sets = _tag_sets(state, rows)
    if not state.windows:
        return [sets[code] for code in codes.tolist()]
    periods, names = _windows(state, rows)
    windows = [{WINDOW: name} if name else {} for name in names]
    return [
        sets[code] | windows[period] for code, period in zip(codes.tolist(), periods.tolist(), strict=True)
    ]


def tag_names(state: State) -> list[str]:
    _, sets = _tag_sets(state, np.flatnonzero(state.items["listed"]))
    return sorted(set().union(*sets, [WINDOW] if state.windows else []))


def groups(state: State, rows: np.ndarray, names: Sequence[str]) -> Column:
    """Row `i` has the `values[codes[i]]` for these tags, with "" for one that it lacks. Returns both."""
    codes = np.zeros(len(rows), np.int64)
    values: list[tuple[str, ...]] = [()] if len(rows) else []
    for name in names:
        own_codes, own = (
            _windows(state, rows) if name == WINDOW and state.windows else _tag(*_tag_sets(state, rows), name)
        )
        pairs, codes = np.unique(codes * len(own) + own_codes, return_inverse=True)
        values = [(*values[pair // len(own)], own[pair % len(own)]) for pair in pairs.tolist()]
    return codes, values


def tag_columns(state: State, rows: np.ndarray, most: int) -> dict[str, Column]:
    """The `groups` of each single tag that these rows have, for up to `most` tags."""
    codes, sets = _tag_sets(state, rows)
    found = {name: _tag(codes, sets, name) for name in sorted(set().union(*sets))[:most]}
    if state.windows:
        found[WINDOW] = _windows(state, rows)
    return {name: (codes, list(zip(values))) for name, (codes, values) in found.items()}


def _tag(codes: np.ndarray, sets: list[Tags], name: str) -> tuple[np.ndarray, list[str]]:
    """From the rows' `_tag_sets` to a code for each row, and the distinct values."""
    values: dict[str, int] = {}
    of_set = [values.setdefault(tags.get(name, ""), len(values)) for tags in sets]
    return np.array(of_set, np.int64)[codes], list(values)


def _tag_sets(state: State, rows: np.ndarray) -> tuple[np.ndarray, list[Tags]]:
    """A code for each row, and the distinct sets of tags."""
    if not (part := state.descriptions):
        return np.zeros(len(rows), np.int64), [{}]
    used, codes = np.unique(part.records["tags"][part.of_item[rows]], return_inverse=True)
    texts = ["{}"] * (0 in used[:1]) + part.tag_sets.texts(used[used > 0] - 1)
    return codes, msgspec.json.decode(f"[{','.join(texts)}]")


def _windows(state: State, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A code for each row, and the distinct windows' starts. An item with no rating has ""."""
    assert state.windows
    length_ms = state.windows.length_ms
    periods, codes = np.unique((state.windows.first_rated[rows] - 1) // length_ms, return_inverse=True)
    return codes, [_time(period * length_ms) if period >= 0 else "" for period in periods.tolist()]


def _time(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat().replace("+00:00", "Z")


def texts_of(state: State, hashes: np.ndarray) -> list[str | None]:
    if not (part := state.descriptions):
        return [None] * len(hashes)
    return [text or None for text in part.texts(part.find(hashes)).texts()]


def predictions_of(state: State, rows: np.ndarray) -> np.ndarray:
    """[n, levels], with zeros for an item that has none."""
    if not (state.descriptions and state.predictions):
        return np.zeros((len(rows), state.scale.size), np.float32)
    return state.predictions.probs.take(state.descriptions.of_item[rows], axis=0)
