"""Reading descriptions: an item's tags, text and prediction, and the groups into which tags sort items."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import numpy as np

from streamrasch.core.descriptions import WINDOW
from streamrasch.engine.state.descriptions import Tags, value_hashes
from streamrasch.engine.state.state import State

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
    columns = tag_columns(state, rows, names) if names else {}
    return crossed([columns[name] for name in names], len(rows))


def crossed(columns: Sequence[Column], n_rows: int) -> Column:
    if not columns:
        return np.zeros(n_rows, np.int64), [()] if n_rows else []
    codes, values = columns[0]
    for own_codes, own in columns[1:]:
        pairs, codes = np.unique(codes * len(own) + own_codes, return_inverse=True)
        values = [values[pair // len(own)] + own[pair % len(own)] for pair in pairs.tolist()]
    return codes, values


def tag_columns(state: State, rows: np.ndarray, names: Iterable[str]) -> dict[str, Column]:
    """The `groups` of each of these tags."""
    found = {name: _tag(state, rows, name) for name in dict.fromkeys(names)}
    return {name: (codes, list(zip(values))) for name, (codes, values) in found.items()}


def tag_hashes(state: State, rows: np.ndarray) -> dict[str, np.ndarray]:
    """For each tag that some of the rows have, up to a limit, a hash of each row's value, or 0."""
    found = {}
    if part := state.descriptions:
        codes = _set_codes(state, rows)
        found = {name: part.tag_reader.hashes(name, codes) for name in part.tag_reader.names(codes)}
    if state.windows:
        periods, names = _windows(state, rows)
        found[WINDOW] = value_hashes(names)[periods]
    return {name: hashes for name, hashes in found.items() if hashes.any()}


def tag_codes(state: State, rows: np.ndarray) -> list[np.ndarray]:
    """Numbers that are all equal only for items with the same tags. They cost little, since no tag is read."""
    return [_set_codes(state, rows), *([_periods(state, rows)] if state.windows else [])]


def _tag(state: State, rows: np.ndarray, name: str) -> tuple[np.ndarray, list[str]]:
    """A code for each row, and the distinct values."""
    if name == WINDOW and state.windows:
        return _windows(state, rows)
    if not (part := state.descriptions):
        return np.zeros(len(rows), np.int64), [""]
    sets = _set_codes(state, rows)
    _, first, codes = np.unique(part.tag_reader.hashes(name, sets), return_index=True, return_inverse=True)
    return codes, [tags.get(name, "") for tags in part.tag_reader.sets(sets[first])]


def _tag_sets(state: State, rows: np.ndarray) -> tuple[np.ndarray, list[Tags]]:
    """A code for each row, and the distinct sets of tags."""
    if not (part := state.descriptions):
        return np.zeros(len(rows), np.int64), [{}]
    used, codes = np.unique(_set_codes(state, rows), return_inverse=True)
    return codes, part.tag_reader.sets(used)


def _set_codes(state: State, rows: np.ndarray) -> np.ndarray:
    part = state.descriptions
    return part.records["tags"][part.of_item[rows]] if part else np.zeros(len(rows), np.int32)


def _periods(state: State, rows: np.ndarray) -> np.ndarray:
    """The number of each item's window, or -1."""
    assert state.windows
    return (state.windows.first_rated[rows] - 1) // state.windows.length_ms


def _windows(state: State, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A code for each row, and the distinct windows' starts. An item with no rating has ""."""
    assert state.windows
    length_ms = state.windows.length_ms
    periods, codes = np.unique(_periods(state, rows), return_inverse=True)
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
