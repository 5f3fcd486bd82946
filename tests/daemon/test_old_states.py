"""A state folder from any release opens in every later one.

`python -m tests.daemon.test_old_states` writes the present format's. Never write a released one again.

`gold-in-format-1.zip` was written by the daemon of commit 3c5d293. Its workers all rate one level high, 60 of its
240 items are gold, and the first 80 are frozen. Its folders differ in how much of the gold is among those.

`everything-in-format-2.zip` was written by the daemon of commit fe1fb09, alone and in a group, on a short scale and
a long one. It has gold, 20 frozen items, 3 registered ones and a forgotten one. `w2` is banned, and `w3` is banned
since a time in microseconds, for which that release set nothing aside.
"""

import csv
import json
import shutil
import tempfile
from pathlib import Path

import msgpack
import numpy as np
import pytest

from streamrasch import Labeler
from streamrasch.core.errors import StreamraschError
from streamrasch.core.scale import Scale
from streamrasch.job import load_engines
from streamrasch.model import MODELS
from streamrasch.storage.folder import StateFolder
from streamrasch.storage.migrations import FORMAT, upgraded
from tests.daemon.group.test_groups import run_alone
from tests.daemon.support import (
    T0,
    assert_published,
    column,
    crowd,
    events_of,
    feed,
    fit,
    latest,
    log_of,
    quick_job,
    run_until_idle,
)
from tests.support import streamrasch

STATES = Path(__file__).parent / "states"
LAYOUTS = [*MODELS, "group"]
STRAYS = "ratings.g.strays"


def log_with(events):
    cluster = log_of(events, partitions=2)
    cluster._ids |= {"ratings": "the same topic", STRAYS: "the same strays"}
    return cluster


def go_on(cluster, folder, layout):
    if layout == "group":
        run_alone(cluster, folder)
    else:
        run_until_idle(cluster, quick_job(folder, model=layout))


