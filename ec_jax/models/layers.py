"""Layers and compute options common to the built-in models."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from ec_jax.models import fused
from ec_jax.models.interface import Outputs
from ec_jax.models.matmul_conv import convolve_with_matmul


class ComputeOptions(NamedTuple):
    """The activation dtype and layer implementations. The parameters are float32 and do not depend on these."""

    dtype: DTypeLike = jnp.float32
    conv_as_matmul: bool = False
    """Whether to use `convolve_with_matmul`, which is faster on a CPU."""
    fused: bool = False
    """Whether to use the layers of `fused`, which are faster on an accelerator."""


class ConvNorm(nn.Module):
    """A convolution without bias, then batch normalisation."""

    width: int
    kernel_size: int
    stride: int
    options: ComputeOptions
    identity_init: bool = False
    """Whether the first output channels start as copies of the input channels."""
    pool: bool = False
    """Whether 2 x 2 max pooling precedes the normalisation."""

    def _init_kernel(self, key: Array, shape: tuple[int, ...]) -> Array:
        kernel = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")(key, shape)  # As in PyTorch.
        if not self.identity_init:
            return kernel
        channels = jnp.arange(min(shape[2:]))
        return kernel.at[..., channels].set(0).at[shape[0] // 2, shape[1] // 2, channels, channels].set(1)

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        dtype, conv_as_matmul, is_fused = self.options
        kernel = self.param("kernel", self._init_kernel, (self.kernel_size, self.kernel_size, x.shape[-1], self.width))
        xla_conv = fused.convolve_aligned if is_fused else fused.convolve_with_xla
        conv = convolve_with_matmul if conv_as_matmul else xla_conv
        x = conv(x.astype(dtype), kernel.astype(dtype), self.stride)
        if self.pool and min(x.shape[1:3]) > 1:
            # The gradient of a reduction is elementwise, where that of `nn.max_pool` is a slow scatter.
            rows, columns = (side // 2 for side in x.shape[1:3])
            x = x[:, : 2 * rows, : 2 * columns].reshape(-1, rows, 2, columns, 2, self.width).max((2, 4))
        if train and is_fused:
            return fused.FusedBatchNorm(momentum=0.9, name="norm")(x)
        return nn.BatchNorm(use_running_average=not train, momentum=0.9, dtype=dtype, name="norm")(x)


def compute_gelu(x: Array) -> Array:
    """Computes the exact GELU. `jax.nn.gelu` uses `erfc`, which on a CPU takes more than twice as long as `erf`."""
    x32 = x.astype(jnp.float32)
    return (x32 * (0.5 + 0.5 * lax.erf(x32 * 0.5**0.5))).astype(x.dtype)


def create_head(num_classes: int, name: str | None = None) -> nn.Dense:
    """Creates the output layer in full float32, because selectors rank small differences between logits.

    Without `precision`, a TPU would multiply in bfloat16 and a GPU in TF32.
    """
    return nn.Dense(num_classes, precision="highest", name=name)


def apply_head(features: Array, num_classes: int) -> Outputs:
    """Applies the output layer, named `head`, to `features` inside a compact module."""
    features = features.astype(jnp.float32)
    return Outputs(create_head(num_classes, "head")(features), features)
