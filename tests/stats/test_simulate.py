from collections import Counter

import numpy as np
import pytest

from streamrasch.stats.simulate import KINDS, simulate_crowd
from tests.support import read_rows, streamrasch


@pytest.mark.parametrize(("n_workers", "per_item"), [(40, 5), (6, 6), (7, 6), (1, 1)])
def test_each_item_has_different_workers_with_even_loads(n_workers, per_item):
    crowd = simulate_crowd(n_items=4000, n_workers=n_workers, per_item=per_item)
    assert len(np.unique(crowd.item * n_workers + crowd.worker)) == 4000 * per_item
    assert (np.bincount(crowd.item) == per_item).all()
    np.testing.assert_allclose(np.bincount(crowd.worker), 4000 * per_item / n_workers, rtol=0.2)


def test_each_kind_of_worker_behaves_as_named():
    crowd = simulate_crowd(n_items=4000, seed=1)
    assert np.bincount(crowd.kind).tolist() == [28, 2, 2, 2, 2, 2, 2]

    def answers(kind):
        theirs = crowd.worker == np.flatnonzero(crowd.kind == KINDS.index(kind))[0]
        return np.array([crowd.answer[theirs], crowd.truth[crowd.item[theirs]]])

    def correlation(pairs):
        return np.corrcoef(pairs)[0, 1]

    assert correlation(answers("ok")) > 0.7 and correlation(answers("reversed")) < -0.7
    assert abs(correlation(answers("random"))) < 0.15
    assert len(set(answers("constant")[0])) == 1
    assert np.subtract(*answers("harsh")).mean() < -0.5 < 0.5 < np.subtract(*answers("lenient")).mean()
    assert correlation(answers("declined")[:, :250]) > 0.7 > 0.3 > correlation(answers("declined")[:, -100:])


def test_the_command_is_seeded_and_writes_the_truth(tmp_path):
    flags = ("simulate", "--levels", "low,mid,high", "--items", 50, "--per-item", 3)
    files = (
        "--out",
        tmp_path / "r.csv",
        "--truth-out",
        tmp_path / "t.csv",
        "--workers-out",
        tmp_path / "w.csv",
    )
    assert streamrasch(*flags, *files).returncode == 0
    ratings, truth = read_rows(tmp_path / "r.csv"), read_rows(tmp_path / "t.csv")
    assert Counter(row["item"] for row in ratings) == {row["item"]: 3 for row in truth}
    assert {row["label"] for row in ratings + truth} == {"low", "mid", "high"}
    assert {row["kind"] for row in read_rows(tmp_path / "w.csv")} == set(KINDS)
    assert streamrasch(*flags).stdout == (tmp_path / "r.csv").read_text()
    assert streamrasch(*flags, "--seed", 1).stdout != (tmp_path / "r.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--workers", 3), "at least 5 workers"),
        (("--items", 10**12), "limited to"),
        (("--bad-share", "nan"), "from 0 to 1"),
        (("--truth-out", "-"), "takes only one table"),
    ],
)
def test_impossible_flags_are_refused(flags, message):
    result = streamrasch("simulate", *flags)
    assert result.returncode == 2 and message in result.stderr
