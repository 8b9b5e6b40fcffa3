import numpy as np
import pytest

from ec_jax.methods import vog
from tests.toy import make_selector_context


def test_vog_scores_are_standardized_within_each_class():
    deviations = np.array([1.0, 3.0, 10.0, 20.0])
    gradients = np.stack([5 - deviations, 5 + deviations])[..., None]
    moments = vog.Moments(gradients.sum(0), np.square(gradients).sum(0))
    scores = vog.compute_scores(moments, 2, make_selector_context([0, 0, 1, 1]), 2)
    assert scores == pytest.approx(np.array([-1, 1, -1, 1]), abs=1e-4)
