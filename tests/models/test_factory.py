"""The sizes and inference behaviour of the built-in networks."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax import models


@pytest.mark.parametrize(
    ("name", "stem", "side", "num_classes", "num_parameters", "num_features"),
    [
        ("resnet18", "imagenet", 224, 1000, 11_689_512, 512),
        ("resnet34", "imagenet", 224, 1000, 21_797_672, 512),
        ("resnet50", "imagenet", 224, 1000, 25_557_032, 2048),
        ("inception_resnet_v2", "", 299, 1000, 55_843_464, 1536),
        ("tiny_vit", "", 224, 1000, 5_392_764, 320),
        ("resnet18", "small", 32, 10, 11_173_962, 512),
    ],
)
def test_build_model_matches_published_sizes(name, stem, side, num_classes, num_parameters, num_features):
    model = models.build_model(name, num_classes, models.ComputeOptions(jnp.bfloat16), stem=stem)
    inputs = jnp.zeros((2, side, side, 3))
    variables = jax.eval_shape(model.init, jax.random.key(0), inputs)
    outputs, _ = jax.eval_shape(functools.partial(model.apply, train=False, key=None), *variables, inputs)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables[0])) == num_parameters
    assert outputs.logits.shape == (2, num_classes)
    assert outputs.features.shape == (2, num_features)
    assert {leaf.dtype for leaf in jax.tree.leaves((outputs, variables))} == {np.dtype("float32")}


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 8, 1), (28, 45, 3), (224, 224, 3)])
def test_small_cnn_parameter_count_is_bounded_for_any_image_size(shape):
    model = models.build_model("small_cnn", 10, models.ComputeOptions(conv_as_matmul=True))
    variables = jax.eval_shape(lambda: model.init(jax.random.key(0), jnp.zeros((2, *shape))))
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) < 160_000


def test_tiny_vit_does_not_mix_examples_in_padded_windows():
    model = models.build_model("tiny_vit", 3, models.ComputeOptions(), width=4)
    x = np.random.default_rng(0).normal(size=(2, 18, 16, 1))
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), x))
    rng = np.random.default_rng(1)
    params, state = jax.tree.map(lambda leaf: np.float32(rng.uniform(0.1, 0.6, leaf.shape)), shapes)
    params = jax.tree.map(lambda leaf: leaf * rng.choice([-1, 1], leaf.shape), params)
    gradient = jax.jit(jax.grad(lambda x: model.apply(params, state, x, train=False, key=None)[0].logits[0, 0]))(x)
    assert (np.abs(gradient).max((1, 2, 3)) > 0).tolist() == [True, False]


def test_add_test_flip_averages_mirrored_outputs_only_in_inference():
    model = models.add_test_flip(models.Model(None, lambda params, state, inputs, **_: (inputs[:, 0, 0], state)))
    inputs = np.arange(6.0).reshape(1, 1, 3, 2)
    assert model.apply({}, {}, inputs, train=False, key=None)[0].tolist() == [[2, 3]]
    assert model.apply({}, {}, inputs, train=True, key=None)[0].tolist() == [[0, 1]]


def test_force_full_precision_reaches_every_product_of_the_gradient_on_a_tpu():
    model = models.build_model("resnet18", 3, models.ComputeOptions(fused=True), width=2)
    inputs = np.zeros((2, 8, 8, 3), np.float32)
    key = jax.random.key(0)
    apply = functools.partial(models.force_full_precision(model).apply, train=True, key=key)
    gradient = jax.jit(jax.grad(lambda *variables: apply(*variables, inputs)[0].logits.sum()))
    text = gradient.trace(*jax.eval_shape(model.init, key, inputs)).lower(lowering_platforms=("tpu",)).as_text()
    products = [line for line in text.splitlines() if "stablehlo.convolution" in line or "dot_general" in line]
    assert len(products) > 40
    assert all("HIGHEST" in line for line in products)
