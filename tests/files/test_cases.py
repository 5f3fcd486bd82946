"""Files in the shapes of public data sets and bug reports, with invented contents.

Each row of `cases/index.tsv` gives arguments to `label`, and the items, workers and votes that come out.
"""

import csv
import shlex
from pathlib import Path

import pytest

from tests.support import read_rows

FOLDER = Path(__file__).with_name("cases")
CASES = list(csv.DictReader((FOLDER / "index.tsv").read_text().splitlines(), delimiter="\t"))

# These files are ambiguous, so they are read as given, and a warning has the cause and the flag.
WARNED = {
    "bt500_repeats.csv": ("2 blocks of 3 rows", "repeat the same items", "--item"),
    "vote_counts.csv": ("vote counts", "--wide counts"),
    "judge_minus_one.csv": ("code for no answer", "--missing -1"),
    "judge_gold_label_col.csv": ("'label' is the same in all rows of an item", "score", "--label"),
    "worker_case.csv --levels 1..5": ("'ra' and 'RA'", "letter case", "--worker"),
}


def in_folder(words):
    return [FOLDER / word if word.isprintable() and (FOLDER / word).is_file() else word for word in words]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["arguments to label"])
def test_case(run, case):
    arguments = case["arguments to label"]
    result = run(
        "label", *in_folder(shlex.split(arguments)), "--out", "items.csv", "--workers-out", "workers.csv"
    )
    assert result.status == 0, result.err
    assert "rejected" not in result.counts
    if arguments in WARNED:
        assert case["result"] == "ask"
        warnings = [line for line in result.err.splitlines() if "Warning" in line]
        assert any(all(words in line for words in WARNED[arguments]) for line in warnings), result.err
        return
    items, workers = read_rows(Path("items.csv")), read_rows(Path("workers.csv"))
    assert len(items) == int(case["items"])
    assert len(workers) == int(case["workers"] or 0)
    assert sum(int(row["n_ratings"]) for row in items) == int(case["ratings"])


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("argilla_v1.jsonl", {"external_id", "quality[].user_id", "quality[].value"}),
        ("judgebench.json", {"instances[].id", "instances[].annotations.clarity.individual_human_scores[]"}),
        ("list_per_row.jsonl", {"helpfulness[]"}),
        ("openai_batch.jsonl", {"response.body.model", "response.body.choices[].message.content"}),
        ("parallel_lists.parquet", {"annotators[]", "ratings[]"}),
        ("zooniverse.csv", {"subject_ids", "annotations[].value"}),
    ],
)
def test_the_error_lists_the_paths(run, name, paths):
    refusal = run("label", FOLDER / name)
    assert refusal.refused("--label", "Its paths are: ")
    assert paths <= set(refusal.err.partition("Its paths are: ")[2].strip().split(", "))
