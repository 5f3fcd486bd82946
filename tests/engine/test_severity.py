import numpy as np
import pytest

from bench.crowds.datasets import Dataset
from bench.crowds.recipes import assign
from streamrasch.core.errors import InputError
from streamrasch.core.events import Event, Events, Op
from streamrasch.model.base import softmax
from tests.stats.jobs import engine_of, job


@pytest.mark.parametrize(("n_levels", "per_item"), [(2, 6), (4, 2), (5, 8)])
def test_the_errors_are_as_large_as_stated(n_levels, per_item):
    random, n_items, n_workers = np.random.default_rng(0), 3000, 100
    thresholds = np.linspace(-1, 1, n_levels - 1) + random.normal(size=(n_workers, n_levels - 1))
    item, worker = assign(random, n_items, n_workers, per_item)
    steps = random.normal(0, 1.5, n_items)[item, None] - thresholds[worker]
    probs = softmax(np.pad(steps.cumsum(axis=1), [(0, 0), (1, 0)]))
    answer = (random.random((len(item), 1)) > probs.cumsum(axis=1)).sum(axis=1)
    table = engine_of(Dataset(n_levels, item, worker, answer, np.zeros(n_items)), model="rasch").severities()
    truth = (thresholds.mean(axis=1) - thresholds.mean())[np.array(table["worker"], int)]
    assert np.corrcoef(truth, table["severity"])[0, 1] > 0.85
    assert 0.8 < np.std((table["severity"] - truth) / table["severity_se"]) < 1.2


def test_a_worker_with_no_ratings_has_none():
    engine = job("rasch")
    engine.apply(Events.of([Event(Op.RATE, "0", "unsure", 5)]))
    engine.settle()
    table = engine.severities()
    assert table["worker"] == engine.worker_table()["worker"]
    assert np.isnan(table["severity_se"]).tolist() == [name == "unsure" for name in table["worker"]]


def test_other_models_have_none():
    with pytest.raises(InputError, match="gives scores"):
        job().severities()
