"""ICI, against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks.few_shot import run_sklearn_icir
from ec_jax import config_files, fewshot
from ec_jax.training import episodes
from tests import toy

FEATURES, LABELS, _ = toy.make_clusters(600, classes=6, width=24, spread=1.0, noise=0)
CONFIG = config_files.load_config("fewshot", ["--config.fewshot.episodes=12", "--config.fewshot.unlabeled=15"])
SUPPORT, QUERIES, UNLABELED = episodes.sample_episodes(CONFIG, LABELS, 1)
EPISODES = FEATURES[SUPPORT], np.tile(np.arange(5), (12, 1)), FEATURES[QUERIES]


def compute_accuracy(predictions):
    return np.mean(np.take_along_axis(LABELS[SUPPORT], np.asarray(predictions), 1) == LABELS[QUERIES])


def test_support_only_matches_scikit_learn():
    expected = [
        LogisticRegression(C=10, tol=1e-8).fit(normalize(x), y).predict(normalize(q))
        for x, y, q in zip(*EPISODES, strict=True)
    ]
    assert np.mean(np.asarray(fewshot.support_only(*EPISODES, 5)) == expected) > 0.99


def test_ici_matches_a_scikit_learn_implementation():
    actual = np.asarray(fewshot.ici(*EPISODES, 5))
    expected = np.array([run_sklearn_icir(*episode, 5) for episode in zip(*EPISODES, strict=True)])
    assert np.mean(actual == expected) > 0.93
    assert compute_accuracy(actual) == pytest.approx(compute_accuracy(expected), abs=0.02)
    np.testing.assert_array_equal(fewshot.ici(*(array[3] for array in EPISODES), 5), actual[3])


@pytest.mark.parametrize("options", [{"variant": "logistic"}, {"reduction": "pca", "unlabeled": FEATURES[UNLABELED]}])
def test_ici_is_more_accurate_than_support_only(options):
    baseline = compute_accuracy(fewshot.support_only(*EPISODES, 5))
    assert compute_accuracy(fewshot.ici(*EPISODES, 5, **options)) > baseline + 0.05


def test_ici_names_invalid_arguments():
    with pytest.raises(ValueError, match="variant"):
        fewshot.ici(*EPISODES, 5, variant="ICIR")
    with pytest.raises(ValueError, match="queries"):
        fewshot.ici(*EPISODES[:2], EPISODES[2][..., :3], 5)
