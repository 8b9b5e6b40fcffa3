"""TinyViT-5M (Wu et al. 2022): inverted-residual convolutions, then three levels of windowed attention.

At width 64 it has the published widths, depths and heads. On images under 128 pixels the stem keeps the resolution.
There is no stochastic depth.
"""

import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from ec_jax.models.interface import Outputs
from ec_jax.models.layers import ComputeOptions, ConvNorm, apply_head
from ec_jax.models.matmul_conv import convolve_depthwise

_LEVELS = (2, 2, 4, 7), (2.5, 6, 5, 14), (5, 2, 10, 7)
"""For each level: the width multiplier, depth, number of heads and window size."""
_MIN_STRIDED_IMAGE_SIZE = 128


def _apply_depthwise(x: Array, stride: int, train: bool, options: ComputeOptions) -> Array:
    width = x.shape[-1]
    conv_fn = (lambda x, kernel, *_, **__: convolve_depthwise(x, kernel, stride)) if options.conv_as_matmul else None
    create_conv = functools.partial(nn.Conv, use_bias=False, dtype=options.dtype, conv_general_dilated=conv_fn)
    x = create_conv(width, (3, 3), stride, 1, feature_group_count=width)(x)
    return nn.BatchNorm(use_running_average=not train, momentum=0.9, dtype=options.dtype)(x)


def _apply_mbconv(x: Array, hidden: int, width: int, stride: int, train: bool, options: ComputeOptions) -> Array:
    x = nn.gelu(ConvNorm(hidden, 1, 1, options)(x, train))
    return ConvNorm(width, 1, 1, options)(nn.gelu(_apply_depthwise(x, stride, train, options)), train)


class _Block(nn.Module):
    """Window attention, a depthwise convolution across windows, and an MLP. The class name is a checkpoint key."""

    heads: int
    window: int
    options: ComputeOptions

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        n, height, width, channels = x.shape
        dtype = self.options.dtype
        rows, columns = (min(self.window, side) for side in (height, width))
        y = jnp.pad(nn.LayerNorm(dtype=dtype)(x), ((0, 0), (0, -height % rows), (0, -width % columns), (0, 0)))
        grid = n, y.shape[1] // rows, rows, y.shape[2] // columns, columns, channels
        y = y.reshape(grid).swapaxes(2, 3).reshape(-1, rows * columns, channels)
        positions = np.array(list(np.ndindex(rows, columns)))
        offsets = np.abs(positions[:, None] - positions[None]) @ (columns, 1)
        bias = self.param("offset_bias", nn.initializers.zeros, (1, self.heads, rows * columns))[..., offsets]
        qkv = nn.DenseGeneral((3, self.heads, max(1, channels // self.heads)), dtype=dtype)(y)
        y = nn.dot_product_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], bias.astype(dtype))
        y = nn.DenseGeneral(channels, (2, 3), dtype=dtype)(y).reshape(n, grid[1], grid[3], rows, columns, channels)
        x += y.swapaxes(2, 3).reshape(n, grid[1] * rows, -1, channels)[:, :height, :width]
        x = _apply_depthwise(x, 1, train, self.options)
        y = nn.gelu(nn.Dense(4 * channels, dtype=dtype)(nn.LayerNorm(dtype=dtype)(x)))
        return x + nn.Dense(channels, dtype=dtype)(y)


class TinyViT(nn.Module):
    num_classes: int
    width: int
    options: ComputeOptions

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Outputs:
        stride = 2 if min(x.shape[1:3]) >= _MIN_STRIDED_IMAGE_SIZE else 1
        x = nn.gelu(ConvNorm(max(1, self.width // 2), 3, stride, self.options)(x, train))
        x = ConvNorm(self.width, 3, stride, self.options)(x, train)
        for _ in range(2):
            x = nn.gelu(x + _apply_mbconv(x, 4 * self.width, self.width, 1, train, self.options))
        for multiplier, depth, heads, window in _LEVELS:
            width = round(multiplier * self.width)
            x = _apply_mbconv(x, width, width, 2, train, self.options)
            for _ in range(depth):
                x = _Block(heads, window, self.options)(x, train)
        return apply_head(nn.LayerNorm()(x.mean((1, 2), dtype=jnp.float32)), self.num_classes)
