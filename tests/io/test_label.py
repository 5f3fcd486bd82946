"""`label`: bad input, events, gold, bins and what it writes."""

import gzip
import io
import json
import os
import re
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from streamrasch.core.events import Sample
from streamrasch.core.scale import Scale
from streamrasch.io import write, write_table
from streamrasch.io.formats import text
from tests.io.samples import HEADER, SCALE, VOTES, crowd, crowd_with_a_copy, json_lines, read_events, table
from tests.support import ROOT, read_rows

ROWS, TRUTH = crowd(20)
CLEAN = table(ROWS)
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]

BAD_FILES = {
    "empty": ("", "empty"),
    "blank": ("\n \n", "empty"),
    "separators only": (",,\n,,\n", "empty"),
    "header only": ("item,worker,label\n", "empty"),
    "empty list": ("[]", "empty"),
    "binary": (bytes(range(256)) * 9, "binary"),
    "zeros": (CLEAN.encode() + bytes(99), "line 102 holds a NUL"),
    "cut row": (CLEAN[:-4], "cut off"),
    "cut quote": (CLEAN + 'i1,w1,"4', "cut off"),
    "stray quote": (
        table([(*row, "") for row in ROWS], (*HEADER, "note")).replace(",\n", ',"so\n', 1),
        "line 2",
    ),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-20], "cut off"),
    "cut Parquet": (pd.DataFrame(RECORDS).to_parquet()[:-50], "cut off"),
    "cut workbook": (b"PK\x03\x04" + bytes(99), "cut off"),
    "cut JSON": (json.dumps(RECORDS)[:-9], "cut off"),
    "cut JSON Lines": (json_lines(RECORDS)[:-9], "cut off"),
    "deep JSON": ("[" * 100_000, "nested too deeply"),
    "JSON rows with no names": (json.dumps(ROWS), "no named fields"),
    "empty JSON objects": ("{}\n{}\n", "no named fields"),
    "JSON with other names": (json_lines([{"a": 1, "b": 2}] * 2), "Its columns are: a, b. "),
    "no worker": (table([row[::2] for row in ROWS], HEADER[::2]), "no worker column"),
    "two of a column": (table([(*row, 1) for row in ROWS], (*HEADER, "Label")), "several columns"),
    "words": (table([("a", "w1", "good"), ("a", "w2", "bad")]), "Found: good, bad. Give the levels"),
    "fractions": (table([("a", "w1", 1.5), ("a", "w2", 30)]), "--bins"),
    "one answer": (table([("a", "w1", 4)]), "--levels"),
    "bare decimal commas": (CLEAN.replace("\n", ",5\n").replace("label,5", "label"), "4 cells for 3 columns"),
    "bad times": (table([(*row, "soon") for row in ROWS], (*HEADER, "date")), "--time none"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause_and_nothing_is_written(label, tmp_path, name):
    content, cause = BAD_FILES[name]
    (tmp_path / "out.csv").write_text("as it was")
    assert label(content, "--out", "out.csv").refused("Error: ratings.csv: ", cause)
    assert sorted(os.listdir()) == ["out.csv", "ratings.csv"]
    assert (tmp_path / "out.csv").read_text() == "as it was"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("absent.csv", "absent.csv: there is no such file"),
        (".", ".: Is a directory"),
        ("--levels low,high", "100 of 100 rows are bad"),
        ("--levels 5..9", "rows are bad"),
        ("--out ratings.csv", "overwrite"),
        ("--out a.csv --workers-out a.csv", "named twice"),
        ("--workers-out -", "only one table"),
        ("--label item", "both the label and an id"),
        ("--levels 1,2,...,5", "list every level"),
        ("--out labels.docx", ".parquet"),
        ("--out absent/labels.csv", "does not exist"),
        ("--bins 3,2", "rising"),
        ("--bins 2,4 --levels a,b", "3 levels"),
        ("--item photo", "no column 'photo'"),
        ("--encoding klingon", "not a known text encoding"),
        ("- --gold -", "only once"),
    ],
)
def test_wrong_usage(label, flags, cause):
    assert label(CLEAN, *flags.split()).refused(cause)


