"""Inception-ResNet-v2 (Szegedy et al. 2017), in the released variant that WebVision benchmarks use."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from ec_jax.models.interface import Outputs
from ec_jax.models.layers import ComputeOptions, apply_head
from ec_jax.runtime.errors import UserError

ConvSpec = tuple[int, int, int]
"""Channels at width 64, then the kernel's height and width."""

_MIN_IMAGE_SIZE = 75
_STEM_BRANCHES = [(96, 1, 1)], [(48, 1, 1), (64, 5, 5)], [(64, 1, 1), (96, 3, 3), (96, 3, 3)]
# For each level: the number of residual blocks, their scale and their branches.
_RESIDUAL: tuple[tuple[int, float, list[list[ConvSpec]]], ...] = (
    (10, 0.17, [[(32, 1, 1)], [(32, 1, 1), (32, 3, 3)], [(32, 1, 1), (48, 3, 3), (64, 3, 3)]]),
    (20, 0.1, [[(192, 1, 1)], [(128, 1, 1), (160, 1, 7), (192, 7, 1)]]),
    (10, 0.2, [[(192, 1, 1)], [(192, 1, 1), (224, 1, 3), (256, 3, 1)]]),
)
# The branches between levels. Each branch's last layer halves the resolution.
_REDUCTIONS: tuple[list[list[ConvSpec]], ...] = (
    [[(384, 3, 3)], [(256, 1, 1), (256, 3, 3), (384, 3, 3)]],
    [[(256, 1, 1), (384, 3, 3)], [(256, 1, 1), (288, 3, 3)], [(256, 1, 1), (288, 3, 3), (320, 3, 3)]],
)


class InceptionResNetV2(nn.Module):
    """Designed for images of 299 x 299 pixels."""

    num_classes: int
    width: int
    options: ComputeOptions

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Outputs:
        if min(x.shape[1:3]) < _MIN_IMAGE_SIZE:
            raise UserError(f"inception_resnet_v2 needs data.image_size >= {_MIN_IMAGE_SIZE}, got {min(x.shape[1:3])}.")
        dtype = self.options.dtype

        def apply_conv(x: Array, spec: ConvSpec, stride: int = 1, padding: str = "SAME") -> Array:
            x = nn.Conv(max(1, spec[0] * self.width // 64), spec[1:], stride, padding, use_bias=False, dtype=dtype)(x)
            return nn.relu(nn.BatchNorm(not train, momentum=0.9, epsilon=1e-3, dtype=dtype)(x))

        def apply_branch(x: Array, specs: list[ConvSpec]) -> Array:
            return functools.reduce(apply_conv, specs, x)

        max_pool = functools.partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2))
        x = apply_conv(apply_conv(x, (32, 3, 3), 2, "VALID"), (32, 3, 3), 1, "VALID")
        x = max_pool(apply_conv(x, (64, 3, 3)))
        x = max_pool(apply_conv(apply_conv(x, (80, 1, 1)), (192, 3, 3), 1, "VALID"))
        pooled = nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False)
        x = jnp.concatenate([*(apply_branch(x, specs) for specs in _STEM_BRANCHES), apply_conv(pooled, (64, 1, 1))], -1)
        for level, (depth, scale, branches) in enumerate(_RESIDUAL):
            if level:
                reduction = _REDUCTIONS[level - 1]
                reduced = [apply_conv(apply_branch(x, specs), last, 2, "VALID") for *specs, last in reduction]
                x = jnp.concatenate([*reduced, max_pool(x)], -1)
            for i in range(depth):
                # Flax numbers layers in construction order, so stored weights need this one before the branches.
                projection = nn.Conv(x.shape[-1], (1, 1), dtype=dtype)
                residual = projection(jnp.concatenate([apply_branch(x, specs) for specs in branches], -1))
                is_last = level == len(_RESIDUAL) - 1 and i == depth - 1
                x = x + residual if is_last else nn.relu(x + scale * residual)
        return apply_head(apply_conv(x, (1536, 1, 1)).mean((1, 2), dtype=jnp.float32), self.num_classes)
