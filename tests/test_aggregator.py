import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

from streamrasch import Aggregator, InputError, Labeler
from tests.io.samples import crowd, crowd_with_a_copy
from tests.support import ROOT

ROWS, TRUTH = crowd()
FRAME = pd.DataFrame(ROWS, columns=["task", "worker", "label"])
WORDS = ["awful", "poor", "fair", "good", "best"]


def script_for_dawid_skene(make):
    """Uses each result as crowd-kit's documentation shapes it. Returns what the two must share."""
    frame = FRAME.assign(task=FRAME["task"].str[1:].astype(int), note="unused")
    truth = pd.Series({int(task[1:]): level for task, level in TRUTH.items()})
    labels = make().fit_predict(frame)
    assert (labels == truth).mean() > 0.9
    probas = make().fit_predict_proba(frame)
    assert np.allclose(probas.sum(axis=1), 1)
    assert (probas.idxmax(axis=1) == labels).all()
    assert make().fit_predict(frame, pd.Series({0: 5, 999: 1}))[0] == 5

    model = make().fit(frame, true_labels=truth[:10])
    assert model.probas_.loc[3, 4] == pytest.approx(1)
    assert model.priors_[2] == pytest.approx(0.2, abs=0.05)
    assert model.errors_.loc[("w1", 3), 3] > 0.4
    assert np.allclose(model.errors_.groupby("worker").sum(), 1)
    assert model.loss_history_[-1] < 0
    assert len(frame.merge(model.labels_.reset_index(), on="task")["agg_label"]) == len(frame)
    return (
        (labels.name, str(labels.dtype), labels.index.name, labels.index.tolist()),
        (probas.index.name, probas.columns.name, sorted(probas.columns), str(probas.columns.dtype)),
        (model.priors_.name, model.priors_.index.name, list(model.errors_.index.names), model.errors_.shape),
    )


# What crowd-kit 1.4.2's DawidSkene gives. It is too large to install for every run, so a slow test checks these.
RECORDED_SHAPES = (
    ("agg_label", "int64", "task", list(range(60))),
    ("task", "label", [1, 2, 3, 4, 5], "int64"),
    ("prior", "label", ["worker", "label"], (25, 5)),
)
RECORDED_LABELS = pd.Series(
    map(int, "123451234512345123451234512445123451234512345222451234512345"), list(TRUTH)
)


def test_a_script_for_crowd_kit_runs():
    assert script_for_dawid_skene(Aggregator) == RECORDED_SHAPES
    assert (Aggregator().fit_predict(FRAME)[list(TRUTH)] == RECORDED_LABELS).mean() > 0.9


@pytest.mark.slow
def test_crowd_kit_itself_gives_what_is_recorded():
    aggregation = pytest.importorskip("crowdkit.aggregation")
    assert script_for_dawid_skene(lambda: aggregation.DawidSkene(100)) == RECORDED_SHAPES
    assert aggregation.DawidSkene(100).fit_predict(FRAME).to_dict() == RECORDED_LABELS.to_dict()


def test_a_polars_frame_gives_what_a_pandas_frame_does():
    frame = pl.DataFrame(ROWS, ["item", "worker", "label"], orient="row").with_columns(note=0)
    gold = {"task": ["i0", "i1"], "label": [5, None]}
    expected = Aggregator().fit_predict_proba(FRAME, pd.Series({"i0": 5}))
    assert Aggregator().fit_predict_proba(frame, pl.DataFrame(gold)).equals(expected)
    with pytest.raises(InputError, match="columns are: item, label"):
        Aggregator().fit(frame.select("item", "label"))


def test_polars_nulls_and_enums():
    frame = pl.DataFrame({"task": [2**60 + 1, 2**60, None], "worker": list("xyz"), "label": [1, 3, None]})
    assert Aggregator().fit_predict(frame).to_dict().keys() == {2**60 + 1, 2**60}
    assert [(x, type(x)) for x in Aggregator().fit_predict_proba(frame)] == [(1, int), (2, int), (3, int)]
    words = pl.Series(["best", "poor", None])
    assert list(Aggregator().fit_predict_proba(frame.with_columns(label=words.cast(pl.Enum(WORDS))))) == WORDS
    with pytest.raises(InputError, match="cannot be told"):
        Aggregator().fit(frame.with_columns(label=words.cast(pl.Categorical)))


def test_a_clone_has_the_settings_and_no_fit():
    model = Aggregator([1, 2, 3, 4, 5], dont_know=["skip"], model="ordinal").fit(FRAME)
    copy = clone(model)
    assert copy.get_params() == {"levels": [1, 2, 3, 4, 5], "dont_know": ["skip"], "model": "ordinal"}
    assert not hasattr(copy, "labels_")
    assert copy.fit(FRAME).probas_.equals(model.probas_)
    assert len(copy.set_params(levels="0..5").fit(FRAME).priors_) == 6
    for wrong in ({"model": "rasch"}, {"n_iter": 5}):
        with pytest.raises(InputError):
            copy.set_params(**wrong)


