"""mini-WebVision with ResNet-50, as in the Early Cutting paper.

    python -m ec_jax.main --config=configs/webvision.py --config.data.path=DIR --config.data.imagenet_path=DIR

For one accelerator. Time and accuracy with ec_jax are unmeasured; the paper reports 73.81% on WebVision's
validation set and 71.20% on ILSVRC12's (Table 5).

The methods `spr` and `knockoffs_spr` use their published settings. Their papers report 77.08% and 77.96%.
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, SPARSITY_METHODS, as_in_sparsity_papers, for_photographs


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = for_photographs(method)
    config.data.name = "webvision"
    config.noise.assumed_rate = 0.2  # An estimate: the true labels are unknown, and the paper states no rate.
    config.train.epochs = 200
    if method in SPARSITY_METHODS:
        as_in_sparsity_papers(config, epochs=300, weight_decay=1e-4, simsiam_epochs=100)
        config.model.name = "inception_resnet_v2"
        config.data.image_size = 299
        config.method.cutmix_probability = 0.5
    return config
