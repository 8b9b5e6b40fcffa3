"""Handwritten digits with 40% symmetric label noise. Nothing is downloaded.

    python -m ec_jax.main --config=configs/quickstart.py

Under a minute on two CPU cores; `docs/results.md` has the measured figures.
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, OWN_DATA_METHOD, SPARSITY_METHODS, base


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "digits"
    config.noise.kind = "symmetric"
    config.noise.rate = 0.4
    config.augment.shift = 0
    config.augment.flip = False
    config.model.name = "small_cnn"
    config.model.width = 32
    config.train.epochs = 30
    config.train.batch_size = 64
    config.train.learning_rate = 0.02
    if method in SPARSITY_METHODS:
        config.method.cutmix_probability = 0.25  # A small network in a short run underfits with more.
    if method == OWN_DATA_METHOD:
        config.train.update(learning_rate=0.1, weight_decay=5e-3)  # To forget the labels that it has since corrected.
    return config
