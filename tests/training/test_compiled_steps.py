"""The compiled training step and scorer, across devices, dispatch lengths and precisions."""

import jax
import numpy as np
import pytest

from benchmarks import workloads
from ec_jax.runtime.sharding import Devices, fetch_arrays
from tests import reference, toy
from tests.reference import INPUTS, LABELS, build_training_steps, forward_small_cnn, train_on_rows


def test_scorer_returns_losses_features_and_input_gradient_norms():
    steps, loader, state = build_training_steps(num_devices=8)
    weights = train_on_rows(steps, loader, state, np.arange(24)).learner.weights
    scores = steps.scorer.score_examples(weights, loader, np.arange(1, 103), ("loss", "grad_norm", "features"))
    assert all(table.sharding.is_equivalent_to(steps.devices.by_example, table.ndim) for table in scores.values())
    scores = fetch_arrays(scores)
    weights = reference.fetch_float64(weights)
    members = list(zip(weights["params"] + weights["averages"], weights["stats"] * 2, strict=True))

    def compute_losses(inputs, labels):
        logits = np.mean([forward_small_cnn(params, inputs, stats)[0] for params, stats in members], 0)
        return reference.compute_cross_entropy(logits, labels)

    np.testing.assert_allclose(scores["loss"], [0, *compute_losses(INPUTS, LABELS)[1:], 0], atol=1e-4)
    _, features = forward_small_cnn(weights["params"][0], INPUTS, weights["stats"][0])
    np.testing.assert_allclose(scores["features"][1:103], features[1:], atol=1e-4)
    offsets = 1e-6 * np.eye(64).reshape(64, 8, 8, 1)
    for index in 1, 50, 102:
        plus, minus = (compute_losses(INPUTS[index] + sign * offsets, np.full(64, LABELS[index])) for sign in (1, -1))
        assert scores["grad_norm"][index] == pytest.approx(np.linalg.norm(plus - minus) / 2e-6, rel=1e-3)


def test_scorer_does_not_deadlock_with_slow_batches_on_multiple_cpu_devices():
    config = toy.make_config("", "cross_entropy", model__width=64, train__batch_size=32)
    trainer = workloads.create_trainer(config, workloads.make_images(1800, 28, 1), Devices.create_mesh(8))
    arguments = trainer.create_state().best, trainer.context.loader, trainer.indices, ("loss",)
    passes = [fetch_arrays(trainer.steps.scorer.score_examples(*arguments))["loss"] for _ in range(3)]
    np.testing.assert_array_equal(np.flatnonzero(passes[0]), trainer.indices)
    np.testing.assert_array_equal(passes[1:], passes[:-1])


def test_train_epoch_waits_for_each_step_on_multiple_cpu_devices(monkeypatch):
    """Queued steps can deadlock, but only intermittently and under load, so this checks the cause."""
    trainer = workloads.create_trainer(toy.make_config(""), workloads.make_images(200, 8, 1, 4), Devices.create_mesh(8))
    ready_flags = []
    train_chunk = trainer.steps.train_chunk

    def record_readiness(state, *arguments):
        ready_flags.append(all(leaf.is_ready() for leaf in jax.tree.leaves(state)))
        return train_chunk(state, *arguments)

    monkeypatch.setattr(trainer.steps, "train_chunk", record_readiness)
    trainer.train_epoch(trainer.create_state())
    assert ready_flags == [True] * 12


@pytest.mark.parametrize("options", [{"num_devices": 8}, {"steps_per_dispatch": 3}])
def test_train_chunk_is_independent_of_device_count_and_dispatch_length(options):
    expected = fetch_arrays(train_on_rows(*build_training_steps(augment=True), np.arange(35)))
    actual = fetch_arrays(train_on_rows(*build_training_steps(augment=True, **options), np.arange(35)))
    actual = actual._replace(evidence={name: table[:103] for name, table in actual.evidence.items()})
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), expected, actual)


def test_train_chunk_in_bfloat16_approximates_float32():
    expected = train_on_rows(*build_training_steps(train__precision="float32"), np.arange(8))
    actual = train_on_rows(*build_training_steps(train__precision="bfloat16"), np.arange(8))
    assert jax.tree.map(lambda x: x.dtype, expected) == jax.tree.map(lambda x: x.dtype, actual)
    assert 0 < np.abs(expected.evidence["loss"] - actual.evidence["loss"]).max() < 0.05
