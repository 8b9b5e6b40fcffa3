"""The `relabel` method in the training loop."""

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import ec_jax
from ec_jax import selection
from ec_jax.data.batch import Batch
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.recipes import StepCounter
from ec_jax.training.build import build_stages
from tests import reference, toy
from tests.reference import INPUTS, LABELS, fetch_float64, forward_small_cnn


def test_relabel_step_takes_targets_and_batch_statistics_from_ema():
    steps, loader, state = reference.build_training_steps("relabel")
    advice = {"keep": np.ones(103, bool), "memorising": np.zeros(103, np.float32)}
    state = state._replace(advice=steps.devices.put_examples(advice))
    state = reference.train_on_rows(steps, loader, state, np.arange(16))
    before = fetch_float64(state.learner)
    old = before.weights
    new = fetch_float64(reference.train_on_rows(steps, loader, state, np.arange(20, 28)).learner.weights)
    inputs = INPUTS[20:28]
    labels = LABELS[20:28]
    teacher_logits = forward_small_cnn(old["averages"][0], inputs)[0]
    memory, targets = jax.jit(selection.relabel)(old["memory"], teacher_logits, labels, progress=0.5, num_examples=32)
    assert np.abs(targets - np.eye(4)[labels]).max() > 0.01

    def compute_loss(params):
        return -(np.float64(targets) * log_softmax(forward_small_cnn(params, inputs)[0], 1)).sum(1).mean()

    reference.assert_sgd_step(compute_loss, old["params"][0], new["params"][0], before.optimizer[1].trace[0], 2)
    np.testing.assert_allclose(new["memory"].counts, memory.counts, atol=1e-4)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(inputs[..., 0], ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    batch_mean = np.einsum("nhwij,ijd->d", windows, old["averages"][0]["conv1"]["kernel"][:, :, 0]) / (8 * 64)
    old_mean, new_mean = (weights["stats"][0]["conv1"]["norm"]["mean"] for weights in (old, new))
    np.testing.assert_allclose(new_mean, 0.9 * old_mean + 0.1 * batch_mean, atol=1e-6)


def test_relabel_reports_noise_rate_confusions_scores_and_suggestions(tmp_path):
    images, labels = toy.make_images(603)
    path = toy.save_dataset(tmp_path / "data.npz", images=images, labels=labels)
    overrides = {
        "train__optimizer": "muon",
        "train__schedule": "triangle",
        "augment__strong_fraction": 0.25,
        "train__muon__learning_rate": 0.01,
    }
    config = toy.make_config(path, "relabel", noise__kind="pairflip", train__epochs=10, **overrides)
    summary = toy.run_training(config, tmp_path, num_devices=2)
    rows = toy.read_examples(tmp_path)
    assert summary["noise_rate_estimated"]
    assert summary["assumed_noise_rate"] == pytest.approx(summary["train_noise_rate"], abs=0.05)
    assert np.mean([row["suggested_label"] == row["true_label"] for row in rows]) > 0.93
    assert all((float(row["score"]) <= 0.5) == (row["keep"] == "true") for row in rows)
    assert all((row["suggested_label"] == row["given_label"]) == (row["keep"] == "true") for row in rows)
    top_confusions = {(pair["suggested"], pair["given"]) for pair in summary["confusions"][:4]}
    assert top_confusions == set(zip("0123", "1230", strict=True))
    assert sum(pair["size"] for pair in summary["confusions"]) == summary["num_train"] - summary["num_kept"]
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("Confusions", "Labels that are probably wrong", "score 0.9"))


def test_relabel_keeps_all_labels_of_clean_data(toy_file, tmp_path):
    summary = toy.run_training(toy.make_config(toy_file, "relabel", noise__rate=0.0), tmp_path)
    assert summary["num_kept"] == summary["num_train"]
    assert summary["assumed_noise_rate"] < 0.01


def test_relabel_teacher_never_trains_on_its_fold():
    preprocessing = Preprocessing((4,), (0.0,), (1.0,))
    config = toy.make_config("", "relabel", model__name="mlp", model__width=1)
    (stage,) = build_stages(config, preprocessing, 3, None, "cpu", num_examples=12)
    learner = jax.jit(stage.recipe.init)(jax.random.key(0))
    folds = np.arange(12) % 3
    advice = {"keep": np.ones(12, bool), "memorising": np.zeros(12), "fold": folds}
    inputs = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
    step = jax.jit(stage.recipe.step)

    def train_heads(labels):
        batch = Batch(inputs, labels, np.arange(12), np.ones(12, bool), advice)
        weights = step(learner, batch, StepCounter(0, 1, 10), jax.random.key(1))[0].weights
        return [params["head"]["kernel"] for params in weights["params"]]

    pairs = zip(train_heads(np.zeros(12, int)), train_heads(np.where(folds == 1, 2, 0)), strict=True)
    assert [np.array_equal(*pair) for pair in pairs] == [False, False, True, False]


@pytest.mark.parametrize("cross_fit_limit", [0, 1000])
def test_relabel_noise_range_holds_although_network_memorises(cross_fit_limit, tmp_path):
    features, labels, is_correct = toy.make_clusters(600, 4, width=64, spread=2.0, noise=0.4)
    config = ec_jax.load_config("features", ["--config.model.width=16", "--config.train.epochs=15"])
    config.method.cross_fit_limit = cross_fit_limit
    summary = toy.run_training(config, tmp_path, data={"features": features, "labels": labels})
    low, high = summary["noise_range"]
    assert low <= 1 - is_correct.mean() <= high
    assert low <= summary["assumed_noise_rate"] <= high
    assert not [name for name in np.load(tmp_path / "model.npz") if ".1." in name]
    if cross_fit_limit:
        assert summary["assumed_noise_rate"] == pytest.approx(1 - is_correct.mean(), abs=0.05)
        assert summary["delivered_epoch"] == 15
        predicted = np.array(ec_jax.predict(tmp_path, features).labels, int)
        assert np.mean((predicted != labels)[~is_correct]) > 0.9
