"""A multilayer perceptron for feature vectors."""

import flax.linen as nn
from jax import Array

from ec_jax.models.interface import Outputs
from ec_jax.models.layers import ComputeOptions, ConvNorm, apply_head


class MLP(nn.Module):
    """Two hidden layers of `4 * width` units with batch normalisation. Images are flattened first."""

    num_classes: int
    width: int
    options: ComputeOptions

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Outputs:
        x = x.reshape(len(x), 1, 1, -1)  # A dense layer is a convolution of an image with one pixel.
        for i in range(2):
            x = nn.relu(ConvNorm(4 * self.width, 1, 1, self.options, name=f"hidden{i + 1}")(x, train))
        return apply_head(x[:, 0, 0], self.num_classes)
