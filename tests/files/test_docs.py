"""The examples in the pages on files, notebooks, evaluation and soft labels, run as they stand."""

import re
import shlex
from pathlib import Path

import pytest

from tests.files import samples
from tests.files.samples import VOTES, crowd, table
from tests.support import ROOT

ROWS, TRUTH = crowd()
FILES = {
    "ratings.csv": table(ROWS),
    "truth.csv": table(TRUTH.items(), ("item", "label")),
    "gold.csv": table(list(TRUTH.items())[:5], ("item", "label")),
    "mturk.csv": samples.mturk(),
    "toloka.tsv": samples.toloka(),
    "label-studio.json": samples.label_studio(),
    "appen.csv": samples.appen(),
    "headless.tsv": table(VOTES, None, delimiter="\t"),
    "wide.csv": "item,ann,bob,cy\na,1,2,\nb,3,3,3\n",
    "counts.csv": "item,1,2,3\na,2,1,0\nb,0,0,3\n",
    "tasks.jsonl": '{"task": {"id": 7}, "votes": [{"by": "ann", "value": 4}, {"by": "bob", "value": 5}]}\n',
    "judges.csv": "item,judge,answer\na,x,Fine. [[4]]\na,y,[[5]]\na,z,[[-1]]\n",
    "criteria.csv": "item,rater,criterion,score\na,x,fluency,1\na,y,fluency,2\na,x,harm,2\na,y,harm,1\n",
    "years.csv": "item,worker,years\na,w1,13\na,w2,15.5\n",
}


def examples(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S))


@pytest.mark.parametrize(
    "command",
    "".join(examples(page, "sh") for page in ("files.md", "records.md", "evaluate.md")).splitlines(),
)
def test_command(run, command):
    for name, content in FILES.items():
        Path(name).write_text(content)
    result = run(*shlex.split(command)[1:])
    assert result.status == 0, result.err
    assert result.counts["used"] >= 2
    assert "rejected" not in result.counts
    assert all(Path(name).stat().st_size for name in re.findall(r"(?:-out|--plot) (\S+)", command))


def test_notebook():
    names = {}
    exec(examples("notebooks.md", "python"), names)
    assert names["model"].probas_.shape == (2, 3)


def test_soft_labels_give_the_lower_log_loss():
    names = {}
    exec(examples("soft-labels.md", "python"), names)
    soft, hard = names["results"]["posterior"], names["results"]["majority"]
    assert soft["log loss"] < hard["log loss"]
    ratings = names["ratings"].astype({"label": object})
    ratings.loc[ratings["task"] == 7, "label"] = "dont_know"
    assert set(names["soft"].index) - set(names["soft_labels"](ratings).index) == {7}