def test_an_endless_line_is_refused(label, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARS", 100)
    monkeypatch.setattr(text, "MAX_LINE_CHARS", 1000)
    assert label(CLEAN + "x" * 5000).refused("line 102 is longer than the limit")


def test_a_few_bad_rows_are_reported_by_reason_and_line(label):
    result = label(CLEAN + f"i1,w9,oops\n,w9,3\ni1,w9,3,3\n{'x' * 5000},w9,3\n")
    assert result.counts == {"read": 104, "used": 100, "rejected": 4}
    for line, reason in enumerate(["unknown_label", "missing_field", "extra_cells", "bad_id"], 102):
        assert f"{reason} (line {line})" in result.err
    assert result.rows == label(CLEAN).rows


def test_bad_json_lines_are_rejected_one_by_one(label):
    bad = ["oops", "[1]", '{"op": "dance"}', '{"op": "gold", "item": "i1"}', '{"a": ' + "[" * 50_000, "{}"]
    changes = [{"item": [1, 2]}, {"item": True}, {"item": "\ud800"}, {"label": "\ud800"}, {"label": [1, 2]}]
    changes += [{"ts": -5}, {"ts": 1e20}]
    result = label(
        json_lines(RECORDS + [RECORDS[0] | change for change in changes]) + "\n".join(bad) + "\n", *SCALE
    )
    assert result.counts == {"read": 113, "used": 100, "rejected": 13}
    assert result.rows == label(CLEAN).rows


def test_every_kind_of_event(label):
    events = [
        {"op": "gold", "item": "i0", "label": 5},
        {"op": "gold", "item": "i1", "label": 5},
        {"op": "gold", "item": "i1", "label": None},
        {"op": "retract", "item": "i2", "worker": "w0"},
        {"op": "forget", "item": "i3"},
        {"op": "ban", "worker": "w1"},
        {"op": "ban", "worker": "w2"},
        {"op": "unban", "worker": "w2"},
        {"op": "ban", "worker": "w3", "since": 10},
        {"item": "i4", "worker": "w9", "label": 5, "ts": 20},
        {"item": "i20", "worker": "w3", "label": 5, "ts": 20},
    ]
    result = label(json_lines([record | {"ts": 1} for record in RECORDS] + events))
    rows = result.rows
    assert result.counts == {"read": 111, "used": 102, "gold": 3, "other events": 6}
    assert (rows["i0"]["status"], rows["i0"]["label"], rows["i1"]["label"]) == ("gold", "5", "2")
    assert [rows[item]["n_ratings"] for item in ("i1", "i2", "i4", "i20")] == ["4", "3", "5", "0"]
    assert "i3" not in rows


@pytest.mark.parametrize(
    "gold",
    [
        "item,label\ni0,5\ni1,4\n",
        "i0\t5\ni1\t4\n",
        "Truth\n\n;Task;Label;Ground truth\n0;i0;1;5\n1;i1;1;4,0\n2;i2;1;NA\n",
        ",0\ni0,5\ni1,4\n",
        "photo,real age\ni0,5\ni1,4\nTotal,9\n",
        json_lines([{"item": "i0", "label": 5}, {"item": "i1", "label": "4"}]),
        '{"i0": 5, "i1": 4}',
    ],
)
def test_gold_files(label, tmp_path, gold):
    (tmp_path / "gold").write_text(gold)
    rows = label(CLEAN, "--gold", "gold").rows
    assert {item: row["label"] for item, row in rows.items() if row["status"] == "gold"} == {
        "i0": "5",
        "i1": "4",
    }
    assert list(rows) == list(TRUTH)


@pytest.mark.parametrize(
    "gold",
    [
        "item,label,sample\ni0,5,random\ni1,4, Picked\ni2,3,\n",
        "Sample;photo;truth\nrandom;i0;5\npicked;i1;4\n;i2;3\n",
        "item,label,sample\ni0,5,random\ni7,,picked\ni1,4,picked\ni2,3,\n",
        json_lines(
            [
                {"item": "i0", "label": 5, "sample": "random"},
                {"item": "i1", "label": 4, "sample": "picked"},
                {"item": "i2", "label": 3},
            ]
        ),
    ],
)
def test_a_gold_file_says_how_each_item_was_chosen(tmp_path, gold):
    (tmp_path / "gold").write_text(gold)
    events, _ = read_events([], Scale("1..5"), gold=[tmp_path / "gold"]).gold()
    assert (events.item.texts(), events.answer.tolist()) == (["i0", "i1", "i2"], [4, 3, 2])
    assert events.sample.tolist() == [Sample.RANDOM, Sample.PICKED, Sample.UNMARKED]


def test_a_column_named_sample_may_hold_the_items(tmp_path):
    (tmp_path / "gold").write_text("sample,label\ni0,5\ni1,4\n")
    events, _ = read_events([], Scale("1..5"), gold=[tmp_path / "gold"]).gold()
    assert (events.item.texts(), events.sample.tolist()) == (["i0", "i1"], [Sample.UNMARKED] * 2)


def test_a_bad_sample_in_a_gold_file_is_named(label, tmp_path):
    (tmp_path / "gold.csv").write_text("item,label,sample\ni0,5,random\ni1,4,pciked\n")
    assert "the sample 'pciked' is not random or picked" in label(CLEAN, "--gold", "gold.csv").err


def test_a_gold_event_among_the_ratings_keeps_a_sample_that_is_known(label, tmp_path):
    gold = [{"op": "gold", "item": "i0", "label": 5, "sample": sample} for sample in ("picked", "lucky")]
    result = label(json_lines(RECORDS + gold), *SCALE)
    assert result.counts == {"read": 102, "used": 100, "gold": 2}
    (events,) = read_events([tmp_path / "ratings.csv"], Scale("1..5"))
    assert events.sample.tolist() == [Sample.UNMARKED] * 100 + [Sample.PICKED, Sample.UNMARKED]


def test_doubtful_gold_is_pointed_out(label, tmp_path):
    (tmp_path / "gold.csv").write_text("item,label\ni0,5\ni0,4\nI1,2\n")
    err = label(CLEAN, "--gold", "gold.csv").err
    assert all(word in err for word in ("another label", "1 gold item(s) have no rating", "Levels: 1..5"))


@pytest.mark.parametrize("wrong", ["five", 99, 4.5, [4, 5]])
def test_a_gold_event_that_is_not_on_the_scale_stops_the_command(label, wrong):
    gold = [{"op": "gold", "item": "i0", "label": wrong}]
    assert label(json_lines(RECORDS + gold), *SCALE).refused("101", "bias")


@pytest.mark.parametrize("gold", ["70", "adult"])
def test_bins(label, tmp_path, gold):
    (tmp_path / "gold.csv").write_text(f"item,label\ng,{gold}\n")
    years = {"a": "12,9", "b": "13", "c": "19.5", "d": "2e1", "e": "idk", "f": "1,234", "g": "3"}
    ratings = table(
        [(item, f"w{w}", x) for item, x in years.items() for w in range(2)], ("item", "worker", "years")
    )
    flags = ("--bins", "13,20", "--levels", "child,teen,adult")
    result = label(ratings, *flags)
    assert [result.rows[item]["label"] for item in "abcd"] == ["child", "teen", "teen", "adult"]
    assert "may mark thousands or decimals" in result.err
    assert label(ratings, *flags, "--gold", "gold.csv").rows["g"]["label"] == "adult"


def test_a_number_may_stand_for_dont_know_among_raw_answers(label):
    result = label(table([("a", "w1", 99), ("a", "w2", 98)]), "--bins", "50", "--dont-know", "99")
    assert result.counts == {"read": 2, "used": 1, "don't know": 1}


def test_dont_know_words_and_levels_beat_the_blanks(label):
    ratings = table([("a", "w1", "N/A"), ("a", "w2", 1), ("a", "w3", 2)])
    assert label(ratings, "--dont-know", "n/a").counts["don't know"] == 1
    assert label(table([("a", "w1", "-"), ("a", "w2", "+")]), "--levels=-,+").counts["used"] == 2


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ([*VOTES, ("c", "w3", 1), ("c", "w4", 1)], "2 groups that share no items"),
        ([(n, worker, x) for n, (_, worker, x) in enumerate(ROWS)], "no item has two ratings"),
        ([("all", worker, x) for _, worker, x in ROWS[::3]], "Does --item need another column"),
        ([*ROWS, ("i0", "w9", 99)], "--missing 99"),
        ([*VOTES, ("a", "w9", 55)], "--missing 55"),
    ],
)
def test_warnings(label, rows, warning):
    assert warning in label(table(rows)).err
    assert "Warning" not in label(CLEAN).err


