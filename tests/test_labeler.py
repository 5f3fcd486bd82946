import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import streamrasch
from streamrasch import InputError, Labeler, NotFound
from tests.engine.crowds import crowd
from tests.io import samples
from tests.support import ROOT

AGES = ["child", "teen", "adult"]

# Whether these crowds reach the default target is beside the point of most tests here.
pytestmark = pytest.mark.filterwarnings("ignore:this crowd seldom reaches")


def trained(**options):
    events, labeler = crowd(), Labeler("0..4", **options)
    labeler.update(events.item.texts(), events.worker.texts(), events.answer)
    labeler.settle()
    return labeler


def test_a_posterior_has_the_declared_levels():
    labeler = Labeler(levels=AGES)
    labeler.add("photo-17", "w3", " Teen ")
    labeler.add("photo-17", "w4", "don't know")
    posterior = labeler.posterior("photo-17")
    assert (posterior.label, posterior.levels) == ("teen", tuple(AGES))
    assert (posterior.n_ratings, posterior.n_dont_know, posterior.status) == (1, 1, "open")
    assert posterior.probs.sum() == pytest.approx(1)
    assert posterior.confidence == posterior.probs[1]
    assert posterior.expected == pytest.approx(posterior.probs @ [0, 1, 2])


@pytest.mark.parametrize("shape", [list, tuple, iter, np.array, pd.Series, lambda x: np.array(x, float)])
def test_any_kind_of_column_gives_what_single_ratings_give(shape):
    items, workers, labels = [7, 7, 8, 8, 7], [1, 2, 1, 2, 1], [2, 3, 5, 5, 3]
    one_by_one, at_once = Labeler(range(1, 6)), Labeler(range(1, 6))
    for item, worker, label in zip(items, workers, labels, strict=True):
        one_by_one.add(str(item), str(worker), str(label))
    at_once.update(shape(items), shape(workers), shape(labels))
    assert pd.DataFrame(at_once.labels()).equals(pd.DataFrame(one_by_one.labels()))
    assert at_once.posterior(7).label == 3


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ((["a", "b"], ["w", "w"], [1, 9]), "at position 1, the label 9 is not one of the levels 1..5"),
        ((["a", "b"], ["w", "w"], np.array([1, 9])), "at position 1, the label .*9"),
        ((["a", "b"], ["w", "w"], [1, None]), "at position 1, the label None"),
        ((["a", ""], ["w", "w"], [1, 2]), "at position 1, the item is missing"),
        ((["a", "b"], ["w", float("nan")], [1, 2]), "at position 1, the worker must be text"),
        ((["a", "b" * 5000], ["w", "w"], [1, 2]), "the limit is 4096"),
        ((["a", "b"], ["w"], [1, 2]), "the lengths differ"),
        (({"a", "b"}, ["w", "w"], [1, 2]), "not a set"),
        ((["a", "b"], ["w", "w"], np.ma.array([1, 2], mask=[0, 1])), "at position 1, the label None"),
        (("a", "w", 1), "`add` takes a single rating"),
    ],
)
def test_a_bad_update_says_where_and_takes_nothing(columns, message):
    labeler = Labeler("1..5")
    with pytest.raises(InputError, match=message):
        labeler.update(*columns)
    assert len(labeler) == 0


@pytest.mark.parametrize("levels", ["a", "1..1", "5..1", "a,,b", "4,4.0", "Low,low", "0..999999999999", []])
def test_bad_levels_are_refused(levels):
    with pytest.raises(InputError, match="level"):
        Labeler(levels)


@pytest.mark.parametrize("levels", [5, {"low", "high"}, [1, None], [1, np.nan], "1,2,...,5", "ok,off_scale"])
def test_levels_that_would_be_misread_are_refused(levels):
    with pytest.raises(InputError, match="level"):
        Labeler(levels)


def test_brackets_round_a_list_are_dropped_but_intervals_keep_theirs():
    assert Labeler('["low", "high"]').levels == Labeler("[low,high]").levels == ("low", "high")
    assert Labeler("[0-2),[2-5]").levels == ("[0-2)", "[2-5]")


def test_a_lone_number_may_mean_dont_know_and_a_decimal_is_a_number():
    labeler = Labeler("1..5", dont_know=-1)
    labeler.update(["a", "a"], ["w1", "w2"], [-1, Decimal("4.0")])
    assert (labeler.posterior("a").label, labeler.posterior("a").n_dont_know) == (4, 1)


@pytest.mark.parametrize("ts", [[[1], [2]], [[1], [2, 3]], [1, None], [1, -1]])
def test_bad_times_are_refused(ts):
    with pytest.raises(InputError, match="milliseconds"):
        Labeler("1..5").update(["a", "b"], ["w", "w"], [1, 2], ts=ts)


