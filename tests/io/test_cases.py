"""Files in the shapes of public data sets and bug reports, with invented contents.

Each row of `cases/index.tsv` gives arguments to `label`, and the items, workers and votes that come out.
"""

import csv
import shlex
from collections import Counter
from pathlib import Path

import pytest

from tests.support import read_rows

FOLDER = Path(__file__).with_name("cases")
CASES = list(csv.DictReader((FOLDER / "index.tsv").read_text().splitlines(), delimiter="\t"))

# These files are ambiguous, so they are read as given, and a warning has the cause and the flag.
WARNED = {
    "bt500_repeats.csv": ("2 blocks of 3 rows", "repeat the same items", "--item"),
    "judge_minus_one.csv": ("code for no answer", "--missing -1"),
    "judge_gold_label_col.csv": ("'label' is the same in all rows of an item", "score", "--label"),
    "worker_case.csv --levels 1..5": ("'ra' and 'RA'", "letter case", "--worker"),
}
# These stop, with the cause and the flags that give the counts. Each of several sets of flags reads one question.
STOPPED = {
    "vote_counts.csv": ("vote counts", "--wide counts --label 1,2,3,4,5"),
    "rater_by_criterion.csv": (
        "cross raters with questions",
        "--wide items --label rater1_fluency,rater2_fluency,rater3_fluency",
        "--wide items --label rater1_accuracy,rater2_accuracy,rater3_accuracy",
    ),
    "slots_numeric_ids.csv": ("pairs", "--worker annotator_1,annotator_2 --label label_1,label_2 --slots"),
    "judge_epochs.csv": ("but epoch does", "--worker judge,epoch"),
    "text_over_id.csv --wide items": ("puts different items together", "--item sent_id"),
    "counts_word_headings.csv --wide items": (
        "vote counts",
        "--wide counts --label mild,moderate,severe --levels mild,moderate,severe",
    ),
    "judge_out_of_ten.csv": ("j3 run up to 10", "--levels 1..5 --where 'judge!=j3'"),
    "try_map_of_raters.json": ("Its paths are", "--label annotations.*"),
    "langfuse_author.csv --item traceId": ("'userId' is taken for the worker", "--worker authorUserId"),
}


def in_folder(words):
    return [FOLDER / word if word.isprintable() and (FOLDER / word).is_file() else word for word in words]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["arguments to label"])
def test_case(run, case):
    arguments = case["arguments to label"]
    command = [
        "label",
        *in_folder(shlex.split(arguments)),
        "--out",
        "items.csv",
        "--workers-out",
        "workers.csv",
    ]
    cause, *readings = STOPPED.get(arguments, ("", ""))
    if cause:
        assert case["result"] == "stop"
        assert run(*command).refused(cause, *(word for flags in readings for word in flags.split()))
    found = Counter()
    for flags in readings:
        result = run(*command, *shlex.split(flags))
        assert result.status == 0, result.err
        assert "rejected" not in result.counts
        items, workers = read_rows(Path("items.csv")), read_rows(Path("workers.csv"))
        found.update(
            items=len(items), workers=len(workers), ratings=sum(int(row["n_ratings"]) for row in items)
        )
    if arguments in WARNED:
        assert case["result"] == "ask"
        warnings = [line for line in result.err.splitlines() if "Warning" in line]
        assert any(all(words in line for words in WARNED[arguments]) for line in warnings), result.err
    else:
        assert all(found[name] == int(case[name]) for name in found if case[name]), found
        assert not found["workers"] or not ("none" in arguments or "counts" in arguments + flags)


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("argilla_v1.jsonl", {"external_id", "quality[].user_id", "quality[].value"}),
        ("judgebench.json", {"instances[].id", "instances[].annotations.clarity.individual_human_scores[]"}),
        ("list_per_row.jsonl", {"helpfulness[]"}),
        ("openai_batch.jsonl", {"response.body.model", "response.body.choices[].message.content"}),
        ("parallel_lists.parquet", {"annotators[]", "ratings[]"}),
        ("try_map_of_raters.json", {"*", "annotations.*"}),
        ("zooniverse.csv", {"subject_ids", "annotations[].value"}),
    ],
)
def test_the_error_lists_the_paths(run, name, paths):
    refusal = run("label", FOLDER / name)
    assert refusal.refused("--label", "Its paths are: ")
    assert paths <= set(refusal.err.partition("Its paths are: ")[2].strip().split(", "))
