"""CIFAR-10 with crowd workers' worst labels and ResNet-18, on a budget of minutes.

    python -m ec_jax.main --config=configs/cifar10n_fast.py:relabel

For one accelerator. Time and accuracy are unmeasured; the paper's schedule reaches 87.43% (Table 4).
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, base, made_fast


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "cifar10n"
    config.data.label_set = "worst"
    config.data.validation_fraction = 0.02
    config.augment.strong_fraction = 1.0
    return made_fast(config, epochs=75, batch_size=512, learning_rate=0.4)