def test_odd_ids_stay_apart_and_can_be_looked_up():
    ids, labeler = ["007", "7", "NA", "<script>", "a/b", "=1+1", "a\0b", "a", "é", "日本"], Labeler(AGES)
    labeler.update(ids, ids, ["teen"] * len(ids))
    assert labeler.labels()["item"] == labeler.workers()["worker"] == ids
    assert [labeler.explain(item)[0].worker for item in ids] == ids


def test_asking_for_the_unknown_stores_nothing():
    labeler = Labeler(AGES)
    for ask in (labeler.posterior, labeler.explain):
        with pytest.raises(NotFound, match="the item 'x' was not found"):
            ask("x")
    assert (
        labeler.next_items(3, worker="nobody")
        == labeler.labels()["item"]
        == labeler.workers()["worker"]
        == []
    )
    assert "x" not in labeler


def test_undo_methods():
    labeler = Labeler(AGES)
    labeler.update(["a"] * 3, ["w1", "w2", "w3"], ["teen"] * 3, ts=[10, 20, 30])
    labeler.retract("a", "w1")
    labeler.ban("w2", since=25)
    labeler.ban("w3")
    assert [(vote.worker, vote.in_force) for vote in labeler.explain("a")] == [("w2", True), ("w3", False)]
    labeler.unban("w3")
    labeler.gold("a", "adult")
    assert (labeler.posterior("a").status, labeler.posterior("a").probs.tolist()) == ("gold", [0, 0, 1])
    labeler.gold("a", None)
    assert (labeler.posterior("a").label, labeler.posterior("a").n_ratings) == ("teen", 2)
    labeler.forget("a")
    assert "a" not in labeler


def test_status_follows_the_target_and_the_most_ratings():
    labeler = trained(target=0.7, max_ratings=6)
    for worker, split in enumerate([1, 2, 1, 2, 0, 3]):
        labeler.add("easy", f"w{worker}", 4)
        labeler.add("hard", f"w{worker}", split)
    assert [labeler.posterior(item).status for item in ("easy", "hard")] == ["done", "needs_expert"]
    labeler.retract("hard", "w0")
    labeler.retract("hard", "w1")
    assert labeler.posterior("hard").status == "open"


def test_an_explanation_is_what_retracting_the_vote_would_undo():
    labeler = trained()
    before, vote = labeler.posterior("i3"), labeler.explain("i3")[0]
    labeler.retract("i3", vote.worker)
    after = labeler.posterior("i3")
    assert vote.shift == pytest.approx(before.expected - after.expected, abs=1e-3)
    assert vote.support == pytest.approx(before.confidence - after.probs[before.label], abs=1e-3)


def test_next_items_are_open_doubtful_and_new_to_the_worker():
    labeler = trained()
    labeler.add("barely-rated", "w0", 2)
    chosen = labeler.next_items(20)
    assert len(chosen) == 20
    assert chosen[0] == "barely-rated"
    assert {labeler.posterior(item).status for item in chosen} == {"open"}
    labeler.ban("w0")
    for item in labeler.next_items(1000, worker="w0"):
        assert "w0" not in [vote.worker for vote in labeler.explain(item)]


def test_rasch_gives_scores_and_ranks():
    labeler = trained(model="rasch")
    table = labeler.labels()
    assert list(table) == [
        "item",
        "score",
        "se",
        "percentile",
        "decile",
        "n_ratings",
        "n_dont_know",
        "finished",
    ]
    assert np.bincount(table["decile"])[1:].tolist() == pytest.approx([60] * 10, abs=2)
    assert labeler.posterior(table["item"][0]).score == pytest.approx(table["score"][0], abs=1e-5)
    assert len(labeler.next_items(3)) == 3


def test_a_loaded_labeler_goes_on_exactly_as_the_saved_one(tmp_path):
    saved = trained(dont_know=["skip"], target=0.8)
    saved.save(tmp_path / "state")
    loaded = Labeler.load(tmp_path / "state")
    for labeler in (saved, loaded):
        labeler.add("new", "w1", 3)
        labeler.add("new", "w2", "skip")
        labeler.settle()
    assert pd.DataFrame(loaded.labels()).equals(pd.DataFrame(saved.labels()))
    with pytest.raises(InputError, match="holds no checkpoint"):
        Labeler.load(tmp_path)


@pytest.mark.parametrize("model", ["robust", "ordinal", "rasch"])
@pytest.mark.parametrize("size", [2, 101])
def test_the_smallest_and_largest_scales_work(model, size):
    labeler = Labeler(range(size), model=model)
    labeler.update([1, 1, 2, 2], [1, 2, 1, 2], [0, 0, size - 1, size - 1])
    labeler.settle()
    low, high = labeler.labels()["score" if model == "rasch" else "expected"]
    assert low < high


def test_importing_loads_no_kafka_client_and_no_pandas():
    code = "import sys; from streamrasch import *; print({'kafka', 'confluent_kafka', 'pandas'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT).stdout
        == "set()\n"
    )
    assert "Labeler" in streamrasch.__all__


