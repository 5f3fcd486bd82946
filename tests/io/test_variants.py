"""The same ratings as other programs and people save them give the clean file's result."""

import csv
import gzip
import io
import json
from datetime import UTC, datetime, timedelta

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamrasch.core.scale import Scale
from streamrasch.io import ReadOptions
from streamrasch.io.formats import text
from tests.io.samples import HEADER, SCALE, crowd, json_lines, read_events, table

ROWS = crowd(15, 4)[0]
CLEAN = table(ROWS)
FRAME = pd.DataFrame(ROWS, columns=HEADER)
WIDE = FRAME.pivot(index="item", columns="worker", values="label").loc[FRAME["item"].unique()]
NAMED = WIDE.set_axis(["ann", "bob", "cy", "dee"], axis=1)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def merged_workbook():
    file = io.BytesIO()
    FRAME.set_index(["item", "worker"]).to_excel(file, merge_cells=True)
    return file.getvalue()


def read(tmp_path, content, **options):
    (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
    reading = read_events([tmp_path / "file"], Scale("1..5"), ReadOptions(**options))
    parts = [zip(e.item.texts(), e.worker.texts(), e.answer + 1, e.ts, strict=True) for e in reading]
    return [event for part in parts for event in part], reading.summary


VARIANTS = {
    "semicolons": table(ROWS, delimiter=";"),
    "tabs": table(ROWS, delimiter="\t"),
    "bars": table(ROWS, delimiter="|"),
    "byte-order mark and CRLF": "\ufeff" + table(ROWS, lineterminator="\r\n"),
    "CR": table(ROWS, lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "sep line": "sep=;\n" + table(ROWS, delimiter=";"),
    "decimal commas": table([(i, w, f"{x},0") for i, w, x in ROWS], delimiter=";"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": table(ROWS, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "other names": table(ROWS, ("Task ID", "Annotator", "RATING")),
    "other order": table([row[::-1] for row in ROWS], HEADER[::-1]),
    "empty rows": CLEAN.replace("\ni3,", "\n\n,,\n  \ni3,") + ",,\n\n",
    "title": "Ratings of item 3, by worker\n\nExported;today\n" + CLEAN,
    "padded title": "Ratings,,\nAnnotator,Bob,\n,,\n" + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "trailing separator": table([(*row, "") for row in ROWS]),
    "joined files": table(ROWS[:20]) + table(ROWS[20:]),
    "comments over lines": table([(*row, 'So,\n"so"') for row in ROWS], (*HEADER, "comment")),
    "bare quotes": "item\tworker\tlabel\tnote\n"
    + "".join(f'{i}\t{w}\t{x}\t"A" 5" nail\n' for i, w, x in ROWS),
    "duration": table([(*row, 90 - n) for n, row in enumerate(ROWS)], (*HEADER, "time")),
    "pandas index": FRAME.to_csv(),
    "pandas floats": FRAME.astype({"label": float}).to_csv(index=False),
    "R write.csv": table(
        [(n, *row) for n, row in enumerate(ROWS, 1)], ("", *HEADER), quoting=csv.QUOTE_NONNUMERIC
    ),
    "R write.table": table(
        [(str(n), *row) for n, row in enumerate(ROWS, 1)], delimiter=" ", quoting=csv.QUOTE_NONNUMERIC
    ),
    "numpy savetxt": "# " + table(ROWS, delimiter=" "),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "JSON Lines with a comment": "// export\n"
    + FRAME.to_json(orient="records", lines=True).replace("\n", "\n\n"),
    "JSON records": FRAME.to_json(orient="records", indent=2),
    "JSON columns": FRAME.to_json(),
    "JSON index": FRAME.to_json(orient="index"),
    "JSON Lines with fields like Label Studio's": json_lines(
        row | {"id": 1, "annotations": []} for row in FRAME.to_dict("records")
    ),
    "JSON split": FRAME.to_json(orient="split"),
    "JSON wrapped": json.dumps({"count": 60, "ratings": FRAME.to_dict("records")}),
    "Parquet": FRAME.astype({"label": float, "worker": "category"}).to_parquet(),
    "Parquet of half floats": FRAME.astype({"label": "float16"}).to_parquet(),
    "Excel with merged items": merged_workbook(),
    "Parquet in gzip": gzip.compress(FRAME.to_parquet()),
    "Excel": workbook(
        notes=[["About"]], data=[[None, "Title"], [], *([None, *row] for row in [HEADER, *ROWS])]
    ),
    "wide": NAMED.to_csv(),
    "wide with an index": NAMED.reset_index().to_csv(),
    "wide with a title": "Survey,,,,\n" + NAMED.to_csv(),
    "wide with text": NAMED.assign(text="Hello", mean=3).to_csv(),
    "wide with totals": NAMED.to_csv() + "Total,45,45,45,45\n",
    "wide with margins": NAMED.assign(All=3).to_csv() + "All,3,3,3,3,3\n",
    "wide with no corner": WIDE.rename_axis(None).to_csv(),
    "wide in Parquet": NAMED.to_parquet(),
    "wide in Excel": workbook(data=[["Photo", *NAMED], *NAMED.itertuples()]),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_result(label, name):
    result = label(VARIANTS[name])
    assert result.rows == label(CLEAN).rows
    assert "rejected" not in result.counts


@pytest.mark.parametrize("name", ["semicolons", "gzip", "JSON Lines", "Parquet", "Excel"])
def test_standard_input(run, label, name):
    content = VARIANTS[name]
    assert (
        run("label", "-", stdin=content.encode() if isinstance(content, str) else content).rows
        == label(CLEAN).rows
    )


@pytest.mark.parametrize("name", ["Parquet", "Excel"])
def test_a_pipe_that_claims_to_be_seekable_as_on_windows(tmp_path, monkeypatch, name):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            return 0

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(Pipe(VARIANTS[name])))
    assert sum(map(len, read_events(["-"]))) == len(ROWS)


def test_a_wide_table_whose_ids_are_numbers(tmp_path):
    events, summary = read(tmp_path, ",3,5,4\n2,1,1,2\n1,4,,5\n", wide="workers")
    assert [event[:3] for event in events] == [
        ("3", "2", 1),
        ("5", "2", 1),
        ("4", "2", 2),
        ("3", "1", 4),
        ("4", "1", 5),
    ]
    assert "taken as the header" in str(summary)


def test_wide_json_lines_never_lose_a_late_column(label):
    records = [{"item": f"i{n}", "ann": 1, "bob": 2} for n in range(2001)]
    assert label(json_lines(records[:9])).counts == {"read": 18, "used": 18}
    assert label(json_lines([*records, {"item": "x", "cy": 1}])).refused("only its later lines have cy")


def test_a_vast_and_empty_wide_table_is_refused(label):
    header = ["item", *(f"r{n}" for n in range(4000))]
    assert label(table([(f"i{n}", 1) for n in range(9000)], header)).refused("save it as a long table")


@pytest.mark.parametrize(
    ("content", "sent"),
    [
        (table([("a", "w", x) for x in ("Good", "good", "bad", "", "idk")]), ["Good", "Good", "bad", None]),
        (table([("a", "w", "4"), ("b", "w", "4.0")]), ["4", "4"]),
        ('{"op": "ban", "worker": "w"}\n', []),
    ],
)
def test_answers_that_are_only_passed_on_need_no_order(tmp_path, content, sent):
    (tmp_path / "file").write_text(content)
    reading = read_events([tmp_path / "file"], options=ReadOptions(unordered=True))
    (events,) = reading
    assert [[*reading.scale.names, None][code] for code in events.answer if code >= 0] == sent


def test_workers_by_items(tmp_path):
    assert {event[:3] for event in read(tmp_path, WIDE.T.to_csv())[0]} == set(ROWS)


@pytest.mark.parametrize(
    ("content", "cause", "flags"),
    [
        (table(ROWS, None), "no header", "--item 1 --worker 2 --label 3"),
        (table(ROWS, ("a", "b", "c")), "columns are: a, b, c", "--item a --worker B --label c"),
        (NAMED.rename_axis("x1").to_csv(), "--wide items", "--wide items"),
        (
            table([(*r, 1) for r in ROWS], ("item", "worker", "rating", "score")),
            "rating, score",
            "--label rating",
        ),
        (CLEAN.encode("utf-16"), "--encoding", "--encoding utf-16"),
        (workbook(old=[HEADER, ROWS[0]], new=[HEADER, *ROWS]), "old, new", "--sheet new"),
    ],
    ids=["no header", "odd names", "which way", "two answers", "UTF-16", "two sheets"],
)
def test_an_ambiguous_file_names_the_cause_and_the_flag(label, content, cause, flags):
    assert label(content).refused("ratings.csv", cause, flags.split()[0])
    assert label(content, *flags.split()).rows == label(CLEAN).rows


def test_a_long_table_with_odd_names_is_not_taken_for_a_wide_one(label):
    assert label(table([(i, w[1], x) for i, w, x in ROWS], ("item", "who", "quality"))).refused(
        "no worker column"
    )
    assert label(table([(n // 3 + 100, n % 3, 4, n) for n in range(60)], None)).refused("no header")


TIMES = [datetime(2024, 1, 9, 13, 5, tzinfo=UTC) + timedelta(hours=61 * n) for n in range(12)]
SPELLINGS = [
    *(
        lambda time, form=form: time.strftime(form)
        for form in [
            "%Y-%m-%dT%H:%M:%S.%fZ",
            "%Y-%m-%d %H:%M",
            "%Y-%m-%d %H:%M:%S UTC",
            "%Y/%m/%d %H:%M:%S",
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%d.%m.%Y %H:%M:%S",
            "%d-%b-%y %H:%M",
            "%A, %B %d, %Y %I:%M:%S %p",
            "%a, %d %b %Y %H:%M:%S GMT",
        ]
    ),
    lambda time: (time - timedelta(hours=8)).strftime("%a %b %d %H:%M:%S PST %Y"),
    lambda time: (time + timedelta(hours=5.5)).strftime("%Y-%m-%d %H:%M:%S+05:30"),
    lambda time: (time - timedelta(hours=4)).strftime("%a %b %d %Y %H:%M:%S GMT-0400 (Eastern Time)"),
    lambda time: time.timestamp(),
    lambda time: int(time.timestamp() * 1e3),
    lambda time: int(time.timestamp() * 1e9),
    lambda time: time.timestamp() / 86_400 + 25_569,
]


@pytest.mark.parametrize("spell", SPELLINGS, ids=lambda spell: str(spell(TIMES[0])))
def test_spellings_of_times(tmp_path, spell):
    events, _ = read(tmp_path, table([("a", "w", 1, spell(time)) for time in TIMES], (*HEADER, "Created at")))
    assert [event[3] for event in events] == [time.timestamp() * 1000 for time in TIMES]


def test_typed_times_and_a_date_apart_from_its_time(tmp_path):
    frame = pd.DataFrame([("a", "w", 1, time) for time in TIMES], columns=[*HEADER, "timestamp"])
    book = workbook(data=[list(frame), *(("a", "w", 1, time.replace(tzinfo=None)) for time in TIMES)])
    apart = table([("a", "w", 1, time.date(), time.time()) for time in TIMES], (*HEADER, "date", "time"))
    for content in (frame.to_parquet(), book, apart):
        assert [event[3] for event in read(tmp_path, content)[0]] == [
            time.timestamp() * 1000 for time in TIMES
        ]


def test_ambiguous_dates_stop_where_they_would_change_the_order(label):
    ratings = table([("a", "w", 1, "01/02/2024"), ("a", "w", 5, "02/01/2024")], (*HEADER, "date"))
    assert label(ratings).refused("'01/02/2024'", "--dates")
    assert label(ratings, "--dates", "day-first").rows["a"]["label"] == "1"
    assert label(ratings, "--dates", "month-first").rows["a"]["label"] == "5"
    assert label(ratings, "--time", "none").rows["a"]["label"] == "5"
    assert "the same either way" in label(ratings.replace("02/01", "01/03")).err


def test_joined_ids_cannot_collide(label):
    rows = [("a|b", "c"), ("a", "b|c"), ("a", ""), ("", "a"), ("a|", ""), ("a\\", ""), ("a\\", "|")]
    assert (
        len(
            label(
                table([(*row, "w", 1) for row in rows], ("x", "y", "worker", "label")),
                *SCALE,
                "--item",
                "x,y",
            ).rows
        )
        == 7
    )


@pytest.mark.parametrize("item", ["1.23457E+11", "photo\xa01", "Cafe\u0301"])
def test_ids_that_are_not_what_they_seem_are_kept_with_a_warning(label, item):
    result = label(table([*ROWS, (item, "w0", 1)]))
    assert item in result.rows
    assert "Warning" in result.err


_ID = st.text('ab ,;"\n\té\\', min_size=1, max_size=6).filter(lambda id_: id_ == id_.strip())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.lists(st.tuples(_ID, _ID, st.integers(1, 5)), min_size=1, max_size=25), st.integers(60, 120))
def test_rows_and_line_numbers_survive_any_cut_into_blocks(tmp_path, monkeypatch, rows, size):
    monkeypatch.setattr(text, "BLOCK_CHARS", size)
    rows = [("a", "b", 1), ("a", "c", 1), *rows]
    written = [*rows, ("a", "b", 9)]
    records = json_lines(dict(zip(HEADER, row, strict=True)) for row in written)
    for content in (table(written), table([r[::-1] for r in written], HEADER[::-1], delimiter=";"), records):
        events, summary = read(tmp_path, content)
        assert [event[:3] for event in events] == rows
        assert f"(line {content.count(chr(10))})" in str(summary)


def test_a_json_map_of_maps_keeps_its_keys(label):
    assert label(NAMED.to_json(orient="index"), "--wide", "items").rows == label(CLEAN).rows
    assert label(NAMED.to_json(), "--wide", "workers").rows.keys() == label(CLEAN).rows.keys()


def test_a_time_that_only_late_lines_have_is_used(tmp_path):
    early = [{"item": n, "worker": "w", "label": 1} for n in range(2000)]
    events, _ = read(tmp_path, json_lines([*early, early[0] | {"ts": 5}]))
    assert events[-1][3] == 5


def test_iso_times_without_punctuation(tmp_path):
    events, _ = read(tmp_path, table([("a", "w", 1, "19700102T000107Z")], (*HEADER, "date")))
    assert events[0][3] == 86_467_000
