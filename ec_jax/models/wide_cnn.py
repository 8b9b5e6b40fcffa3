"""A wide, shallow network for small images, after airbench (Jordan 2024, https://arxiv.org/abs/2404.00498).

It departs from airbench in two ways. Its whitening layer uses a cosine basis in place of the eigenvectors of the data's
patches, which are nearly the same for natural images, so initialisation needs no data. And it uses ReLU, not GELU.
"""

import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from ec_jax.models.interface import Outputs
from ec_jax.models.layers import ComputeOptions, ConvNorm, apply_head
from ec_jax.models.matmul_conv import extract_patches

_WIDTH_FACTORS = (1, 3, 4)
_MAX_FINAL_SIDE = 4


def create_cosine_basis(size: int) -> np.ndarray:
    """Returns the orthonormal DCT-II matrix `[frequency, position]`."""
    basis = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


def create_whitening_kernel(size: int, num_channels: int) -> np.ndarray:
    """Returns the kernel `[size, size, num_channels, filters]` of a cosine transform over rows, columns and channels.

    As in JPEG, differences between channels keep only their lowest spatial frequencies.
    """
    spatial = create_cosine_basis(size)
    kernel = np.einsum("ia,jb,kc->abcijk", spatial, spatial, create_cosine_basis(num_channels))
    vertical, horizontal, colour = np.indices(kernel.shape[3:])
    return kernel[..., (colour == 0) | (np.maximum(vertical, horizontal) < 2)].astype(np.float32)


class WideCNN(nn.Module):
    """A whitening layer, up to three groups of convolutions that pool after their first, and global max pooling.

    The `small` stem whitens 2 x 2 patches at stride 1. The `imagenet` stem whitens 4 x 4 patches at stride 4, which
    leaves a 32-pixel image only one group.
    """

    num_classes: int
    width: int
    stem: str
    options: ComputeOptions

    def _whiten_patches(self, x: Array, train: bool) -> Array:
        size, stride = (4, 4) if self.stem == "imagenet" else (2, 1)
        padding = [(0, max(-side % stride, size - side)) for side in x.shape[1:3]]
        x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
        patches = extract_patches(x, size, stride)
        kernel = create_whitening_kernel(size, x.shape[3])
        x = jnp.matmul(patches, kernel.reshape(-1, kernel.shape[3]), precision="highest")
        x = nn.BatchNorm(not train, momentum=0.9, epsilon=5e-4, use_bias=False, use_scale=False, name="whitening")(x)
        return nn.relu(jnp.concatenate([x, -x], 3))

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Outputs:
        x = self._whiten_patches(x, train)
        for group, factor in enumerate(_WIDTH_FACTORS, 1):
            if group > 1 and max(x.shape[1:3]) <= _MAX_FINAL_SIDE:
                break
            conv = functools.partial(ConvNorm, factor * self.width, 3, 1, self.options, identity_init=True)
            x = nn.relu(conv(pool=True, name=f"group{group}_conv1")(x, train))
            hidden = nn.relu(conv(name=f"group{group}_conv2")(x, train))
            x = nn.relu(x + conv(name=f"group{group}_conv3")(hidden, train))
        return apply_head(x.max((1, 2)), self.num_classes)
