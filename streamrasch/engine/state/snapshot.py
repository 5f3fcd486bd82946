"""The state as plain values and named arrays, and back. An array's name is `part.field`."""

from typing import Any, NamedTuple

import numpy as np

from streamrasch.core.errors import InputError
from streamrasch.core.events import Sample
from streamrasch.engine.kernels.arrays import ERASED, POOL, SPARE
from streamrasch.engine.state.descriptions import Descriptions
from streamrasch.engine.state.ids import HIDDEN, IdTable, Registry
from streamrasch.engine.state.parts import (
    NO_SWEEP,
    PUSHING_WORKERS,
    SHARDS,
    SOURCES,
    SWEEPING_ITEMS,
    SWEEPING_WORKERS,
    Part,
)
from streamrasch.engine.state.state import PARTS, State
from streamrasch.engine.state.sums import Sums
from streamrasch.model import predictions
from streamrasch.model.base import FIRST_GOLD
from streamrasch.model.calibration import are_sound
from streamrasch.model.worker_kernels import fill_tables
from streamrasch.settings import Settings


class Snapshot(NamedTuple):
    meta: dict[str, Any]
    arrays: dict[str, np.ndarray]


def snapshot_of(state: State, copy: bool) -> Snapshot:
    """Without `copy` the arrays are mostly views, which hold only until the state next changes."""
    meta = state.settings.to_saved() | {
        "parts": {
            prefix: {name: getattr(part, name) for name in part.NUMBERS}
            for prefix, part in state.parts().items()
        },
    }
    arrays, lengths = {}, state.lengths()
    for prefix, part in state.parts().items():
        for name, array in state.arrays_in_use(part).items():
            if part.ARRAYS[name].saved:
                assert array.shape == part.layout(name, lengths)[0], f"{prefix}.{name} could not be loaded"
                arrays[f"{prefix}.{name}"] = array
    # Counts are most of a worker's bytes, so only this shard's own are kept, and in 32 bits where they fit.
    own = arrays["fit.counts"] - state.counts_from(slice(state.fit.n_slots), SHARDS)
    arrays["fit.counts"] = own.astype(np.uint32) if own.max() < 2**32 else own
    for prefix, ids in (("item_ids", state.item_ids), ("worker_ids", state.worker_ids)):
        arrays[f"{prefix}.text"], arrays[f"{prefix}.offsets"] = ids.ids().data, ids.offsets[: ids.size + 1]
    # A forgotten item keeps its row, to shut older ratings out, but its id must not be saved.
    if len(unlisted := np.flatnonzero(state.items["listed"] == 0)):
        arrays["item_ids.text"], arrays["item_ids.hidden"] = state.item_ids.hiding(unlisted)
    if state.registry.n_waiting:
        arrays |= {f"registry.{name}": array for name, array in state.registry.arrays().items()}
    new = state.descriptions.arrays() if state.descriptions else {}
    new = {f"descriptions.{name}": array for name, array in new.items()}
    if copy:
        arrays = {name: _copied(array) for name, array in arrays.items() if name not in new}
    return Snapshot(meta, arrays | new)


def _copied(array: np.ndarray) -> np.ndarray:
    """Records are copied as bytes, because numpy would copy them field by field."""
    return array.view(np.uint8).copy().view(array.dtype) if array.dtype.names else array.copy()


def state_of(snapshot: Snapshot) -> State:
    """The state takes the arrays over. Raises `InputError` if they do not hold together."""
    meta, unread = snapshot.meta, dict(snapshot.arrays)
    try:
        state = State(Settings.from_saved(meta))
        _load_numbers(state, meta["parts"])  # before the arrays, since they give their lengths
    except (KeyError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"the saved state's settings are not usable: {error}") from None
    _require(min(state.lengths().values()) >= 0, "lengths")
    for prefix, part in state.parts().items():
        _load_arrays(unread, prefix, part, state.lengths())
    state.item_ids = _load_ids(unread, "item_ids", state.ledger.n_items)
    state.worker_ids = _load_ids(unread, "worker_ids", state.ledger.n_workers)
    if "registry.ts" in unread:
        size = unread["registry.ts"].size
        ts = _load(unread, "registry.ts", np.dtype(np.int64), (size,))
        source = _load(unread, "registry.source", np.dtype(np.int32), (size,))
        state.registry = Registry(_load_ids(unread, "registry", size), ts, source)
    if state.descriptions:
        _load_descriptions(unread, state.descriptions)
    _refuse_unknown(set(unread))
    _validate_rows(state)
    _validate_gold(state)
    _validate_predictions(state)

    fit = state.fit
    fit.counts += state.counts_from(slice(None), SHARDS)
    fill_tables(state.model.logits, fit.params, np.arange(fit.n_slots), fit.tables)
    state.rebuild_lookup()
    return state


