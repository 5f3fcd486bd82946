"""The examples in the pages on files and on Python, run as they stand."""

import re
import shlex
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from streamrasch import Labeler
from tests.io import samples
from tests.io.samples import VOTES, crowd, table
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
    "pairs.csv": "item,rater_1,score_1,rater_2,score_2\na,ann,1,bob,2\nb,bob,3,cy,3\n",
    "counts.csv": "item,1,2,3\na,2,1,0\nb,0,0,3\n",
    "tasks.jsonl": '{"task": {"id": 7}, "votes": [{"by": "ann", "value": 4}, {"by": "bob", "value": 5}]}\n',
    "judges.csv": "item,judge,answer\na,x,Fine. [[4]]\na,y,[[5]]\na,z,[[-1]]\n",
    "criteria.csv": "item,rater,criterion,score\na,x,fluency,1\na,y,fluency,2\na,x,harm,2\na,y,harm,1\n",
    "years.csv": "item,worker,years\na,w1,13\na,w2,15.5\n",
}


def examples(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S))


@pytest.mark.parametrize("command", examples("files.md", "sh").splitlines())
def test_command(run, command):
    for name, content in FILES.items():
        Path(name).write_text(content)
    result = run(*shlex.split(command)[1:])
    assert result.status == 0, result.err
    assert result.counts["used"] >= 2
    assert "rejected" not in result.counts
    assert all(Path(name).stat().st_size for name in re.findall(r"(?:-out|--plot) (\S+)", command))


@pytest.fixture(scope="module")
def notebook():
    """The names that the page's examples define. Those with prompts are run as doctests."""
    names = {}
    exec(re.sub(r"(?s)>>>.*?\n\n", "", examples("library.md", "python")), names)
    return names


def test_notebook(notebook):
    assert notebook["model"].probas_.shape == (2, 3)


def gain_of_the_loop(notebook, seed):
    random = np.random.default_rng(seed)
    features = pd.DataFrame(random.normal(size=(500, 10)), index=np.arange(500).astype(str))
    truth = pd.qcut(features.iloc[:, :4].sum(axis=1) + random.normal(0, 0.5, 500), 5, labels=False)
    answers = (truth.to_numpy()[:, None] + random.normal(size=(500, 20))).round().clip(0, 4).astype(int)

    def run(**changes):
        labeler, asked = Labeler(range(5)), Counter()

        def rate(item):
            asked[item] += 1
            worker = (int(item) + 3 * asked[item]) % 20
            return worker, answers[int(item), worker]

        with patch.dict(notebook, changes):
            notebook["label_in_rounds"](labeler, features, rate, 4, 250)
        assert asked.total() == 1000
        labels = pd.DataFrame(labeler.labels()).set_index("item")["label"]
        return (labels[truth.index] != truth).mean(), labeler.prediction_weight

    (error, weight), (error_alone, _) = run(), run(retrain=lambda *_: None)
    assert error < error_alone and weight > 0.9
    return error_alone - error


def test_the_classifier_in_the_loop_gives_better_labels_for_the_same_ratings(notebook):
    assert np.mean([gain_of_the_loop(notebook, seed) for seed in range(3)]) > 0.05


def test_soft_labels_give_a_lower_log_loss_than_majority_labels(notebook):
    """600 items have three ratings each, from 20 workers of whom five answer at random. 4,000 more are the test."""
    random = np.random.default_rng(0)
    features = pd.DataFrame(random.normal(size=(4600, 20)))
    quality = features.iloc[:, :5].sum(axis=1) + random.normal(0, 0.5, 4600)
    truth = pd.qcut(quality, 5, labels=False).to_numpy()
    task = np.repeat(np.arange(600), 3)
    worker = np.concatenate([random.choice(20, 3, replace=False) for _ in range(600)])
    bias, noise = random.normal(0, 0.5, 20), random.uniform(0.4, 1.0, 20)
    answer = (truth[task] + random.normal(bias[worker], noise[worker])).round().clip(0, 4).astype(int)
    answer = np.where(worker < 5, random.integers(5, size=len(task)), answer)
    ratings = pd.DataFrame({"task": task, "worker": worker, "label": answer})
    votes = pd.crosstab(ratings["task"], ratings["label"])
    winner = (votes + random.uniform(0, 0.5, votes.shape)).idxmax(axis=1)  # ties fall at random

    def loss(probas):
        classifier = notebook["train"](features, probas)
        return log_loss(truth[600:], classifier.predict_proba(features[600:].to_numpy()))

    soft = notebook["soft_labels"](ratings)
    assert loss(soft) < loss(pd.get_dummies(winner, dtype=float))
    ratings = ratings.astype({"label": object})
    ratings.loc[ratings["task"] == 7, "label"] = "dont_know"
    assert set(soft.index) - set(notebook["soft_labels"](ratings).index) == {7}
