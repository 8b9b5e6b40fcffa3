"""The cross-fitted classifier, against scikit-learn's ridge regression."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Ridge

from ec_jax.selection import cross_fit, pieces
from tests import toy

KEY = jax.random.key(0)


def test_fit_ridge_models_matches_ridge_on_the_other_folds():
    features, labels, _ = toy.make_clusters(203, 20, width=6)
    among = np.ones(203, bool)

    @jax.jit
    def compute_outputs(features, labels):
        design = cross_fit.DesignMatrix.from_components(pieces.PrincipalComponents(features, jnp.zeros(6)), among, 20)
        folds = cross_fit.assign_folds(features, labels, jnp.array(among), 20, KEY)
        models = cross_fit.fit_ridge_models(design, folds, folds.valid, 20)
        return folds, models.map_blocks(lambda x, _: x, design, folds)

    folds, outputs = jax.device_get(compute_outputs(features, labels))
    assert sorted(folds.rows[folds.valid]) == list(range(203))
    held_out = folds.rows[3][folds.valid[3]]
    train = np.setdiff1d(np.arange(203), held_out)
    weights = 1 / np.bincount(labels)[labels]
    ridge = Ridge(1 / 203).fit(features[train], np.eye(20)[labels[train]], weights[train] / weights[train].sum())
    assert outputs[3][folds.valid[3]] == pytest.approx(ridge.predict(features[held_out]), abs=1e-4)
