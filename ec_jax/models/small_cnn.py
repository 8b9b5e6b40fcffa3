"""A convolutional network that two CPU cores can train in minutes."""

import flax.linen as nn
from jax import Array

from ec_jax.models.interface import Outputs
from ec_jax.models.layers import ComputeOptions, ConvNorm, apply_head

_MAX_GRID_SIZE = 4


class SmallCNN(nn.Module):
    """Three convolutions that downsample the image to a grid of at most 4 x 4, and a hidden layer on that grid."""

    num_classes: int
    width: int
    options: ComputeOptions

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Outputs:
        for level in range(3):
            stride = 2 if max(x.shape[1:3]) > _MAX_GRID_SIZE * 2 ** (2 - level) else 1
            width = max(1, self.width >> (2 - level))
            x = nn.relu(ConvNorm(width, 3, stride, self.options, name=f"conv{level + 1}")(x, train))
        window = tuple(-(-side // _MAX_GRID_SIZE) for side in x.shape[1:3])
        if window != (1, 1):
            x = nn.avg_pool(x, window, window, "SAME")
        x = x.reshape(len(x), 1, 1, -1)
        x = nn.relu(ConvNorm(2 * self.width, 1, 1, self.options, name="hidden")(x, train))
        return apply_head(x[:, 0, 0], self.num_classes)
