"""Part of Fashion-MNIST with 40% instance noise, at a size for a laptop.

    python -m ec_jax.main --config=configs/fashion_mnist_cpu.py

Two minutes on two CPU cores; `docs/results.md` has the measured figures.
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, SPARSITY_METHODS, base


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "fashion_mnist"
    config.data.limit = 12_000
    config.noise.kind = "instance"
    config.noise.rate = 0.4
    config.augment.shift = 0  # Like the paper's networks, this one can then memorise its labels.
    config.model.name = "small_cnn"
    config.train.epochs = 20
    config.train.batch_size = 128
    if method in SPARSITY_METHODS:
        config.method.cutmix_probability = 0.25  # A small network in a short run underfits with more.
    return config
