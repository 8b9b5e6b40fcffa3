"""The ResNet-12 of few-shot learning, without DropBlock."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from ec_jax.models.interface import Outputs
from ec_jax.models.layers import ComputeOptions, ConvNorm, apply_head


class ResNet12(nn.Module):
    """Four blocks of three convolutions with a shortcut connection, each followed by max pooling."""

    num_classes: int
    width: int
    options: ComputeOptions

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Outputs:
        for level in range(4):
            width = self.width << level
            block = f"block{level + 1}"
            y = x
            for i in range(3):
                y = nn.leaky_relu(y, 0.1) if i else y
                y = ConvNorm(width, 3, 1, self.options, name=f"{block}_conv{i + 1}")(y, train)
            x = nn.leaky_relu(y + ConvNorm(width, 1, 1, self.options, name=f"{block}_shortcut")(x, train), 0.1)
            x = nn.max_pool(x, (2, 2), (2, 2), "SAME")
        return apply_head(x.mean((1, 2), dtype=jnp.float32), self.num_classes)
