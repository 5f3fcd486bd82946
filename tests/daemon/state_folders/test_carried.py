"""`--workers-from`, from each kind of folder into each kind of job."""

import shutil
import zipfile
from pathlib import Path

import pytest

from streamrasch import Labeler
from streamrasch.core.errors import InputError
from streamrasch.core.scale import Scale
from streamrasch.job import load_engines, new_engine
from streamrasch.settings import Settings
from tests.daemon.support import SCALE, crowd, feed, latest, log_of, quick_job, run_until_idle
from tests.engine.crowds import column

FEW_MORE_RESTS = [lambda: None] * 3  # for a group's last counts to come round


@pytest.mark.parametrize(("old_group", "new_group"), [(None, "g"), ("g", None)])
def test_a_job_starts_with_the_workers_and_restarts_without_the_old_folder(tmp_path, old_group, new_group):
    old, new = tmp_path / "old", tmp_path / "new"
    first = [event | {"item": "old-" + event["item"]} for event in crowd(40, n_workers=8)]
    run_until_idle(
        log_of([*first, {"op": "ban", "worker": "w3"}], 2), quick_job(old, group=old_group), *FEW_MORE_RESTS
    )
    second = crowd(20, n_workers=8, seed=1)
    cluster, job = log_of(second[:50], 2), quick_job(new, group=new_group, workers_from=old)
    run_until_idle(cluster, job, *FEW_MORE_RESTS)
    shutil.rmtree(old)
    feed(cluster, second[50:])
    run_until_idle(cluster, job, *FEW_MORE_RESTS)

    reports = latest(cluster.records("ratings.workers"))
    assert sum(report["n_ratings"] for report in reports.values()) == len(first) + len(second)
    assert reports["w3"]["verdict"] == "banned"
    assert sum(engine.n_ratings for engine in load_engines(new)) == sum(e["worker"] != "w3" for e in second)
    assert not any(b"old-" in path.read_bytes() for path in new.rglob("*.ckpt"))


def test_the_folders_of_the_first_release_serve(tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "states" / "format-1.zip").extractall(tmp_path)
    folders = {
        path.parent.parent if "partition" in path.parent.name else path.parent
        for path in tmp_path.rglob("*.ckpt")
    }
    assert len(folders) > 1
    for folder in folders:
        old = load_engines(folder)[0]
        engine = new_engine(Settings(old.scale, model=old.model.name, workers_from=folder))
        ours, theirs = (column(each.worker_table(), "verdict") for each in (engine, old))
        assert ours == theirs and "banned" in ours.values()
        assert engine.worker_table()["n_ratings"].sum() > old.n_ratings  # the banned ones count too


def test_a_folder_that_cannot_serve_is_refused(tmp_path):
    with pytest.raises(InputError, match="no checkpoint"):
        new_engine(Settings(SCALE, workers_from=tmp_path))
    Labeler(SCALE.levels).save(tmp_path)
    new_engine(Settings(SCALE, workers_from=tmp_path))
    with pytest.raises(InputError, match="fitted with --levels"):
        new_engine(Settings(Scale("no,yes"), workers_from=tmp_path))
    with pytest.raises(InputError, match="--model robust, not rasch"):
        new_engine(Settings(SCALE, model="rasch", workers_from=tmp_path))
