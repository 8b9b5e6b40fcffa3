"""CIFAR-100 with crowd workers' labels and ResNet-34, as in the Early Cutting paper.

    python -m ec_jax.main --config=configs/cifar100n.py

For one accelerator. Time and accuracy with ec_jax are unmeasured; the paper reports 66.52% (Table 4).
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, base


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "cifar100n"
    config.model.name = "resnet34"
    return config
