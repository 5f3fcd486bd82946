"""Checkpoints of earlier formats, brought up to the present one as they are read.

The module `to_N` takes a checkpoint from the format before N to format N. It spells out every name that it uses,
and must not import the engine, whose names will have moved on. The engine comes in only after the last of them.
"""

from typing import Any

import numpy as np

from streamrasch.engine import Engine, Snapshot
from streamrasch.model import model_named
from streamrasch.storage.migrations import to_2, to_3

_STEPS = [to_2.migrate, to_3.migrate]

FORMAT = len(_STEPS) + 1
_MODELS_LAST_CHANGED = 3  # in this format


def upgraded(
    meta: dict[str, Any], arrays: dict[str, np.ndarray], format: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A checkpoint of this format, as the present format has it. It may change what it is given."""
    if "engine" in meta:  # the other kind of file holds a group's settings, which have never changed
        for step in _STEPS[format - 1 :]:
            meta, arrays = step(meta, arrays)
        if format < _MODELS_LAST_CHANGED:
            meta["engine"], arrays = _with_new_beliefs(meta["engine"], arrays)
    return meta, arrays


def _with_new_beliefs(meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> Snapshot:
    """Beliefs mean something only to the model that saved them, but the counts that they came from still hold."""
    model = model_named(meta["model"])(len(meta["levels"]))
    arrays["fit.beliefs"] = model.first_beliefs().astype(np.float32)
    engine = Engine.restore(Snapshot(meta, arrays))
    engine.update_beliefs()
    return engine.snapshot(copy=False)


def upgraded_row(row: bytes, width: int) -> bytes:
    """A worker's row from a group's shared topic, which should hold `width` floats.

    Compaction keeps a row of format 1 until its worker changes. Such a row lacks up to three counts at its end.
    """
    size = 4 * width
    return row.ljust(size, b"\0") if size - len(row) in (4, 8, 12) else row
