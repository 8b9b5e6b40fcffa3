"""ANIMAL-10N with ResNet-18, on the Early Cutting paper's settings for small images. The paper has no such run.

    python -m ec_jax.main --config=configs/animal10n.py --config.data.path=DIR

For one accelerator. Time and accuracy with ec_jax are unmeasured.
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, base


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "animal10n"
    config.data.image_size = 64
    config.noise.assumed_rate = 0.08  # The dataset authors' estimate.
    config.train.epochs = 100
    return config
