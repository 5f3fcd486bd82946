"""Compiling the engine's kernels, which a new installation has to do once."""

from contextlib import AbstractContextManager

import numpy as np

from streamrasch.core.descriptions import Description
from streamrasch.core.events import Event, Events, Op
from streamrasch.core.scale import Scale
from streamrasch.engine.engine import Engine
from streamrasch.engine.items.posterior import evidence_of
from streamrasch.engine.kernels.arrays import CHANGE
from streamrasch.engine.kernels.responsibilities import EVERY
from streamrasch.engine.update.m_step import update_responsibilities, update_workers
from streamrasch.jit import helped_to_compile


def warm_up() -> None:
    """Call each kernel once, so that none is compiled in the middle of a daemon's work."""
    with compiling_on_two_cores():
        _run_a_tiny_job()


def _run_a_tiny_job() -> None:
    """All models and scales use the same kernels, so one job is enough."""
    engine = Engine(Scale("1..2"))
    engine.apply(Events.of([Event(Op.RATE, str(n // 2), str(n % 2), 0, 1) for n in range(80)]))
    engine.apply(Events.of([Event(Op.DESCRIBE, "0", description=Description(text="a"))]))
    next(engine.settling())
    engine.item_feed.pop_due()
    engine.worker_feed.pop_due()
    engine.worker_groups()
    engine._state.votes_of_workers(engine.worker_rows(), 1)
    engine.worker_votes("0").rank()
    engine.exchange.set_outside_changes("0", bytes(CHANGE.itemsize))
    engine.freeze(2)


def compiling_on_two_cores() -> AbstractContextManager:
    """If this block has to compile the E step, another process compiles the M step meanwhile."""
    return helped_to_compile(warm_up_m_step)


def warm_up_m_step() -> None:
    state, no_rows = Engine(Scale("1..2"))._state, np.zeros(0, np.int32)
    update_responsibilities(state, no_rows, EVERY, 1)
    update_workers(state, no_rows)
    evidence_of(state, no_rows)
