"""`ec-jax study`."""

import json

import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from ec_jax import cli, config_files, fewshot, selection
from ec_jax.experiments.studies import figures, influence, runner
from ec_jax.experiments.studies.run import TRAINING_STUDIES, run_studies
from ec_jax.training import episodes
from tests import toy

pytestmark = pytest.mark.usefixtures("default_allocator")


@pytest.mark.parametrize("unlabeled", [0, 4])
def test_conditions_study_matches_the_public_few_shot_functions(unlabeled, tmp_path, capsys):
    features, labels, _ = toy.make_clusters(200, 5, spread=0.8, noise=0)
    np.savez(tmp_path / "novel.npz", features=features, labels=labels)
    changes = {"features": tmp_path / "novel.npz", "episodes": 30, "shots": "(1,)", "ways": 3, "queries": 4}
    overrides = [f"--config.fewshot.{key}={value}" for key, value in (changes | {"unlabeled": unlabeled}).items()]
    overrides.append("--config.fewshot.reduction=pca")
    assert cli.main(["study", "--config=fewshot", f"--out={tmp_path}/out", *overrides]) == 0
    assert "1,035 of 1,164 (88.9%)" in capsys.readouterr().out
    results = json.loads((tmp_path / "out/conditions.json").read_text())["groups"]

    (batch,) = episodes.iterate_episode_batches(config_files.load_config("fewshot", overrides), features, labels, 1)
    pool = batch.unlabeled if unlabeled else batch.queries
    pool_labels = batch.unlabeled_labels if unlabeled else batch.query_labels
    pseudo_labels = np.array(fewshot.support_only(batch.support, batch.support_labels, pool, 3))
    counts = [0] * 5
    for support, points, episode_labels, true_labels in zip(
        batch.support, pool, pseudo_labels, pool_labels, strict=True
    ):
        coordinates = PCA(5).fit_transform(normalize(np.r_[support, points]))
        conditions = selection.recovery_conditions(coordinates, np.r_[:3, episode_labels], np.r_[:3, true_labels], 3)
        counts[
            4 if (episode_labels == true_labels).all() else int(conditions.c1) + int(conditions.c2) + int(conditions.c3)
        ] += 1
    assert [group["episodes"] for group in results] == counts
    assert np.count_nonzero(counts) > 1
    task = batch.support, batch.support_labels, batch.queries, 3
    gains = batch.compute_accuracy(fewshot.ici(*task, unlabeled=batch.unlabeled, reduction="pca"))
    gains -= batch.compute_accuracy(fewshot.support_only(*task))
    assert [sum(group[key] for group in results) for key in ("improved", "worsened")] == [
        sum(gains > 0),
        sum(gains < 0),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("study harms --config quickstart", "Did you mean 'harm'"),
        ("study conditions --config quickstart", "few-shot episodes"),
        ("study --config fewshot --config.fewshot.features=nothing.npz", "is not a file"),
        ("study --config quickstart --config.noise.kind=none", "Add noise"),
    ],
)
def test_study_rejects_invalid_arguments_before_any_run(arguments, message, tmp_path, capsys):
    assert cli.main([*arguments.split(), f"--out={tmp_path}/out"]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_run_studies_plots_every_study_and_caches_training_runs(toy_file, tmp_path, monkeypatch):
    config = toy.make_config(toy_file, "cross_entropy", train__epochs=3, train__batch_size=32)
    results = run_studies(TRAINING_STUDIES, config, tmp_path, quiet=True)
    assert all((tmp_path / f"{name}.png").stat().st_size > 5000 for name in TRAINING_STUDIES)
    never_learned = results["learning_time"]["never_learned"]
    assert never_learned["right label"] < never_learned["wrong label"]
    assert (
        results["influence"]["wrong, learned last"]["mean"] > 0 > results["influence"]["right, learned first"]["mean"]
    )
    monkeypatch.setattr(runner, "Trainer", None)
    assert run_studies(["harm"], config, tmp_path, quiet=True)["harm"] == results["harm"]


def test_compute_distance_ratios_uses_true_class_centroids():
    points = np.array([[0.0], [2.0], [9.0], [11.0]])
    true_labels = np.array([0, 0, 1, 1])
    assert figures.compute_distance_ratios(points, np.array([0, 1, 1, 0]), true_labels).tolist() == [1, 8, 1, 10]


def test_compute_influence_matches_finite_differences_of_retraining():
    x, y, _ = toy.make_clusters(170, 3, width=4, spread=1.5)
    damping = 0.05
    train = (x[:150], y[:150])
    held_out = (x[150:], y[150:])

    def compute_losses(weights, x, y):
        return -log_softmax(x @ weights.reshape(4, 3), axis=1)[np.arange(len(y)), y]

    def fit_weights(sample_weights):
        def compute_objective(weights):
            errors = (softmax(train[0] @ weights.reshape(4, 3), axis=1) - np.eye(3)[train[1]]) * sample_weights[:, None]
            loss = sample_weights @ compute_losses(weights, *train) + damping / 2 * weights @ weights
            return loss, (train[0].T @ errors).ravel() + damping * weights

        return minimize(compute_objective, np.zeros(12), jac=True, tol=1e-12).x

    uniform_weights = np.full(150, 1 / 150)
    weights = np.float32(fit_weights(uniform_weights).reshape(4, 3))
    queries = train[0][:4], train[1][:4]
    scores, residual = influence.compute_influence(
        lambda w, x: jax.numpy.dot(x, w),
        weights,
        training=train,
        held_out=held_out,
        queries=queries,
        damping=damping,
        tolerance=1e-5,
    )
    upweighted, downweighted = (
        [compute_losses(fit_weights(uniform_weights + step * np.eye(150)[i]), *held_out).mean() for i in range(4)]
        for step in (1e-4, -1e-4)
    )
    assert scores == pytest.approx((np.array(upweighted) - downweighted) / 2e-4, rel=0.01, abs=1e-3)
    assert residual < 1e-3
