"""CIFAR-10 with the worst human labels and a wide, shallow network, aiming at the best accuracy in five minutes.

    python -m ec_jax.main --config=configs/cifar10n_best.py

For one accelerator. Time and accuracy are unmeasured. The network, its widths and the test-time flip follow airbench's
96% recipe; the rest is `cifar10n_fast.py` with a longer schedule. Published tables use ResNet-18 without the flip.
"""

from ml_collections import ConfigDict

from ec_jax.config import OWN_DATA_METHOD
from ec_jax.config_files import load_config


def get_config(method: str = OWN_DATA_METHOD) -> ConfigDict:
    config = load_config(f"cifar10n_fast:{method}")
    config.model.update(name="wide_cnn", width=128)
    config.augment.test_flip = True
    config.train.epochs = 250
    return config
