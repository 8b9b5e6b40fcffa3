"""CIFAR-10 with 40% symmetric noise and ResNet-18, as in the Early Cutting paper.

    python -m ec_jax.main --config=configs/cifar10.py

For one accelerator. Time and accuracy with ec_jax are unmeasured; the paper reports 91.80% (Table 2).

The methods `spr` and `knockoffs_spr` use their published settings. Their papers report 94.6% and 94.5%.
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, SPARSITY_METHODS, as_in_sparsity_papers, base


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "cifar10"
    config.noise.kind = "symmetric"
    config.noise.rate = 0.4
    if method in SPARSITY_METHODS:
        as_in_sparsity_papers(config, epochs=180, weight_decay=5e-4, simsiam_epochs=800)
    return config
