"""Accelerator implementations of standard layers, with the same results and less memory traffic.

Elementwise passes and reductions take half of a ResNet-50 step on a GPU, and the stem underuses the matrix units. The
layers with a custom VJP are used only in training, because they do not support forward-mode differentiation.
"""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

_LAYOUT = "NHWC", "HWIO", "NHWC"
_EPSILON = 1e-5
_WINDOW_OFFSETS = tuple(itertools.product(range(3), repeat=2))


def _sum_per_channel(x: Array) -> Array:
    return x.sum((0, 1, 2), keepdims=True)


def _normalise_forward(x: Array, scale: Array, bias: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    x32 = x.astype(jnp.float32)
    count = x.size // x.shape[-1]
    mean = _sum_per_channel(x32) / count
    variance = jnp.maximum(_sum_per_channel(jnp.square(x32)) / count - jnp.square(mean), 0)
    inverse_std = lax.rsqrt(variance + _EPSILON)
    # y = a x + b. The barrier makes XLA compute a and b once per channel instead of once per pixel.
    a, b = lax.optimization_barrier((scale * inverse_std, bias - mean * scale * inverse_std))
    return ((x32 * a + b).astype(x.dtype), mean, variance), (x, mean, inverse_std, a)


def _normalise_backward(residuals: tuple[Array, ...], cotangents: tuple[Array, ...]) -> tuple[Array, ...]:
    x, mean, inverse_std, a = residuals
    x32 = x.astype(jnp.float32)
    dy = cotangents[0].astype(jnp.float32)
    count = x.size // x.shape[-1]
    d_bias = _sum_per_channel(dy)
    d_scale = inverse_std * (_sum_per_channel(dy * x32) - mean * d_bias)
    # With x̂ = (x - mean) * inverse_std, dx = a (dy - mean(dy) - x̂ mean(dy x̂)) = a dy + c x + d.
    c = -a * inverse_std * d_scale / count
    c, d = lax.optimization_barrier((c, -a * d_bias / count - c * mean))
    return (a * dy + c * x32 + d).astype(x.dtype), d_scale, d_bias


@jax.custom_vjp
def _normalise_batch(x: Array, scale: Array, bias: Array) -> tuple[Array, ...]:
    """Returns the normalised `x`, and the batch mean and variance, through which no gradient flows."""
    return _normalise_forward(x, scale, bias)[0]


_normalise_batch.defvjp(_normalise_forward, _normalise_backward)


class FusedBatchNorm(nn.Module):
    """`nn.BatchNorm` in training mode, with the same variables. It saves only its input for the backward pass."""

    momentum: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        y, mean, variance = _normalise_batch(x, scale[None, None, None], bias[None, None, None])
        for name, initializer, moment in ("mean", jnp.zeros, mean), ("var", jnp.ones, variance):
            running = self.variable("batch_stats", name, initializer, shape)
            running.value = self.momentum * running.value + (1 - self.momentum) * moment.reshape(shape)
        return y


def _pad_channels(x: Array, kernel: Array, num_channels: int) -> tuple[Array, Array]:
    padding = 0, num_channels - x.shape[3]
    return jnp.pad(x, ((0, 0), (0, 0), (0, 0), padding)), jnp.pad(kernel, ((0, 0), (0, 0), padding, (0, 0)))


def _pad_to_even_size(x: Array, value: float) -> Array:
    return jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)), constant_values=value)


def _convolve_space_to_depth(x: Array, kernel: Array) -> Array:
    """Computes a 7 x 7 convolution at stride 2 as a 4 x 4 convolution at stride 1 over blocks of 2 x 2 pixels."""
    x, kernel = _pad_channels(x, kernel, 4)
    x = _pad_to_even_size(x, 0)
    n, height, width, _ = x.shape
    x = x.reshape(n, height // 2, 2, width // 2, 8).swapaxes(2, 3).reshape(n, height // 2, width // 2, 16)
    kernel = jnp.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0))).reshape(4, 2, 4, 8, -1).swapaxes(1, 2)
    return lax.conv_general_dilated(x, kernel.reshape(4, 4, 16, -1), (1, 1), [(2, 1)] * 2, dimension_numbers=_LAYOUT)


def convolve_with_xla(x: Array, kernel: Array, stride: int) -> Array:
    """Convolves `x[n, h, w, c]` with `kernel[k, k, c, d]`, zero-padded by `k // 2` on every side."""
    padding = [(len(kernel) // 2,) * 2] * 2
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=_LAYOUT)


def convolve_aligned(x: Array, kernel: Array, stride: int) -> Array:
    """Equals `convolve_with_xla`, but pads up to 4 input channels to the multiple of 8 that matrix units need."""
    if x.shape[3] <= 4:
        if len(kernel) == 7 and stride == 2:
            return _convolve_space_to_depth(x, kernel)
        x, kernel = _pad_channels(x, kernel, 8)
    return convolve_with_xla(x, kernel, stride)


def _pool_forward(x: Array) -> tuple[Array, Array]:
    padded = jnp.pad(x, ((0, 0), (1, 0), (1, 0), (0, 0)), constant_values=-jnp.inf)
    maximum, *taps = (padded[:, i : i + x.shape[1] - 1 : 2, j : j + x.shape[2] - 1 : 2] for i, j in _WINDOW_OFFSETS)
    argmax = jnp.zeros(maximum.shape, jnp.int8)
    for index, tap in enumerate(taps, 1):
        argmax = jnp.where(tap > maximum, jnp.int8(index), argmax)
        maximum = jnp.maximum(maximum, tap)
    return lax.optimization_barrier((maximum, argmax))  # Otherwise the backward pass recomputes argmax from x.


def _pool_backward(argmax: Array, dy: Array) -> tuple[Array]:
    n, height, width, channels = dy.shape
    argmax, dy = (jnp.pad(array, ((0, 0), (0, 1), (0, 1), (0, 0))) for array in (argmax, dy))
    # For each parity of an input row or column, the (window shift, offset in the window) pairs that cover it. An even
    # row is the middle of one window. An odd row is the end of that window and the start of the next.
    parities = [(0, 1)], [(0, 2), (1, 0)]

    def sum_gradients(rows: list[tuple[int, int]], columns: list[tuple[int, int]]) -> Array:
        total = jnp.zeros((), dy.dtype)
        for (top, i), (left, j) in itertools.product(rows, columns):
            window = jnp.s_[:, top : top + height, left : left + width]
            total += jnp.where(argmax[window] == 3 * i + j, dy[window], 0)
        return total

    dx = jnp.stack([jnp.stack([sum_gradients(rows, columns) for columns in parities], 3) for rows in parities], 2)
    return (dx.reshape(n, 2 * height, 2 * width, channels),)


@jax.custom_vjp
def _pool_even_input(x: Array) -> Array:
    return _pool_forward(x)[0]


_pool_even_input.defvjp(_pool_forward, _pool_backward)


def apply_max_pool(x: Array) -> Array:
    """Applies 3 x 3 max pooling at stride 2, padded by 1. Saving the argmax avoids a scatter in the backward pass."""
    return _pool_even_input(_pad_to_even_size(x, -jnp.inf))