@pytest.mark.filterwarnings("ignore:this crowd seldom reaches")
def test_it_agrees_with_the_labeler():
    labeler = Labeler("1..5")
    labeler.update(*zip(*ROWS, strict=True))
    labeler.settle()
    expected = [labeler.posterior(task).probs for task in TRUTH]
    assert np.allclose(Aggregator().fit_predict_proba(FRAME), expected, atol=1e-6)


def test_an_ordered_categorical_gives_the_levels():
    column = pd.Categorical.from_codes(FRAME["label"] - 1, [*WORDS, "unheard of"], ordered=True)
    model = Aggregator().fit(FRAME.assign(label=column))
    assert list(model.probas_) == [*WORDS, "unheard of"]
    assert model.labels_.dtype == column.dtype
    assert model.labels_["i4"] == "best"


def test_words_are_never_ordered_by_guess():
    frame = FRAME.assign(label=[WORDS[level - 1] for level in FRAME["label"]])
    for words in (frame, frame.astype({"label": "category"})):
        with pytest.raises(InputError, match=r"'awful'.*ordered categorical"):
            Aggregator().fit(words)
    assert Aggregator(WORDS).fit_predict(frame)["i0"] == "awful"


@pytest.mark.parametrize(
    ("labels", "levels", "columns"),
    [
        ([1, 2, 5, 5], None, [1, 2, 3, 4, 5]),
        ([10, 20, 30, 30], None, list(range(10, 31))),
        ([1.0, 3.0, None, 3.0], None, [1.0, 2.0, 3.0]),
        (["2/5", "3/5", "4 - Agree", "2/5"], None, [2, 3, 4, 5]),
        (["1", "2", "3/5", "1"], None, ["1", "2", "3", "4", "5"]),
        ([0, 500, 1000, 0], None, [0, 500, 1000]),
        ([0.5, 1.0, None, 2.0], None, [0.5, 1.0, 2.0]),
        (["10", "9", "idk", ""], None, ["9", "10"]),
        ([True, False, True, True], None, [False, True]),
        (pd.array([1, None, 3, 3], "Int64"), None, [1, 2, 3]),
        ([2, 2, 2, 2], "1,2,3", [1, 2, 3]),
        ([True, False, True, True], [False, True], [False, True]),
    ],
)
def test_levels_keep_the_labels_type(labels, levels, columns):
    frame = pd.DataFrame({"task": list("aabb"), "worker": list("xyxy"), "label": labels})
    found = list(Aggregator(levels).fit_predict_proba(frame))
    assert [(x, type(x)) for x in found] == [(x, type(x)) for x in columns]


def test_a_stray_word_is_left_out_with_a_warning_only_from_an_inferred_scale():
    frame = pd.DataFrame({"task": range(31), "worker": "w", "label": [1, 2] * 15 + ["oops"]})
    with pytest.warns(UserWarning, match="1 rating.* left out.*'oops'"):
        assert Aggregator().fit_predict(frame).tolist() == [1, 2] * 15
    with pytest.raises(InputError, match="oops"):
        Aggregator("1..2").fit(frame)


def test_tasks_of_any_type_come_back_as_they_went_in():
    tasks = [7, "7", ("a", 1), 2.5]
    frame = pd.DataFrame({"task": tasks, "worker": 1, "label": [1, 2, 3, 3]})
    assert Aggregator().fit_predict(frame).index.tolist() == tasks


