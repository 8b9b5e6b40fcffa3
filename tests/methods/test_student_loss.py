import math

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from ec_jax.methods import student_loss
from tests.methods.helpers import LABELS, StepRunner
from tests.reference import compute_cross_entropy


def test_compute_logits_matches_normalized_scipy_densities():
    densities = [stats.multivariate_t([0, 0], df=df).pdf([distance**0.5, 0]) for df, distance in ((1, 0.5), (3, 0.2))]
    logits = student_loss.compute_logits(np.array([[0.5, 0.2]]), np.array([[1.0, 3.0]]), width=math.e**2)
    assert logits[0] == pytest.approx(densities / np.linalg.norm(densities), rel=1e-5)


def test_student_loss_step_adds_margin_and_centre_loss():
    runner = StepRunner("student_loss")
    distances = cdist(runner.features[0], runner.params[0]["head_centres"], "cosine")
    squared_radii = distances * (1 + 0.1 * np.eye(4)[LABELS])
    df = runner.params[0]["head_freedom"] ** 2 + 0.1
    # For a t distribution in d dimensions, r² / d follows F(d, df). SciPy's F distribution accepts a fractional d.
    dimensions = math.log(16)
    densities = stats.f.pdf(squared_radii / dimensions, dimensions, df) / squared_radii ** (dimensions / 2 - 1)
    logits = densities / np.linalg.norm(densities, axis=1, keepdims=True)
    expected = compute_cross_entropy(logits, LABELS) + 0.05 * distances[np.arange(8), LABELS]
    assert runner.compute_loss(4) == pytest.approx(expected.mean(), rel=1e-4)
