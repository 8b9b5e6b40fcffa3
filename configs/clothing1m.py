"""Clothing1M with ResNet-50 from scratch. The Early Cutting paper has no such run; the schedule is ours.

    python -m ec_jax.main --config=configs/clothing1m.py --config.data.path=DIR

For a pod or a GPU. Time and accuracy with ec_jax are unmeasured.

The methods `spr` and `knockoffs_spr` use their published settings. Their papers report 71.16% and 75.20%.
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, SPARSITY_METHODS, as_in_sparsity_papers, for_photographs


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = for_photographs(method)
    config.data.name = "clothing1m"
    config.noise.assumed_rate = 0.385  # An estimate: most true labels are unknown.
    config.augment.min_area = 0.5  # A small crop of a garment does not show what it is.
    config.train.epochs = 30
    config.train.batch_size = 256
    config.train.base_batch_size = 256
    if method in SPARSITY_METHODS:
        as_in_sparsity_papers(config, epochs=100, weight_decay=1e-4, simsiam_epochs=0)
        config.model.weights = "timm/resnet50.a1_in1k"
        config.method.cutmix_probability = 0.5
    return config