def results(folder, layout):
    found = column(load_engines(folder), "score" if layout == "rasch" else "expected")
    return {item: float(value) for item, value in found.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("archive", sorted(STATES.glob("format-*.zip")), ids=lambda path: path.stem)
def test_it_opens_and_a_daemon_goes_on(tmp_path, archive, layout):
    shutil.unpack_archive(archive, tmp_path)
    saved, folder = json.loads((tmp_path / "saved.json").read_text()), tmp_path / layout
    # The default model's readout has changed since formats 1 and 2. Other results must not move.
    has_changed = layout in ("robust", "group") and archive.stem != f"format-{FORMAT}"
    assert results(folder, layout) == pytest.approx(saved[layout], abs=0.3 if has_changed else 0.01)

    cluster, more = log_with(saved["events"]), [{"item": "i1", "worker": "new", "label": 2}]
    feed(cluster, more)
    cluster.create_topic(STRAYS, 2)
    for partition, key, value in saved.get("strays", []):
        cluster.append(STRAYS, bytes.fromhex(key), bytes.fromhex(value), partition)
        cluster.append(STRAYS, None, None, partition)  # takes the offset of its transaction's marker
    go_on(cluster, folder, layout)
    published = {item: m["n_ratings"] for item, m in latest(cluster.records("ratings.posteriors")).items()}
    assert published == column([fit(saved["events"] + more)], "n_ratings")


def test_a_group_stops_if_its_topic_of_strays_was_cut_short(tmp_path):
    shutil.unpack_archive(STATES / "format-3.zip", tmp_path)
    with pytest.raises(StreamraschError, match="has lost records"):
        run_alone(log_with(json.loads((tmp_path / "saved.json").read_text())["events"]), tmp_path / "group")


def test_a_group_s_folder_with_split_items_stops_it(tmp_path):
    shutil.unpack_archive(STATES / "format-2.zip", tmp_path)
    saved, folder = json.loads((tmp_path / "saved.json").read_text()), StateFolder(tmp_path / "group")
    (meta, _), (engine, other) = folder.partition(0).load_latest(), load_engines(folder.path)
    engine.apply(events_of([{"item": other.item_table()["item"][0], "worker": "new", "label": 2}]))
    fitted, arrays = engine.snapshot()
    folder.partition(0).save(meta | {"engine": fitted}, arrays)
    with pytest.raises(StreamraschError, match=r"1 items .* are split.*Start a new --group"):
        run_alone(log_with(saved["events"]), folder.path)


@pytest.mark.parametrize("levels", ["1..5", "0..30"])
@pytest.mark.parametrize("layout", ["alone", "group"])
def test_everything_in_format_2_is_kept(tmp_path, layout, levels):
    shutil.unpack_archive(STATES / "everything-in-format-2.zip", tmp_path)
    saved, scale = json.loads((tmp_path / "saved.json").read_text())[levels], Scale(levels)
    folder, before = tmp_path / f"{layout}-{scale.size}", saved[layout]

    def assert_as_a_new_fit(events):
        engines, fresh = load_engines(folder), fit(events, scale)
        live = {item: n for item, n in column([fresh], "n_ratings").items() if item in before["n_ratings"]}
        assert column(engines, "n_ratings") == live != before["n_ratings"]
        assert column(engines, "expected") == pytest.approx(before["expected"], abs=0.12 * scale.size)
        assert sum(engine.size().frozen_items for engine in engines) == 20
        assert sum(engine._state.elsewhere["frozen"].n_cases for engine in engines) == 4
        assert list(column(engines, "status").values()).count("gold") == 4
        assert {"new0", "new1", "new2"} <= {item for engine in engines for item in engine.next_items(3)}
        assert all(engine.is_banned("w2") and engine.is_banned("w3") for engine in engines)
        return engines

    assert_as_a_new_fit(saved["events"])
    cluster, more = log_with(saved["events"]), [{"item": "i25", "worker": "new", "label": 2}]
    feed(cluster, more)
    if layout == "group":
        run_alone(cluster, folder, levels=scale)
    else:
        run_until_idle(cluster, quick_job(folder, levels=scale))
    for engine in assert_as_a_new_fit(saved["events"] + more):
        assert engine.settled
        engine.apply(events_of([{"op": "forget", "item": item} for item in engine.item_table()["item"]]))
        assert engine._state.fit.counts.min() == 0  # the counts still matched the shares that were taken back


def test_times_in_seconds_become_milliseconds(tmp_path, monkeypatch):
    def saved_in_seconds(meta, arrays, format):
        arrays["ledger.votes"]["ts"] //= 1000
        for name in ("seen_ts", "gold_ts", "forgotten_ts"):
            arrays["ledger.items"][name] //= 1000
        meta["engine"]["parts"]["ledger"]["latest_ts"] //= 1000
        return upgraded(meta, arrays, format)

    shutil.unpack_archive(STATES / "format-2.zip", tmp_path)
    monkeypatch.setattr("streamrasch.storage.checkpoint.upgraded", saved_in_seconds)
    meta, arrays = StateFolder(tmp_path / "robust").load_latest()
    votes = arrays["ledger.votes"][1:]
    assert set(votes["ts"][votes["item_row"] >= 0]) == set(arrays["ledger.items"]["seen_ts"]) == {T0}
    assert meta["engine"]["parts"]["ledger"]["latest_ts"] == T0


class TestGoldBeforeCases:
    """Without the gold's correction few labels would be right, and with it twice over they would be too low."""

    @pytest.fixture
    def saved(self, tmp_path):
        shutil.unpack_archive(STATES / "gold-in-format-1.zip", tmp_path)
        return json.loads((tmp_path / "saved.json").read_text())

    def assert_mended(self, labels, saved):
        without_gold = [f"i{n}" for n in range(140, 240)]
        errors = np.array([int(labels[item]) - saved["truth"][item] for item in without_gold])
        assert np.mean(errors == 0) >= 0.85
        assert abs(errors.mean()) <= 0.1

    @pytest.mark.parametrize(("name", "n_frozen"), [("frozen", 60), ("half-frozen", 30), ("live", 0)])
    def test_it_holds_at_every_step_of_settling_and_is_saved(self, tmp_path, saved, name, n_frozen):
        labeler = Labeler.load(tmp_path / name)
        engine = labeler._engine
        assert engine._state.elsewhere["frozen"].n_cases == n_frozen
        assert not engine.settled
        while not engine.settled:
            self.assert_mended(column([engine], "label"), saved)
            next(engine.settling(), None)
        labeler.save(tmp_path / name)
        again = Labeler.load(tmp_path / name)._engine
        assert again.settled
        assert column([again], "confidence") == column([engine], "confidence")
        self.assert_mended(column([again], "label"), saved)

    @pytest.mark.parametrize("name", ["frozen", "group"])
    def test_export_has_it_at_once(self, tmp_path, saved, name):
        rows = csv.DictReader(streamrasch("export", "--state", tmp_path / name).stdout.splitlines())
        self.assert_mended({row["item"]: row["label"] for row in rows}, saved)

    @pytest.mark.parametrize("name", ["frozen", "group"])
    def test_a_daemon_refits_and_never_publishes_without_it(self, tmp_path, saved, name):
        cluster, folder = log_with(saved["ratings"] + saved["gold"][name]), tmp_path / name
        go_on(cluster, folder, "group" if name == "group" else "robust")
        engines, records = load_engines(folder), cluster.records("ratings.posteriors")
        assert all(engine.settled for engine in engines)
        assert_published(latest(records), engines)
        for order in (records, records[::-1]):  # each item's last message, and then its first
            messages = {record.key.decode(): msgpack.unpackb(record.value) for record in order}
            self.assert_mended({item: message["label"] for item, message in messages.items()}, saved)

    def test_in_a_group_no_gold_counts_twice(self, tmp_path, saved):
        def n_cases():
            states = [engine._state for engine in load_engines(tmp_path / "group")]
            return [state.elsewhere["frozen"].n_cases + state.elsewhere["shards"].n_cases for state in states]

        assert n_cases() == [60, 60]
        run_alone(log_with(saved["ratings"] + saved["gold"]["group"]), tmp_path / "group")
        assert n_cases() == [60, 60]


def save_this_format():
    undo = [
        {"op": "ban", "worker": "w2"},
        {"op": "gold", "item": "i3", "label": 4},
        {"op": "forget", "item": "i5"},
    ]
    saved = {"events": crowd(40, n_workers=8) + [event | {"ts": T0 + 999} for event in undo]}
    with tempfile.TemporaryDirectory() as scratch:
        for layout in LAYOUTS:
            go_on(cluster := log_with(saved["events"]), Path(scratch, layout), layout)
            saved[layout] = results(Path(scratch, layout), layout)
        saved["strays"] = [(r.partition, r.key.hex(), r.value.hex()) for r in cluster.records(STRAYS)]
        Path(scratch, "saved.json").write_text(json.dumps(saved))
        shutil.make_archive(STATES / f"format-{FORMAT}", "zip", scratch)


if __name__ == "__main__":
    save_this_format()
