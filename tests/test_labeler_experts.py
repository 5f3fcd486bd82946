import numpy as np
import pandas as pd
import pytest

from streamrasch import Aggregator, Labeler
from streamrasch.core.errors import InputError
from tests.cli import judges


def test_an_experts_labels_give_each_group_an_interval():
    labeler, truth = Labeler("1..5"), {f"{p}-{s}": level for (p, s), level in judges.TRUTH.items()}
    for prompt, system, judge, score in judges.SCORES:
        labeler.add(f"{prompt}-{system}", judge, score)
    with pytest.warns(UserWarning, match="no random gold"):
        assert np.isnan(labeler.estimate()["low"]).all()

    chosen = labeler.review_items(90, "random")
    for item, sample in chosen.items():
        labeler.gold(item, truth[item], sample=sample)
    table = labeler.estimate(by={item: item.partition("-")[2] for item in truth})
    assert table["group"] == ["alpha", "beta", "gamma"] and table["n_gold"].sum() == 90
    means = np.array([judges.true_mean(system) for system in table["group"]])
    assert ((table["low"] < means) & (means < table["high"])).all()
    more = labeler.review_items(10)
    assert len(more) == 10 and not more.keys() & chosen.keys() and "picked" in more.values()


def test_tags_serve_as_groups_and_a_baseline_gives_differences():
    labeler, truth = Labeler("1..5"), {f"{p}-{s}": level for (p, s), level in judges.TRUTH.items()}
    for prompt, system, judge, score in judges.SCORES:
        labeler.add(f"{prompt}-{system}", judge, score)
    labeler.describe(list(truth), tags=[{"system": system} for _, system in judges.TRUTH])
    for system in ("alpha", "beta", "gamma"):
        for item, sample in labeler.review_items(30, "random", by="system", group=system).items():
            labeler.gold(item, truth[item], sample=sample)
    table = labeler.estimate("system", baseline="beta")
    assert table["group"] == ["alpha", "beta", "gamma"] and table["n_gold"].tolist() == [30] * 3
    gaps = np.array([judges.true_mean(system) - judges.true_mean("beta") for system in table["group"]])
    assert ((table["diff_low"] <= gaps) & (gaps <= table["diff_high"])).all()
    with pytest.raises(InputError, match="the tags are"):
        labeler.estimate("model")


@pytest.mark.parametrize("wrong", ["five", 15, 4.5])
def test_gold_that_is_not_on_the_scale_is_refused_and_never_becomes_a_level(wrong):
    frame = pd.DataFrame({"task": range(40), "worker": "ann", "label": [1, 2, 3, 4] * 10})
    assert list(Aggregator().fit_predict_proba(frame, pd.Series({0: 5})).columns) == [1, 2, 3, 4, 5]
    for model in (Aggregator(), Aggregator("1..5")):
        with pytest.raises(InputError, match="not one of the levels"):
            model.fit(frame, pd.Series({0: 5, 1: wrong}))
    with pytest.raises(InputError, match="not one of the levels"):
        Labeler("1..5").gold("a", wrong)
