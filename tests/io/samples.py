"""Small files in each platform's layout, and a crowd to fill others with."""

import csv
import io
import json

import numpy as np

from streamrasch.io import ReadOptions, read_questions

HEADER = ("item", "worker", "label")
SCALE = ("--levels", "1..5")


def read_events(paths, scale=None, options=None, gold=()):
    """The files' only question."""
    return read_questions(paths, scale, options or ReadOptions(), gold)[""]


def table(rows, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def crowd(n_items=60, n_workers=5, noise=0.5, seed=0):
    """Every worker rates every item on 1..5. Returns the rows, and each item's truth."""
    random = np.random.default_rng(seed)
    truth = {f"i{i}": i % 5 + 1 for i in range(n_items)}
    rows = [
        (item, f"w{w}", int(np.clip(round(level + random.normal() * noise), 1, 5)))
        for item, level in truth.items()
        for w in range(n_workers)
    ]
    return rows, truth


def crowd_with_a_copy():
    """The rows of five workers, and of a sixth, `echo`, who repeats w0 and comes after them."""
    rows, _ = crowd(200, noise=1.0)
    return rows + [(item, "echo", label) for item, worker, label in rows if worker == "w0"]


# Each of these holds the same four votes, and one more that its platform threw out.
VOTES = [("a", "w1", 2), ("a", "w2", 2), ("b", "w1", 5), ("b", "w2", 4)]
_WORK = [(*vote, True) for vote in VOTES] + [("a", "w3", 5, False)]


def mturk(columns=("Answer.quality", "Answer.comment"), cells=lambda level: [level, "fine"]):
    header = [
        "HITId",
        "WorkerId",
        "AssignmentStatus",
        "SubmitTime",
        "Input.url",
        *columns,
        "Approve",
        "Reject",
    ]
    time = "Mon Nov 04 22:15:19 PST 2019"
    rows = [[i, w, "Approved" if ok else "Rejected", time, "x.jpg", *cells(x)] for i, w, x, ok in _WORK]
    return table(rows, header, quoting=csv.QUOTE_ALL)


def toloka():
    header = ["INPUT:image", "OUTPUT:quality", "GOLDEN:quality", "ASSIGNMENT:worker_id", "ASSIGNMENT:status"]
    rows = [[i, x, "", w, "APPROVED" if ok else "REJECTED"] for i, w, x, ok in _WORK]
    return table(rows, header, delimiter="\t")


def appen():
    header = ["_unit_id", "_created_at", "_tainted", "_worker_id", "quality", "quality_gold", "text"]
    return table([[i, "11/4/2017 12:37:13", not ok, w, x, "", "Hello"] for i, w, x, ok in _WORK], header)


def label_studio(thrown_out=None):
    def annotation(worker, level, ok):
        result = [{"from_name": "quality", "type": "rating", "value": {"rating": level}}]
        author = {"id": worker} if worker == "w1" else worker
        return {"completed_by": author, "result": result, "was_cancelled": False} | (
            {} if ok else thrown_out or {"last_action": "rejected"}
        )

    unsent = [annotation("w9", 1, True)]
    tasks = [
        {"id": item, "data": {"text": "Hello"}, "drafts": unsent, "predictions": unsent}
        | {"annotations": [annotation(w, x, ok) for i, w, x, ok in _WORK if i == item]}
        for item in "ab"
    ]
    return json.dumps(tasks, indent=1)
