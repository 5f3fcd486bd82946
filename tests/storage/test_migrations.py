"""Folders that `Labeler.save` wrote in format 1: in the middle of settling, and with frozen items.

tests/daemon/test_old_states.py has those of a daemon and of a group.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from streamrasch import Labeler
from streamrasch.engine.state.parts import EARLIER_JOB, NO_SWEEP, SWEEPING_ITEMS, SWEEPING_WORKERS

PHASES = {"among-items": SWEEPING_ITEMS, "among-workers": SWEEPING_WORKERS, "frozen": NO_SWEEP}


def by_id(table, column):
    return dict(zip(next(iter(table.values())), table[column], strict=True))


@pytest.mark.parametrize("name", PHASES)
def test_it_opens_whole_and_goes_on(tmp_path, name):
    shutil.unpack_archive(Path(__file__).parent / "states/format-1.zip", tmp_path)
    saved, labeler = json.loads((tmp_path / "saved.json").read_text())[name], Labeler.load(tmp_path / name)
    assert labeler._engine._state.schedule.phase == PHASES[name]
    assert by_id(labeler.labels(), "n_ratings") == saved["n_ratings"]
    counts = by_id(labeler.workers(), "n_ratings")
    assert counts["w2"] > 0  # they are banned, and the release that saved this showed none of their ratings
    assert counts | {"w2": 0} == saved["workers"]

    assert bool(saved["frozen"]) == (name == "frozen")
    for item in saved["frozen"]:
        labeler.add(item, "late", 1)
        assert item not in labeler
    labeler.settle()
    labels = by_id(labeler.labels(), "label")
    assert np.mean([labels[item] == label for item, label in saved["settled"].items()]) >= 0.95

    labeler.save(tmp_path / name)
    assert by_id(Labeler.load(tmp_path / name).labels(), "label") == labels


@pytest.mark.parametrize("levels", ["5-levels", "31-levels"])
def test_an_earlier_job_s_workers_and_the_order_of_calls_are_kept(tmp_path, levels):
    """Commit fe1fb09 saved a job that began with 8 workers of an earlier one, and then had calls with no `ts`."""
    shutil.unpack_archive(Path(__file__).parent / "states/warm-start-in-format-2.zip", tmp_path)
    saved, labeler = (
        json.loads((tmp_path / "saved.json").read_text())[levels],
        Labeler.load(tmp_path / levels),
    )
    workers, state = labeler.workers(), labeler._engine._state
    assert by_id(workers, "n_ratings") == saved["n_ratings"]
    assert by_id(workers, "bias") == pytest.approx(saved["bias"], abs=0.02 * len(labeler.levels))
    assert state.vote_order.call[1 : len(state.votes)].tolist() == saved["calls"]

    for item in labeler.labels()["item"]:
        labeler.forget(item)
    assert not len(labeler)
    slots = np.arange(state.fit.n_slots)
    assert state.fit.counts.any() and (state.fit.counts[slots] == state.counts_from(slots, EARLIER_JOB)).all()
