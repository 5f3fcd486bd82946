"""The download of the labels."""

import tracemalloc
from io import StringIO

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from streamrasch.core.tables import flat
from streamrasch.io import write_table
from streamrasch.kafka import reading
from streamrasch.kafka.memory import MemoryCluster
from streamrasch.messages.codec import encode_posteriors
from streamrasch.web import PosteriorTopic, download
from tests.web.site import ODD_IDS, SCALE, fitted, publish, rows_in, serving


def rate(item, worker):
    return {"item": item, "worker": worker, "label": "good", "ts": 99}


class Topic:
    """A posterior topic that is never compacted."""

    def __init__(self, format="msgpack"):
        cluster = MemoryCluster()
        cluster.create_topic("posteriors", 3, False)
        self.sink, self.reader = cluster.sink(), PosteriorTopic(cluster, "posteriors", format)

    def send(self, keys, values):
        self.sink.send("posteriors", keys, values)
        assert self.sink.flush(1)

    def take_all(self, engine):
        self.send(*encode_posteriors(engine.item_table(), SCALE, 0, self.reader.format))


@pytest.mark.parametrize(("model", "format"), [("robust", "msgpack"), ("robust", "json"), ("rasch", "json")])
@pytest.mark.parametrize("horizon", [0, 50])
def test_it_is_the_file_that_export_wrote_before_any_item_froze(
    model, format, horizon, tmp_path, monkeypatch
):
    monkeypatch.setattr(download, "_CELLS_IN_A_TURN", 1000)
    monkeypatch.setattr(reading, "_POLL_RECORDS", 30)
    topic = Topic(format)
    with serving(fitted(model, n_items=100), posteriors={"": topic.reader}) as site:
        topic.take_all(site.engine)
        site.send(
            rate("item-001", "late") | {"ts": 1}, rate("unclear", "w") | {"label": "dont_know", "ts": 1}
        )
        site.send({"op": "forget", "item": "item-002", "ts": 2})
        site.send(*(rate(item, f"worker-1{n}") for n, item in enumerate(ODD_IDS)))
        topic.take_all(site.engine)
        topic.send([b"item-002", b"another job's"], [None, b"?"])
        write_table(flat(site.engine.item_table(), SCALE), tmp_path / "labels.csv")
        assert site.engine.freeze(horizon) == (101 if horizon else 0)
        for _ in range(3):  # more than may run at once, so each must give its place back
            code, text, headers = site.fetch("api/labels.csv")
            assert code == 200
    got, wanted = (pd.read_csv(file).set_index("item") for file in (StringIO(text), tmp_path / "labels.csv"))
    assert_frame_equal(got.sort_index(), wanted.sort_index(), atol=1e-5)
    assert "\n'=1+1," in text and "attachment" in headers["Content-Disposition"]


def test_a_freeze_during_a_download_neither_loses_nor_repeats_an_item(monkeypatch):
    topic = Topic()
    with serving(fitted(n_items=100)) as site:
        monkeypatch.setattr(download, "_CELLS_IN_A_TURN", 10 * site.engine.model.n_states)
        items = site.engine.item_table()["item"]
        site.send(*(rate(item, "ann") for item in items[30:]))
        topic.take_all(site.engine)
        parts = download.labels_csv(site.status, topic.reader)
        lines = [next(parts), next(parts)]
        publish(site.engine)
        assert site.engine.freeze(50) == 30
        assert sorted(row["item"] for row in rows_in(b"".join([*lines, *parts]).decode())) == sorted(items)


def test_frozen_items_take_a_few_bytes_each(monkeypatch):
    monkeypatch.setattr(reading, "_POLL_RECORDS", 100)
    topic, n_items = Topic(), 5_000
    with serving(fitted(n_items=n_items)) as site:
        topic.take_all(site.engine)
        assert site.engine.freeze(50) == n_items
        list(download.labels_csv(site.status, topic.reader))  # so that imports are not counted
        tracemalloc.start()
        n_lines = sum(part.count(b"\n") for part in download.labels_csv(site.status, topic.reader))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert n_lines == 1 + n_items
    assert peak < 200 * n_items  # less than their messages take, even while those are packed