def _load_numbers(state: State, saved: dict[str, dict[str, float]]) -> None:
    """A part or a number that was not saved keeps its initial value."""
    _refuse_unknown(saved.keys() - {*PARTS, *SOURCES})
    for prefix in saved:
        if prefix in SOURCES:
            state.summary(prefix)
        else:
            setattr(state, prefix, getattr(state, prefix) or PARTS[prefix](state.lengths()))
    for prefix, numbers in saved.items():
        part = state.parts()[prefix]
        _refuse_unknown({f"{prefix}.{name}" for name in numbers if name not in part.NUMBERS})
        for name, value in numbers.items():
            setattr(part, name, value)


def _load_arrays(unread: dict[str, np.ndarray], prefix: str, part: Part, lengths: dict[str, int]) -> None:
    for name, field in part.ARRAYS.items():
        shape, dtype = part.layout(name, lengths)
        setattr(
            part,
            name,
            _load(unread, f"{prefix}.{name}", dtype, shape) if field.saved else np.zeros(shape, dtype),
        )


def _load(unread: dict[str, np.ndarray], name: str, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    _require(name in unread and unread[name].shape == shape, name)
    saved = unread.pop(name)
    _refuse_unknown({f"{name}.{field}" for field in set(saved.dtype.names or ()) - set(dtype.names or ())})
    _require(saved.dtype == dtype or (name, saved.dtype) == ("fit.counts", np.uint32), name)
    return np.require(saved, dtype, ["C", "W", "A"])


def _load_ids(unread: dict[str, np.ndarray], prefix: str, size: int) -> IdTable:
    offsets = _load(unread, f"{prefix}.offsets", np.dtype(np.int64), (size + 1,))
    _require(offsets[0] == 0 and (np.diff(offsets) > 0).all(), f"{prefix}.offsets")
    hidden = unread.pop(f"{prefix}.hidden", np.zeros(0, HIDDEN))
    _require(
        hidden.dtype == HIDDEN and hidden.ndim == 1 and _within(hidden["row"], 0, size), f"{prefix}.hidden"
    )
    return IdTable(_load(unread, f"{prefix}.text", np.dtype(np.uint8), (offsets[-1],)), offsets, hidden)


def _load_descriptions(unread: dict[str, np.ndarray], part: Descriptions) -> None:
    text, offsets = (unread.get(f"descriptions.{name}", np.zeros(1)) for name in ("text", "tag_sets.offsets"))
    text = _load(unread, "descriptions.text", np.dtype(np.uint8), (text.size,))
    part.adopt(_load_ids(unread, "descriptions.tag_sets", offsets.size - 1), text)
    records = part.records
    _require(part.n_rows and _within(part.of_item, 0, part.n_rows), "descriptions")
    _require(_within(records["tags"], 0, offsets.size) and not records["tags"][0], "descriptions")
    _require(_within(records["text_start"], 0, len(text) + 1), "descriptions")
    _require(_within(records["text_size"], 0, len(text) + 1 - records["text_start"]), "descriptions")
    part.rebuild_index()


def _require(holds: object, name: str) -> None:
    if not holds:
        raise InputError(f"the saved state is not consistent in its {name}")


def _refuse_unknown(names: set[str]) -> None:
    """To drop what a later release added would lose data in silence."""
    if names:
        raise InputError(
            f"the saved state holds {min(names)}, which this release does not know; upgrade streamrasch"
        )


def _within(values: np.ndarray, low: int, high: int | np.ndarray) -> bool:
    return bool(((values >= low) & (values < high)).all())


def _validate_rows(state: State) -> None:
    """Kernels check no bounds, so every stored row number is validated here."""
    ledger, schedule, n_slots = state.ledger, state.schedule, state.fit.n_slots
    _require(ledger.n_votes and n_slots, "rows")
    votes, n_answers = ledger.votes[1:], ledger.answers.shape[1]
    own_rows = np.arange(1, ledger.n_votes, dtype=np.int32)
    for link in ("next_of_item", "next_of_worker"):  # a list that only runs to older rows must end
        _require(_within(votes[link], 0, own_rows), "lists")
    # An erased vote has no item or worker.
    lowest = np.where(votes["answer"] == ERASED, -1, 0).astype(np.int32)
    _require(_within(votes["item_row"] - lowest, 0, ledger.n_items - lowest), "votes")
    _require(_within(votes["worker_row"] - lowest, 0, ledger.n_workers - lowest), "votes")
    _require(_within(votes["answer"], ERASED, n_answers), "answers")
    _require(_within(ledger.items["newest_vote"], 0, ledger.n_votes), "items")
    _require(_within(ledger.items["gold"], 0, FIRST_GOLD + n_answers), "gold")
    _require(_within(ledger.items["sample"], 0, len(Sample)), "gold")
    _require(_within(ledger.workers["newest_vote"], 0, ledger.n_votes), "workers")
    _require(_within(ledger.workers["slot"], 0, n_slots), "workers")
    _validate_eras(state)
    _require(_within(ledger.workers["copied"], 0, ledger.n_workers + 1), "workers")
    _require(0 <= schedule.n_recent <= schedule.period <= len(schedule.recent), "schedule")
    _require(_within(schedule.recent[: schedule.n_recent], 0, ledger.n_items), "schedule")
    last_rows = {
        NO_SWEEP: 0,
        SWEEPING_ITEMS: ledger.n_items,
        SWEEPING_WORKERS: n_slots,
        PUSHING_WORKERS: n_slots,
    }
    _require(0 <= schedule.cursor <= last_rows.get(schedule.phase, -1), "schedule")
    _require(not state.windows or state.windows.length_ms > 0, "windows")
    _require(0 <= state.published.cursor <= ledger.n_items, "published")
    stops, n_ended = state.stretches.stops, state.stretches.n_ended
    _require(0 <= n_ended <= len(stops), "stretches")
    # Two stops may be equal, since freezing can leave a stretch empty.
    edges = np.concatenate([[0], stops[:n_ended], [ledger.n_items]])
    _require((np.diff(edges) >= 0).all(), "stretches")


def _validate_predictions(state: State) -> None:
    if part := state.predictions:
        _require(part.period > 0 and ((part.order > 0) == part.probs.any(axis=1)).all(), "predictions")
        _require(all(np.isfinite(part.versions[name]).all() for name in ("weight", "offsets")), "predictions")
        _require(predictions.are_sound(np.append(part.frozen, part.of_shards)), "predictions")


def _validate_eras(state: State) -> None:
    """No slot is named twice, so each worker's chain of eras ends."""
    previous, slots = state.fit.previous, state.ledger.workers["slot"]
    _require(_within(previous, SPARE, state.fit.n_slots) and not previous[POOL], "eras")
    named = np.append(slots[slots != POOL], previous[previous > 0])
    _require(np.bincount(named).max(initial=0) <= 1 and (previous[named] != SPARE).all(), "eras")
    _require(0 <= state.schedule.next_to_review <= state.ledger.n_workers, "schedule")


def _validate_gold(state: State) -> None:
    """One bad case or weight would spoil the probabilities of every item."""
    _require(np.isfinite(state.fit.calibration).all(), "fit.calibration")
    for source, summary in state.elsewhere.items():
        _require(are_sound(summary.cases), f"{source}.cases")
    if part := state.frozen_sums:
        Sums.from_bytes(part.sums.tobytes(), state.scale.size)
        _require(_within(part.pinned_rows, 0, state.ledger.n_items), "frozen_sums")
        _require(_within(part.raters["worker"], 0, state.ledger.n_workers), "frozen_sums")
