"""The recovery conditions, against the explicit matrices of the theorem."""

import jax
import numpy as np
import pytest

from ec_jax import selection


@pytest.mark.parametrize(("noise_std", "num_wrong"), [(0.02, 1), (0.5, 4), (0.5, 25)])
def test_recovery_conditions_match_the_explicit_matrices(noise_std, num_wrong):
    rng = np.random.default_rng(0)
    true_labels = np.arange(60) % 3
    features = np.eye(3)[true_labels] + noise_std * rng.standard_normal((60, 3))
    labels = np.where(np.arange(60) < num_wrong, (true_labels + 1) % 3, true_labels)
    result = jax.device_get(selection.recovery_conditions(features, labels, true_labels, 3))

    projection = np.eye(60) - features @ np.linalg.pinv(features)
    design = np.kron(np.eye(3), projection)
    errors = (np.eye(3)[labels] - np.eye(3)[true_labels]).T.ravel()
    noisy = design[:, errors != 0]
    clean = design[:, errors == 0]
    inverse = np.linalg.inv(noisy.T @ noisy)
    c_min = np.linalg.eigvalsh(noisy.T @ noisy)[0]
    eta = 1 - np.abs(clean.T @ noisy @ inverse).sum(1).max()
    assert (result.min_eigenvalue, result.eta) == pytest.approx((c_min, eta), abs=1e-4)
    assert (bool(result.c1), bool(result.c2), bool(result.c3)) == (True, num_wrong < 25, num_wrong == 1)
    if eta > 0:
        mu = np.square(clean).sum(0).max()
        sigma = np.sqrt(np.mean(np.square(projection @ np.eye(3)[true_labels])))
        penalty = 2 * sigma * np.sqrt(mu) / eta * np.sqrt(np.log(180))
        h = penalty * eta / np.sqrt(c_min * mu) + penalty * np.abs(inverse @ errors[errors != 0]).max()
        assert result.needed_error == pytest.approx(h, rel=1e-3)