@pytest.mark.parametrize("model", ["robust", "ordinal", "rasch"])
def test_an_item_is_finished_at_the_most_ratings(label, model):
    ratings = table([*ROWS, ("new", "w0", 3)])
    rows = label(ratings, "--model", model, "--max-ratings", 5, "--target", 0.999).rows
    assert rows.pop("new")["finished"] == "false"
    assert {row["finished"] for row in rows.values()} == {"true"}


def test_a_target_out_of_reach_is_said_once_with_the_confidence_that_is_reached(label):
    ratings = table(crowd(101, noise=0.9)[0])
    result = label(ratings, "--max-ratings", 5, "--target", 0.999)
    (shown,) = re.findall(r"Warning: .* --target of 0\.999: .* confidence of (0\.\d+)", result.err)
    median = np.median([float(row["confidence"]) for row in result.rows.values()])
    assert median - 0.011 < float(shown) <= median
    assert "Warning" not in label(ratings, "--max-ratings", 5, "--target", shown).err
    assert "Warning" not in label(ratings, "--max-ratings", 5, "--target", 0.999, "--model", "rasch").err


def test_the_worker_report_ends_with_whom_each_copies(label, tmp_path):
    for name in ("workers.csv", "workers.jsonl", "workers.parquet"):
        assert label(table(crowd_with_a_copy()), "--workers-out", name).status == 0
    lines = (tmp_path / "workers.jsonl").read_text().splitlines()
    for rows, nobody in [
        (read_rows("workers.csv"), ""),
        (list(map(json.loads, lines)), None),
        (pq.read_table("workers.parquet").to_pylist(), None),
    ]:
        assert list(rows[0])[-7:-2] == ["threshold_4", "n_dont_know", "n_gold", "gold_accuracy", "copies"]
        assert list(rows[0].items())[-2:] == [("changed_at", nobody), ("change", nobody)]
        assert [row["copies"] for row in rows[1:]] == [nobody] * 4 + ["w0"]


