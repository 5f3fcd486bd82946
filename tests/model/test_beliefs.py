"""The beliefs are saved as one vector, so saved states and the kernels both rely on its layout."""

import numpy as np
import pytest

from streamrasch.model import model_named
from streamrasch.model.robust import Beliefs, Robust, Weights


@pytest.mark.parametrize(("name", "n_extra"), [("robust", 14 * 6 + 3), ("ordinal", 2), ("rasch", 0)])
def test_the_log_prior_comes_first(name, n_extra):
    model = model_named(name)(5)
    vector = model.first_beliefs()
    assert len(vector) == model.n_states + n_extra
    assert np.array_equal(model.log_prior(vector), vector[: model.n_states])


def test_the_robust_models_parts_keep_their_places():
    # Before any rating, the tempering is its weight, and no worker is known.
    model = Robust(5)
    model.weights = Weights(tempering=0.45, tempering_when_between=0)
    vector = model.first_beliefs()
    parts = Beliefs.from_vector(vector, model.n_states, n_on_scale=14)
    assert np.exp(parts.log_prior).sum() == pytest.approx(1)
    assert parts.truth_given_state.sum(axis=1) == pytest.approx(np.ones(14))
    assert parts.published_prior.sum() == pytest.approx(1)
    assert (parts.tempering_power, parts.exactness, parts.is_known) == pytest.approx((0.45, 2, 0))
    assert vector[-3:] == pytest.approx([0.45, 2, 0])
    assert np.array_equal(parts.to_vector(), vector)
