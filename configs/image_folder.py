"""Your own photographs, in one directory per class, with ResNet-18 from scratch. No noise is added.

    python -m ec_jax.main --config=configs/image_folder.py --config.data.path=DIR

For one accelerator. On a CPU, add --config.model.name=small_cnn --config.data.image_size=64.
Time and accuracy depend on the data.
"""

from ml_collections import ConfigDict

from ec_jax.config import OWN_DATA_METHOD, for_photographs


def get_config(method: str = OWN_DATA_METHOD) -> ConfigDict:
    config = for_photographs(method)
    config.data.name = "image_folder"
    config.augment.min_area = 0.35  # Above ImageNet's 0.08, which needs a long training.
    config.model.name = "resnet18"
    config.train.epochs = 60
    config.train.batch_size = 64
    config.train.base_batch_size = 64
    config.checkpoint.seconds = 120.0
    return config