def test_one_pass_and_rasch(label):
    assert label(CLEAN, "--no-settle").rows != label(CLEAN).rows
    columns = list(label(CLEAN, "--model", "rasch").rows["i0"])
    assert columns == ["item", "score", "se", "percentile", "decile", "n_ratings", "n_dont_know", "finished"]


ODD_IDS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "-5", 'a,"b"\nc', "a;=1", "\\", "日本"]


def test_a_formula_stays_text_in_csv(label):
    rows = label(json_lines({"item": item, "worker": "w", "label": 1} for item in ODD_IDS), *SCALE).rows
    assert list(rows) == [f"'{item}" for item in ODD_IDS[:6]] + ODD_IDS[6:]


@pytest.mark.parametrize("name", ["a.jsonl", "a.JSON", "a.parquet", "a.jsonl.gz"])
def test_other_formats_keep_ids_exact(label, monkeypatch, name):
    monkeypatch.setattr(write, "_BLOCK_ROWS", 4)
    ratings = json_lines({"item": item, "worker": "w", "label": 1} for item in ODD_IDS)
    assert label(ratings, *SCALE, "--out", name)[:2] == (0, "")
    frame = (
        pd.read_parquet(name) if "parquet" in name else pd.read_json(name, lines="jsonl" in name, dtype=False)
    )
    assert list(frame["item"]) == ODD_IDS
    assert list(frame["p_1"]) == pytest.approx(
        [float(row["p_1"]) for row in label(ratings, *SCALE).rows.values()]
    )


