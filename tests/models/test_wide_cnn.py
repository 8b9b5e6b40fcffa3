"""The wide, shallow network."""

import jax
import numpy as np
import pytest
from scipy.fft import dctn
from sklearn.datasets import load_sample_images

from ec_jax import models
from ec_jax.models.matmul_conv import extract_patches
from ec_jax.models.wide_cnn import create_whitening_kernel


def test_whitening_kernel_matches_scipy_dct():
    patch = np.random.default_rng(0).normal(size=(2, 2, 3))
    coefficients = np.einsum("ijc,ijcf->f", patch, create_whitening_kernel(2, 3))
    np.testing.assert_allclose(coefficients, dctn(patch, norm="ortho").ravel(), atol=1e-6)


@pytest.mark.parametrize("size", [2, 4])
def test_whitening_kernel_decorrelates_patches_of_photographs(size):
    images = np.float32(load_sample_images().images)[:, ::4, ::4]
    patches = np.reshape(extract_patches(images, size, size), (-1, size * size * 3))
    whitened = patches @ create_whitening_kernel(size, 3).reshape(patches.shape[1], -1)
    before, after = (np.abs(np.corrcoef(x.T) - np.eye(x.shape[1])).mean() for x in (patches, whitened))
    assert after < 0.1
    assert before > 0.7


def test_wide_cnn_has_airbench_widths_and_starts_with_identity_filters():
    model = models.build_model("wide_cnn", 10, models.ComputeOptions(), width=8)
    params, _ = jax.jit(model.init)(jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    shapes = [params[f"group{group}_conv1"]["kernel"].shape[2:] for group in (1, 2, 3)]
    assert shapes == [(24, 8), (8, 24), (24, 32)]
    expected = np.zeros((3, 3, 8, 8))
    expected[1, 1] = np.eye(8)
    np.testing.assert_array_equal(params["group2_conv1"]["kernel"][..., :8], expected)


@pytest.mark.parametrize("stem", ["small", "imagenet"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 9, 4), (28, 45, 3)])
def test_wide_cnn_accepts_any_image_size(stem, shape):
    model = models.build_model("wide_cnn", 3, models.ComputeOptions(conv_as_matmul=True), width=2, stem=stem)
    inputs = np.zeros((2, *shape), np.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), inputs)
    outputs, _ = jax.eval_shape(lambda variables: model.apply(*variables, inputs, train=False, key=None), variables)
    assert outputs.logits.shape == (2, 3)
