import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from ec_jax.methods import dividemix
from tests import toy


def test_estimate_clean_probability_matches_scikit_learn():
    rng = np.random.default_rng(0)
    losses = np.r_[rng.normal(0.5, 0.2, 120), rng.normal(2.5, 0.5, 80)]
    scaled = ((losses - losses.min()) / np.ptp(losses))[:, None]
    mixture = GaussianMixture(2, reg_covar=5e-4, tol=1e-6, random_state=0).fit(scaled)
    actual = dividemix.estimate_clean_probability(jnp.append(losses, 99.0), jnp.arange(201) < 200)[:200]
    assert actual == pytest.approx(mixture.predict_proba(scaled)[:, mixture.means_.argmin()], abs=0.01)


def test_estimate_label_trust_equals_mixture_posterior_for_balanced_classes():
    losses = jnp.array(np.random.default_rng(0).exponential(size=200))
    among = jnp.ones(200, bool)
    trust = dividemix.estimate_label_trust(losses, jnp.arange(200) % 4, among, 4)
    np.testing.assert_array_equal(trust, dividemix.estimate_clean_probability(losses, among))


def test_dividemix_keeps_small_class_on_clean_data(tmp_path):
    images, labels = toy.make_images(600)
    indices = np.r_[np.flatnonzero(labels == 0)[:150], np.flatnonzero(labels == 1)[:50]]
    np.savez(tmp_path / "data.npz", images=images[indices], labels=labels[indices])
    toy.run_training(toy.make_config(tmp_path / "data.npz", "dividemix", noise__kind="none"), tmp_path / "run")
    rows = toy.read_examples(tmp_path / "run")
    for label in "01":
        assert np.mean([row["keep"] == "true" for row in rows if row["given_label"] == label]) > 0.7
