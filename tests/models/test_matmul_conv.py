"""The alternative convolutions, against XLA's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax.models.fused import convolve_aligned
from ec_jax.models.matmul_conv import convolve_depthwise, convolve_with_matmul

LAYOUT = "NHWC", "HWIO", "NHWC"


def convolve_reference(x, kernel, stride, **kwargs):
    padding = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=LAYOUT, **kwargs)


@pytest.mark.parametrize(
    ("height", "width", "channels", "size", "stride"),
    [(8, 8, 32, 3, 1), (7, 5, 32, 3, 1), (2, 2, 32, 3, 1), (7, 6, 3, 3, 2), (9, 8, 3, 7, 2), (5, 4, 8, 1, 2)],
)
def test_matmul_and_aligned_convolutions_match_xla_outputs_and_gradients(height, width, channels, size, stride):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, height, width, channels), np.float32)
    kernel = rng.standard_normal((size, size, channels, 5), np.float32)

    def compute_output_and_gradients(conv):
        y, pullback = jax.vjp(lambda x, kernel: conv(x, kernel, stride), x, kernel)
        return y, *pullback(jnp.cos(jnp.arange(y.size)).reshape(y.shape))

    implementations = convolve_reference, convolve_with_matmul, convolve_aligned
    results = jax.jit(lambda: [*map(compute_output_and_gradients, implementations)])()
    for expected, *actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, [expected] * 2, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("stride", [1, 2])
def test_convolve_depthwise_matches_xla(stride):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 7, 6, 4), np.float32)
    kernel = rng.standard_normal((3, 3, 1, 4), np.float32)
    expected = convolve_reference(x, kernel, stride, feature_group_count=4)
    np.testing.assert_allclose(convolve_depthwise(x, kernel, stride), expected, atol=1e-5)
