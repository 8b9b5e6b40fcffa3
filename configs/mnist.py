"""MNIST with 40% symmetric noise, on the Early Cutting paper's CIFAR-10 settings without mirroring.

    python -m ec_jax.main --config=configs/mnist.py

For one accelerator. Time and accuracy with ec_jax are unmeasured, and the paper has no figure.
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, base


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "mnist"
    config.noise.kind = "symmetric"
    config.noise.rate = 0.4
    config.augment.flip = False
    return config
