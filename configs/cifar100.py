"""CIFAR-100 with 40% symmetric noise and ResNet-34, as in the Early Cutting paper.

    python -m ec_jax.main --config=configs/cifar100.py

For one accelerator. Time and accuracy with ec_jax are unmeasured; the paper reports 72.77% (Table 3).

The methods `spr` and `knockoffs_spr` use their published settings. Their papers report 75.0% and 74.3%.
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, SPARSITY_METHODS, as_in_sparsity_papers, base


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "cifar100"
    config.noise.kind = "symmetric"
    config.noise.rate = 0.4
    config.model.name = "resnet34"
    if method in SPARSITY_METHODS:
        as_in_sparsity_papers(config, epochs=180, weight_decay=5e-4, simsiam_epochs=800)
        config.model.name = "resnet18"
    return config
