import jax
import numpy as np
import pytest
from scipy import integrate, stats

from ec_jax.methods import csgn
from tests.methods.helpers import StepRunner


def test_compute_gaussian_kl_matches_numerical_integral():
    posterior = stats.norm(0.5, 2)
    prior = stats.norm(-1, 0.7)
    expected, _ = integrate.quad(lambda x: posterior.pdf(x) * (posterior.logpdf(x) - prior.logpdf(x)), -30, 30)
    assert csgn.compute_gaussian_kl(0.5, np.log(4), -1, np.log(0.49)) == pytest.approx(expected, rel=1e-4)


def test_csgn_autoencoders_train_from_first_step_and_affect_networks_after_warmup():
    runners = [StepRunner("csgn"), StepRunner("dividemix")]
    trust = np.ones((103, 2), np.float32)

    def compute_max_difference(step):
        weights, baseline = (runner.run_step(step, trust=trust).learner.weights for runner in runners)
        assert (weights["memory"][0]["params"]["masks"] != 1).all()
        differences = jax.tree.map(lambda a, b: np.abs(a - b).max(), weights["params"], baseline["params"])
        return max(jax.tree.leaves(differences))

    assert compute_max_difference(0) < 1e-6
    assert compute_max_difference(4) > 1e-5