def test_partial_fit_in_pieces_is_fit():
    model = Aggregator("1..5")
    for start in range(0, len(FRAME), 70):
        assert len(model.partial_fit(FRAME[start : start + 70]).labels_) == min(start // 5 + 14, 60)
    assert model.settle().probas_.equals(Aggregator().fit(FRAME).probas_)
    assert model.workers_.loc["w0", "n_ratings"] == 60


def test_gold_waits_for_its_task():
    model = Aggregator("1..5").partial_fit(FRAME[:5], pd.Series({"i1": 5}))
    assert list(model.labels_.index) == ["i0"]
    assert model.partial_fit(FRAME[5:]).labels_["i1"] == 5


def test_a_sample_is_one_word_or_a_word_for_each_task():
    gold = pd.Series({task: min(level + 1, 5) for task, level in list(TRUTH.items())[:20]})

    def probas(sample):
        return Aggregator().fit_predict_proba(FRAME, gold, sample=sample)

    random, picked = probas("random"), probas("picked")
    assert not np.allclose(random, picked, atol=0.05)
    assert probas(pd.Series("picked", gold.index)).equals(picked)
    assert probas(pd.Series({"i0": None, "absent": "picked"})).equals(probas(None))
    waiting = Aggregator("1..5").partial_fit(FRAME[:0], gold, sample="picked")
    assert waiting.partial_fit(FRAME).settle().probas_.equals(picked)


def test_a_bad_sample_changes_nothing():
    model = Aggregator().fit(FRAME)
    with pytest.raises(InputError, match="not 'lucky'"):
        model.partial_fit(FRAME[:3].assign(task="new"), pd.Series({"i0": 5}), sample="lucky")
    assert "new" not in model.settle().labels_ and model.labels_["i0"] == 1


def test_a_copied_worker_is_named_as_they_went_in():
    frame = pd.DataFrame(crowd_with_a_copy(), columns=["task", "worker", "label"])
    frame["worker"] = pd.factorize(frame["worker"])[0] + 70
    copies = Aggregator().fit(frame).workers_["copies"]
    assert copies.loc[71:].tolist() == [None] * 4 + [70]
    assert not isinstance(copies[75], float)


def test_a_bad_frame_changes_nothing():
    model = Aggregator().fit(FRAME)
    before = model.probas_.copy()
    new = FRAME[:3].assign(task="new")
    for frame, cause in [
        (new.assign(label=[1, 2, 9]), "9 is not one of the levels 1..5"),
        (new.assign(worker=["a", None, "b"]), "worker is missing in the row 1"),
        (new.drop(columns="label"), "columns are: task, worker"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.partial_fit(frame)
    assert model.settle().probas_.equals(before)


def test_no_rows_and_no_fit():
    assert not hasattr(Aggregator(), "labels_")
    for model in (Aggregator().fit(FRAME[:0]), Aggregator("1..5").fit(FRAME[:0])):
        assert (
            model.labels_.empty and model.probas_.empty and model.errors_.empty and model.priors_.isna().all()
        )


def test_pandas_is_optional():
    script = "import sys; sys.modules['pandas'] = None; from streamrasch import *; Aggregator('1..5')"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def test_what_is_not_a_frame_or_a_series_is_named():
    columns = {"task": ["a", "b"], "worker": ["w", "w"], "label": [1, 2]}
    with pytest.raises(InputError, match="DataFrame, not dict"):
        Aggregator().fit(columns)
    with pytest.raises(InputError, match="Series indexed by task, not DataFrame"):
        Aggregator().fit(pd.DataFrame(columns), pd.DataFrame(columns))


@pytest.mark.parametrize("levels", [[1, 2, 3], ["low", "mid", "high"]])
def test_a_task_off_the_scale_has_no_label(levels):
    answers = [levels[0]] * 4 + ["dont_know"] * 4 + [levels[2]] * 4
    frame = pd.DataFrame(
        {"task": np.repeat(["a", "b", "c"], 4), "worker": list("wxyz") * 3, "label": answers}
    )
    model = Aggregator(levels).fit(frame, pd.Series({"c": "dont_know"}))
    assert model.labels_.isna().tolist() == [False, True, True]
    assert str(model.labels_["a"]) == str(levels[0])
    assert model.priors_.tolist() == pytest.approx(model.probas_.loc["a"].tolist())


PRED_PROBS = pd.DataFrame(
    0.05 + 0.75 * np.eye(5)[np.array(list(TRUTH.values())) - 1], list(TRUTH), range(1, 6)
)


def test_pred_probs_lower_the_error_however_their_columns_are_given():
    thin, truth = FRAME.groupby("task").head(2), pd.Series(TRUTH)
    alone, model = Aggregator().fit(thin), Aggregator().fit(thin, pred_probs=PRED_PROBS)
    assert alone.prediction_weight_ is None and model.prediction_weight_ > 0.8
    assert (model.labels_ != truth).mean() < (alone.labels_ != truth).mean() / 2
    as_in_a_file = PRED_PROBS.add_prefix("p_").rename_axis("task")
    for same in (PRED_PROBS.iloc[:, ::-1], as_in_a_file, pl.from_pandas(as_in_a_file.reset_index())):
        assert Aggregator().fit_predict_proba(thin, pred_probs=same).equals(model.probas_)


def test_pred_probs_that_lost_their_index_are_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="index it by task"):
        Aggregator().fit(FRAME, pred_probs=PRED_PROBS.set_axis(-1 - np.arange(len(PRED_PROBS))))


def test_a_task_with_a_prediction_and_gold_waits_for_its_rating():
    first = next(iter(TRUTH))
    model = Aggregator().fit(FRAME[FRAME["task"] != first], pd.Series({first: 2}), pred_probs=PRED_PROBS)
    assert first not in model.labels_
    assert model.partial_fit(FRAME[FRAME["task"] == first]).probas_.loc[first, 2] == 1


@pytest.mark.parametrize(
    ("pred_probs", "message"),
    [
        (PRED_PROBS.to_numpy(), "DataFrame indexed by task, not ndarray"),
        (PRED_PROBS.iloc[:, 1:], "one column for each of the levels"),
        (pd.concat([PRED_PROBS, PRED_PROBS]), "a task of its own"),
        (PRED_PROBS - 0.1, "for the task .* not negative"),
        (PRED_PROBS.replace(0.05, np.nan), "finite"),
        (PRED_PROBS.astype(object).replace(0.05, "low"), "not .low."),
    ],
)
def test_bad_pred_probs_are_refused_and_change_nothing(pred_probs, message):
    model = Aggregator().fit(FRAME[:100])
    before = model.probas_
    with pytest.raises(InputError, match=message):
        model.partial_fit(FRAME[100:], pred_probs=pred_probs)
    assert model.settle().probas_.equals(before)
