import json
from pathlib import Path

import pandas as pd
import pytest

from streamrasch.core.errors import InputError
from streamrasch.core.events import Op
from streamrasch.core.scale import Scale
from streamrasch.io import ReadOptions, read_item_table
from streamrasch.kafka.memory import MemoryCluster
from tests.io.samples import read_events

IDS = ["my photo.jpg", "007", "a,b"]


def listed(path, **options):
    table = read_item_table([path], ReadOptions(**options), columns=())
    return [item for batch in table.batches for item in batch.events.item.texts()]


@pytest.mark.parametrize(
    "text",
    [
        "my photo.jpg\n007\na,b\n",
        '\ufeff\r\nItem ID\r\nmy photo.jpg\r\n\r\n007 \r\n"a,b"',
        'size,item\n1,my photo.jpg\n2,007\n3,\n4,"a,b"\n',
        "id;size\nmy photo.jpg;1\n007;2\na,b;3\n",
        "".join(json.dumps({"item": item}) + "\n" for item in IDS),
    ],
)
def test_a_list_as_people_save_it(tmp_path, text):
    (tmp_path / "items").write_bytes(text.encode())
    assert listed(tmp_path / "items") == listed(tmp_path / "items", item="task.id") == IDS


@pytest.mark.parametrize("save", ["to_parquet", "to_excel", "to_csv"])
def test_a_column_with_an_unusual_name(tmp_path, save):
    path = tmp_path / "items.xlsx"
    getattr(pd.DataFrame({"path": IDS, "size": "large"}), save)(path, index=False)
    assert listed(path, item="path") == IDS
    with pytest.raises(InputError, match="--item"):
        listed(path)


@pytest.mark.parametrize(("text", "cause"), [("item\n", "empty"), (f"a\n{'b' * 5000}\n", "line 2")])
def test_a_bad_list_is_refused(tmp_path, text, cause):
    (tmp_path / "items").write_text(text)
    with pytest.raises(InputError, match=cause):
        listed(tmp_path / "items")


def test_a_list_keeps_items_that_look_like_totals_or_rejected_work(tmp_path):
    (tmp_path / "items").write_text('item,AssignmentStatus,label\na,Rejected,1\ntotal,Approved,"[1, 2]"\n')
    assert listed(tmp_path / "items") == ["a", "total"]


def test_send_registers_every_listed_item_whatever_the_ratings_flags(run, monkeypatch):
    monkeypatch.setattr("streamrasch.cli.send.connect", lambda settings: MemoryCluster())
    Path("items.csv").write_text("item,split,question\na,dev,x\nb,test,\n,dev,x\n")
    result = run("send", "--items", "items.csv", "--where", "split=dev", "--question", "question")
    assert result.counts == {"read": 3, "used": 2, "empty": 1}
    assert "Sent 2 events" in result.err


@pytest.mark.parametrize("ratings", ["", '{"item": "b", "worker": "w", "label": 1}\n'])
def test_a_file_of_events_may_register(tmp_path, ratings):
    (tmp_path / "events").write_text('{"op": "register", "item": "a"}\n' * 2 + ratings)
    (events,) = read_events([tmp_path / "events"], Scale("1..5"))
    assert events.op.tolist() == [Op.REGISTER] * 2 + [Op.RATE] * bool(ratings)
