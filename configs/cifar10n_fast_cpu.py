"""15,000 CIFAR-10 images with the worst human labels and the wide CNN, at a size for a laptop.

    python -m ec_jax.main --config=configs/cifar10n_fast_cpu.py

About two minutes on one CPU core; `docs/results.md` has the measured figures.
"""

from ml_collections import ConfigDict

from ec_jax.config import OWN_DATA_METHOD
from ec_jax.config_files import load_config


def get_config(method: str = OWN_DATA_METHOD) -> ConfigDict:
    config = load_config(f"fashion_mnist_fast_cpu:{method}")
    config.data.update(name="cifar10n", label_set="worst", limit=15_000)
    config.noise.update(kind="none", rate=0.0)
    config.augment.update(shift=2, flip=True, test_flip=True)
    config.model.update(name="wide_cnn", stem="imagenet")
    config.train.epochs = 24
    return config
