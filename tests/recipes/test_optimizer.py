"""Optimisers and schedules, against Optax and NumPy."""

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ec_jax import config
from ec_jax.recipes import muon
from ec_jax.recipes.optimizer import Schedule, StepCounter, _list_optax_optimizers, create_optimizer
from ec_jax.runtime.errors import UserError

RNG = np.random.default_rng(0)
PARAMS, *GRADS = (
    {"kernel": RNG.standard_normal((3, 3, 2, 5), np.float32), "bias": RNG.standard_normal(5, np.float32)}
    for _ in range(4)
)


def run_optimizer(**settings):
    """Returns `PARAMS` after the steps of `GRADS`, with `settings` applied to `config.train`."""
    train = config.base().train
    train.update(settings)
    optimizer = create_optimizer(train)
    params = PARAMS
    state = optimizer.init(params)
    for step, grads in enumerate(GRADS):
        params, state = jax.jit(optimizer.update)(params, grads, state, StepCounter(step, 2, 2))
    return params


@pytest.mark.parametrize(
    ("name", "factory"),
    [
        ("adamw", lambda schedule: optax.adamw(schedule, weight_decay=0.1)),
        ("rmsprop", lambda schedule: optax.chain(optax.add_decayed_weights(0.1), optax.rmsprop(schedule))),
        ("sgd", lambda schedule: optax.chain(optax.add_decayed_weights(0.1), optax.sgd(schedule, 0.9))),
    ],
)
def test_named_optimizer_matches_optax(name, factory):
    transformation = factory(optax.cosine_decay_schedule(0.1, 4, alpha=1e-4))
    expected = PARAMS
    state = transformation.init(expected)
    for grads in GRADS:
        updates, state = jax.jit(transformation.update)(grads, state, expected)
        expected = optax.apply_updates(expected, updates)
    actual = run_optimizer(optimizer=name, weight_decay=0.1)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), actual, expected)


def test_create_optimizer_supports_every_listed_optax_optimizer():
    def take_step(train, counter):
        optimizer = create_optimizer(train)
        return optimizer.update(PARAMS, GRADS[0], optimizer.init(PARAMS), counter)[0]

    train = config.base().train
    for train.optimizer in _list_optax_optimizers():
        params = jax.eval_shape(lambda counter: take_step(train, counter), StepCounter(0, 2, 2))
        assert params["kernel"].shape == (3, 3, 2, 5)


def test_create_optimizer_suggests_name_for_typo():
    with pytest.raises(UserError, match="Did you mean 'adam"):
        run_optimizer(optimizer="adamm")


def orthogonalize_by_svd(kernel):
    u, values, vt = np.linalg.svd(np.float64(kernel).reshape(-1, kernel.shape[-1]), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (u * values @ vt).reshape(kernel.shape)


@pytest.mark.parametrize("shape", [(3, 3, 2, 5), (1, 1, 3, 8)])
def test_orthogonalize_kernel_applies_polynomial_to_singular_values(shape):
    kernel = np.random.default_rng(1).standard_normal(shape, np.float32)
    np.testing.assert_allclose(muon.orthogonalize_kernel(kernel), orthogonalize_by_svd(kernel), atol=1e-4)
    assert not muon.orthogonalize_kernel(0 * kernel).any()
    in_bfloat16 = jax.jit(muon._iterate_in_bfloat16)(kernel.reshape(-1, shape[-1]) / np.linalg.norm(kernel))
    np.testing.assert_allclose(in_bfloat16.reshape(shape), orthogonalize_by_svd(kernel), atol=0.05)


def test_muon_first_update_matches_optax():
    """Only the first update is comparable: Optax's bias correction changes the direction of later ones."""
    matrix = GRADS[0]["kernel"].reshape(-1, 5)
    optax_muon = optax.contrib.scale_by_muon(ns_steps=3, beta=0.9)
    expected, _ = jax.jit(optax_muon.update)(matrix, optax_muon.init(matrix))
    transformation = muon.create_muon(learning_rate=1.0, momentum=0.9, weight_decay=0.0)
    actual, _ = jax.jit(transformation.update)(matrix, transformation.init(matrix), matrix)
    np.testing.assert_allclose(-actual, expected, atol=1e-4)


def test_muon_optimizer_updates_kernels_with_muon_and_biases_with_nesterov_sgd():
    kernel = np.float64(PARAMS["kernel"])
    bias = np.float64(PARAMS["bias"])
    velocity = {"kernel": 0, "bias": 0}
    for scale, grads in zip((0.5, 1, 1), GRADS, strict=True):
        grads = grads | {"bias": grads["bias"] + 5e-4 * bias}
        velocity = {name: 0.9 * velocity[name] + grads[name] for name in grads}
        kernel -= scale * (0.06 * orthogonalize_by_svd(grads["kernel"] + 0.9 * velocity["kernel"]) + 0.002 * kernel)
        bias -= scale * 0.1 * (grads["bias"] + 0.9 * velocity["bias"])
    actual = run_optimizer(optimizer="muon", schedule="triangle", warmup_fraction=0.5, final_learning_rate=0.0)
    np.testing.assert_allclose(actual["kernel"], kernel, atol=1e-4)
    np.testing.assert_allclose(actual["bias"], bias, atol=1e-5)


@given(st.floats(0.02, 0.9))
def test_triangle_schedule_rises_during_warmup_and_falls_to_zero(warmup):
    steps = np.arange(1001)
    rates = Schedule("triangle", 0.4, 0.0, warmup)(StepCounter(steps, 100, 10))
    np.testing.assert_allclose(rates, np.interp(steps / 1000, [0, warmup, 1], [0, 0.4, 0]), atol=0.41e-3 / warmup)
