"""CIFAR-10 with crowd workers' labels and ResNet-18, as in the Early Cutting paper.

    python -m ec_jax.main --config=configs/cifar10n.py [--config.data.label_set=random1]

For one accelerator. Time and accuracy with ec_jax are unmeasured; the paper reports 87.43% on `worst` (Table 4).
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, base


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "cifar10n"
    config.data.label_set = "worst"
    return config
