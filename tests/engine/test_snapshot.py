"""Kernels check no bounds, so a state that does not hold together must be refused before one sees it."""

import numpy as np
import pytest
from numpy.lib.recfunctions import append_fields, drop_fields

from streamrasch.core.errors import InputError
from streamrasch.core.events import Event, Op
from streamrasch.engine import Engine
from streamrasch.engine.state import state
from streamrasch.engine.state.parts import Part, array, number
from tests.engine.crowds import crowd, fitted, rate, send


@pytest.mark.parametrize("value", [-7, 10**6])
@pytest.mark.parametrize(
    ("name", "field"),
    [
        *(("ledger.votes", field) for field in ("item_row", "worker_row", "next_of_item", "next_of_worker")),
        ("ledger.items", "newest_vote"),
        ("ledger.workers", "newest_vote"),
        ("ledger.workers", "slot"),
        *(("ledger", field) for field in ("n_votes", "n_items", "n_workers", "n_frozen")),
        ("fit", "n_slots"),
        *(("schedule", field) for field in ("n_recent", "period", "cursor", "phase")),
        ("stretches", "n_ended"),
    ],
)
def test_a_row_out_of_range_is_refused(name, field, value):
    saved = fitted(crowd(20, 6)).snapshot()
    if name in saved.arrays:
        saved.arrays[name][field][-1] = value
    else:
        saved.meta["parts"][name][field] = value
    with pytest.raises(InputError, match="not consistent"):
        Engine.restore(saved)


@pytest.mark.parametrize("stops", [[-1, 20], [5, 21], [12, 5]])
def test_stretches_must_lie_in_order_among_the_items(stops):
    def restore(stops):
        saved = fitted(crowd(20, 6)).snapshot()
        saved.meta["parts"]["stretches"]["n_ended"] = 2
        saved.arrays["stretches.stops"][:2] = stops
        return Engine.restore(saved)

    assert restore([20, 20]).n_items == 20
    with pytest.raises(InputError, match="stretches"):
        restore(stops)


@pytest.mark.parametrize("name", ["frozen.cases", "shards.cases", "fit.calibration"])
def test_gold_that_cannot_be_fitted_is_refused(name):
    engine = fitted(crowd(20, 6))
    send(engine, Event(Op.GOLD, "i1", answer=1, ts=0))
    engine.exchange.set_outside_cases({1: engine.exchange.own_cases()})
    engine.item_feed.pop_all()
    engine.freeze(10**6)
    assert Engine.restore(engine.snapshot())._state.elsewhere["frozen"].n_cases == 1

    saved = engine.snapshot()
    if name == "fit.calibration":
        saved.arrays[name][0] = np.nan
    else:
        saved.arrays[name]["truth"] = 5
    with pytest.raises(InputError, match=name):
        Engine.restore(saved)


def test_a_missing_or_reshaped_array_is_refused():
    meta, arrays = fitted(crowd(20, 6)).snapshot()
    for name, saved in arrays.items():
        for change in [{}, {name: saved[None]}, {name: np.zeros(saved.shape, np.complex64)}]:
            with pytest.raises(InputError, match=name):
                Engine.restore((meta, {key: value for key, value in arrays.items() if key != name} | change))


def test_a_declared_field_is_grown_frozen_and_saved(monkeypatch):
    """The recipe in docs/architecture.md."""
    fields = vars(state.Published).copy() | {"times": array(np.int32, "items"), "n_sent": number(7)}
    wider = type("Published", (Part,), {name: x for name, x in fields.items() if not name.startswith("_")})
    monkeypatch.setattr(state, "Published", wider)

    engine = fitted(crowd(20, 6))
    assert (engine._state.published.n_sent, engine._state.published.times[:20].tolist()) == (7, [0] * 20)
    send(engine, rate("new", "w1", 1, ts=10**6))
    engine._state.published.times[20] = 3
    engine.item_feed.pop_all()
    engine.freeze(10**6)
    assert Engine.restore(engine.snapshot())._state.published.times.tolist() == [3]


def test_a_record_that_lacks_a_column_is_refused():
    saved = fitted(crowd(20, 6)).snapshot()
    saved.arrays["ledger.workers"] = drop_fields(saved.arrays["ledger.workers"], "unshared", usemask=False)
    with pytest.raises(InputError, match=r"ledger\.workers"):
        Engine.restore(saved)


def test_what_a_later_release_added_is_never_dropped():
    meta, arrays = fitted(crowd(20, 6)).snapshot()
    wider = append_fields(arrays["ledger.items"], "novel", np.ones(20), usemask=False)
    for change in ({"fit.novel": np.ones(3)}, {"ledger.items": wider}):
        with pytest.raises(InputError, match=r"novel.*upgrade"):
            Engine.restore((meta, arrays | change))