def test_standard_output_is_utf8_with_lf_even_where_the_console_is_not(monkeypatch):
    as_on_windows = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
    monkeypatch.setattr(sys, "stdout", as_on_windows)
    write_table({"item": ["日本"]})
    assert as_on_windows.buffer.getvalue() == "item\n日本\n".encode()


def test_missing_numbers_and_empty_tables(tmp_path):
    columns = {"id": ["a"], "x": np.array([np.nan]), "flag": np.array([True])}
    for name, expected in [
        ("a.tsv", "id\tx\tflag\na\t\ttrue\n"),
        ("a.jsonl", '{"id": "a", "x": null, "flag": true}\n'),
    ]:
        write_table(columns, tmp_path / name)
        assert (tmp_path / name).read_text() == expected
    write_table({"id": []}, tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text()) == []


@pytest.mark.parametrize("name", ["w1", 'a "quoted" name'])
def test_missing_text_is_null_in_json_beside_any_other_text(tmp_path, name):
    write_table({"copies": [None, name]}, tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text()) == [{"copies": None}, {"copies": name}]


def test_a_failed_write_leaves_the_old_file(label, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "out.csv").write_text("as it was")
    monkeypatch.setattr(os, "fsync", full)
    result = label(CLEAN, "--out", "out.csv")
    assert result.status == 1
    assert "out.csv could not be written: No space" in result.err
    assert sorted(os.listdir()) == ["out.csv", "ratings.csv"]
    assert (tmp_path / "out.csv").read_text() == "as it was"


def test_a_terminal_gets_a_progress_bar_and_pandas_is_never_loaded(tmp_path):
    pty = pytest.importorskip("pty", reason="Windows has no pseudo-terminals")
    (tmp_path / "a.csv").write_text(table([(*row, "2024-01-01") for row in ROWS], (*HEADER, "date")))
    (tmp_path / "b.jsonl").write_text(json_lines(RECORDS))
    pd.DataFrame(RECORDS).astype({"label": float}).to_parquet(tmp_path / "c.parquet")
    script = (
        "import sys; from streamrasch.cli import cli; from streamrasch.io import progress\n"
        "progress._DELAY_SECONDS = 0\n"
        "cli('label a.csv b.jsonl c.parquet --out o.csv --workers-out o.parquet'.split(), standalone_mode=False)\n"
        "print({'pandas', 'kafka'} & set(sys.modules))"
    )
    screen, terminal = pty.openpty()
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=terminal
    ) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file, suppress(OSError):  # how a terminal ends on Linux
            while part := file.read(4096):
                shown += part
        assert process.stdout.read() == b"set()\n", shown
    assert b"Reading a.csv" in shown


def test_rasch_says_that_it_ignores_gold(label, tmp_path):
    (tmp_path / "gold.csv").write_text("item,label\ni1,2\n")
    assert "ignores gold" in label(CLEAN, "--gold", "gold.csv", "--model", "rasch").err
    assert "ignores gold" not in label(CLEAN, "--gold", "gold.csv").err
