"""Convolution as matrix products, for CPUs.

XLA's CPU convolution is slow, especially its kernel gradient, while its matrix product runs near peak throughput.
These functions compute the same convolution from slices and matrix products, and need no custom derivatives.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_OUTPUT_TILE = 4
_INPUT_TILE = _OUTPUT_TILE + 2
_MIN_WINOGRAD_CHANNELS = 32
_MIN_DIRECT_IM2COL_CHANNELS = 8


def _build_vandermonde(num_terms: int) -> np.ndarray:
    """Returns the matrix that evaluates a polynomial with `num_terms` coefficients at 0, ±1, ±2 and infinity."""
    return np.vstack([np.vander([0.0, 1.0, -1.0, 2.0, -2.0], num_terms, increasing=True), np.eye(num_terms)[-1]])


# Winograd's F(4, 3) along one axis. Multiplying polynomials is evaluating both at enough points, multiplying the
# values and interpolating. Correlation is the transpose of that map in one argument (Lavin and Gray 2016).
_INPUT_TRANSFORM = np.linalg.inv(_build_vandermonde(_INPUT_TILE)).T.round(12)
_KERNEL_TRANSFORM = _build_vandermonde(3)
_OUTPUT_TRANSFORM = _build_vandermonde(_OUTPUT_TILE).T


def _slice_taps(x: Array, size: int, stride: int, axis: int) -> list[Array]:
    """Returns, for each offset in a window of `size` that slides along `axis`, the slice of `x` at that offset."""
    return [lax.slice_in_dim(x, i, x.shape[axis] - size + i + 1, stride, axis) for i in range(size)]


def _slice_window(x: Array, size: int, stride: int) -> list[Array]:
    return [tap for row in _slice_taps(x, size, stride, 1) for tap in _slice_taps(row, size, stride, 2)]


def _combine_linearly(matrix: np.ndarray, arrays: Sequence[Array], axis: int) -> Array:
    """Stacks the rows of `matrix @ arrays` along `axis`. Explicit sums fuse into one pass over memory."""
    rows = [[x if w == 1 else w * x for w, x in zip(row, arrays, strict=True) if w] for row in matrix.tolist()]
    return lax.concatenate([lax.expand_dims(functools.reduce(lax.add, terms), [axis]) for terms in rows], axis)


def _convolve_winograd(x: Array, kernel: Array) -> Array:
    """Computes a 3 x 3 convolution at stride 1, with 36 multiplications per 4 x 4 output tile instead of 144."""
    n, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1 + -height % _OUTPUT_TILE), (1, 1 + -width % _OUTPUT_TILE), (0, 0)))
    for _ in range(2):  # Width, then height. Each pass prepends an axis, so the axis to transform is always 2.
        x = _combine_linearly(_INPUT_TRANSFORM, _slice_taps(x, _INPUT_TILE, _OUTPUT_TILE, 2), 0)
    kernel = jnp.asarray(np.kron(_KERNEL_TRANSFORM, _KERNEL_TRANSFORM), x.dtype) @ kernel.reshape(9, -1)
    y = x.reshape(_INPUT_TILE**2, -1, channels) @ kernel.reshape(_INPUT_TILE**2, channels, -1)
    y = y.reshape(*x.shape[:-1], -1)
    for axis in 3, 4:  # To [n, tile rows, 4, tile columns, 4, channels].
        y = _combine_linearly(_OUTPUT_TRANSFORM, jnp.unstack(y), axis)
    y = lax.optimization_barrier(y)  # Otherwise XLA repeats these sums in each layer that reads them.
    return y.reshape(n, y.shape[1] * _OUTPUT_TILE, y.shape[3] * _OUTPUT_TILE, -1)[:, :height, :width]


def extract_patches(x: Array, size: int, stride: int) -> Array:
    """Returns the `size` x `size` windows of `x[n, h, w, c]`, unpadded, as `[n, rows, columns, size * size * c]`."""
    if x.shape[3] < _MIN_DIRECT_IM2COL_CHANNELS:  # One axis at a time: fewer, longer copies compile faster.
        for axis in 2, 1:
            x = lax.concatenate(_slice_taps(x, size, stride, axis), 3)
        return x
    return lax.concatenate(_slice_window(x, size, stride), 3)


def _convolve_im2col(x: Array, kernel: Array, stride: int) -> Array:
    """Computes any convolution as one product with a matrix that has one row per window."""
    pad = len(kernel) // 2
    x = extract_patches(jnp.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0))), len(kernel), stride)
    return (x.reshape(-1, x.shape[3]) @ kernel.reshape(-1, kernel.shape[3])).reshape(*x.shape[:3], -1)


@functools.partial(jax.jit, static_argnums=2)  # Layers of equal shape reuse one trace.
def convolve_with_matmul(x: Array, kernel: Array, stride: int) -> Array:
    """Convolves `x[n, h, w, c]` with `kernel[k, k, c, d]`, zero-padded by `k // 2` on every side."""
    _, height, width, channels = x.shape
    if len(kernel) == 3 and stride == 1 and channels >= _MIN_WINOGRAD_CHANNELS and min(height, width) >= _OUTPUT_TILE:
        return _convolve_winograd(x, kernel)
    return _convolve_im2col(x, kernel, stride)


@functools.partial(jax.jit, static_argnums=2)
def convolve_depthwise(x: Array, kernel: Array, stride: int) -> Array:
    """Convolves each channel of `x[n, h, w, c]` with its slice of `kernel[k, k, 1, c]`, as a sum of shifted copies."""
    size = len(kernel)
    pad = size // 2
    x = lax.optimization_barrier(jnp.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0))))
    weights = kernel.reshape(size**2, 1, 1, 1, -1)
    terms = [tap * weights[i] for i, tap in enumerate(_slice_window(x, size, stride))]
    return lax.optimization_barrier(functools.reduce(lax.add, terms))