def test_an_item_is_offered_until_it_is_surely_off_the_scale():
    labeler, offered = trained(max_ratings=30), []
    for worker in range(12):
        labeler.add("odd", f"w{worker}", "idk")
        if labeler.posterior("odd").status == "off_scale":
            offered.append("odd" in labeler.next_items(1000))
    assert (offered[0], offered[-1]) == (True, False)


@pytest.mark.parametrize("model", ["robust", "ordinal", "rasch"])
def test_next_items_are_exactly_those_that_are_not_finished(model):
    labeler = trained(model=model, max_ratings=6, target=0.8)
    labeler.update([f"i{n}" for n in range(100)] + ["new"], ["extra"] * 101, [2] * 101)
    offered, table = labeler.next_items(1000), labeler.labels()
    assert set(offered) == set(np.array(table["item"])[~table["finished"]])
    assert "new" in offered and "i0" not in offered
    assert labeler.posterior("i0").finished is True and labeler.posterior("new").finished is False


def test_gold_is_finished_and_an_item_without_votes_is_not():
    labeler = Labeler(AGES)
    labeler.gold("a", "teen")
    assert (labeler.posterior("a").finished, labeler.next_items(1)) == (True, [])
    labeler.gold("a", None)
    assert (labeler.posterior("a").finished, labeler.next_items(1)) == (False, ["a"])


def test_random_gold_corrects_the_whole_job_more_than_picked_gold_does():
    truth = {f"i{n}": n % 4 + 1 for n in range(120)}
    ratings = [(item, f"w{w}", level + 1) for item, level in truth.items() for w in range(5)]

    def belief_in_the_truth(sample):
        labeler = Labeler("1..5")
        labeler.update(*zip(*ratings, strict=True))
        for item in list(truth)[:16]:
            labeler.gold(item, truth[item], sample=sample)
        labeler.settle()
        assert labeler.posterior("i0").status == "gold"
        return np.mean([labeler.posterior(item).probs[truth[item] - 1] for item in list(truth)[-4:]])

    assert belief_in_the_truth("random") > belief_in_the_truth("picked") + 0.1


def test_a_bad_sample_is_refused():
    labeler = Labeler(AGES)
    with pytest.raises(InputError, match="random, picked or empty, not 'lucky'"):
        labeler.gold("a", "teen", sample="lucky")
    assert "a" not in labeler


def test_settling_warns_once_of_a_target_out_of_reach():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trained(target=0.3, max_ratings=5)
        trained(target=0.999, max_ratings=5).settle()
    (warning,) = caught
    assert "seldom reaches the target of 0.999" in str(warning.message)
    assert (warning.category, warning.filename) == (UserWarning, __file__)


def test_the_worker_report_names_whom_a_worker_copies():
    labeler = Labeler("1..5")
    labeler.update(*zip(*samples.crowd_with_a_copy(), strict=True))
    labeler.settle()
    assert labeler.workers()["copies"][1:] == [None] * 4 + ["w0"]


def test_threads_lose_no_ratings():
    labeler = Labeler("1..5")

    def rate(worker):
        for n in range(5000):
            labeler.add(n, worker, n % 5 + 1)
            if n % 500 == 0:
                labeler.update([n], [f"also {worker}"], [1])
                assert labeler.posterior(n).n_ratings >= 2

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(rate, range(4)))
    assert labeler.labels()["n_ratings"].sum() == 4 * 5010


def test_a_program_may_save_over_its_earlier_run_but_not_over_other_levels(tmp_path):
    trained().save(tmp_path)
    trained(model="ordinal").save(tmp_path)
    with pytest.raises(InputError, match=r"holds a state with the levels 0\.\.4"):
        Labeler(AGES).save(tmp_path)
    assert len(Labeler.load(tmp_path)) == 600


def test_saving_after_a_forget_leaves_the_id_in_no_file(tmp_path):
    labeler = Labeler(AGES)
    labeler.add("alice@example.com", "w1", "teen")
    labeler.save(tmp_path)
    labeler.forget("alice@example.com")
    labeler.save(tmp_path)
    assert [b"alice" in path.read_bytes() for path in tmp_path.glob("*.ckpt")] == [False, False]


def test_an_item_off_the_scale_or_unrated_has_no_label():
    labeler = trained()
    labeler.update(["skipped"] * 10, [f"w{n}" for n in range(10)], ["dont_know"] * 10)
    labeler.gold("i0", "dont_know")
    labeler.add("emptied", "w1", 2)
    labeler.retract("emptied", "w1")
    table = pd.DataFrame(labeler.labels()).set_index("item")
    without = {"i0": "gold", "skipped": "off_scale", "emptied": "unrated"}
    assert table["status"][table["label"].isna()].to_dict() == without
    assert table["confidence"].isna().equals(table["label"].isna())
    assert [labeler.posterior(item).label for item in without] == [None] * 3
