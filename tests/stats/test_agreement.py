from dataclasses import replace

import krippendorff
import numpy as np
import pytest

from bench.crowds.recipes import rounded
from bench.crowds.scales import SKEWED, alpha_coverage
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from streamrasch.stats import alpha
from tests.stats.jobs import LENIENT, TRUTH, engine_of, job, partitions


@pytest.mark.parametrize("kept", [1, 0.4])
def test_it_agrees_with_the_krippendorff_package(kept):
    random, values = np.random.default_rng(0), [1, 2, 4, 8, 9]
    data = rounded(TRUTH, noise=0.8, n_workers=5)
    data = data.take(random.random(len(data.item)) < kept)
    data = replace(data, answer=np.where(random.random(len(data.item)) < (1 - kept) / 6, 5, data.answer))
    matrix = np.full((5, len(TRUTH)), np.nan)
    matrix[data.worker, data.item] = np.take([*values, np.nan], data.answer)
    theirs = krippendorff.alpha(matrix, level_of_measurement="ordinal")
    assert alpha([engine_of(data, values)]).value == pytest.approx(theirs, abs=1e-9)


def test_the_interval_holds_the_alpha_of_all_items():
    data = rounded(np.tile(TRUTH, 16), noise=0.8, per_item=3)

    def alpha_of(part):
        engine = Engine(Scale(range(5)))
        engine.apply(part.events())
        return alpha([engine])

    whole = alpha_of(data).value
    parts = [alpha_of(data.take(data.item // 80 == part)) for part in range(100)]
    assert 90 <= sum(part.low < whole < part.high for part in parts) <= 99


@pytest.mark.parametrize("crowd", SKEWED)
def test_the_interval_holds_on_30_skewed_items(crowd):
    held, width = alpha_coverage(SKEWED[crowd], n_items=30, n_draws=200)
    assert held >= 0.91 and width < 1


def test_partitions_give_the_same():
    assert alpha(partitions()) == pytest.approx(alpha([job()]))


def test_where_it_is_not_defined():
    assert np.isnan(alpha([engine_of(LENIENT.first(1))]).value)
    assert np.isnan(alpha([engine_of(rounded(TRUTH * 0, noise=0))]).value)
    perfect = alpha([engine_of(rounded(TRUTH, noise=0))])
    assert perfect.value == perfect.high == 1 and 0.95 < perfect.low < 1
