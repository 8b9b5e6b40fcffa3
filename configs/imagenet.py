"""ImageNet-1k with 40% symmetric noise and ResNet-50, as in the Early Cutting paper.

    python -m ec_jax.main --config=configs/imagenet.py --config.data.path=DIR

DIR holds the TFDS data set, train/ and val/, or the original archives; by default it is TFDS's data directory.
For a pod or a GPU. On a pod, raise train.batch_size: the learning rate follows it.
Time and accuracy with ec_jax are unmeasured; the paper reports 73.28% (Table 5).
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, for_photographs


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = for_photographs(method)
    config.data.name = "imagenet"
    config.noise.kind = "symmetric"
    config.noise.rate = 0.4
    config.train.epochs = 150
    config.train.batch_size = 256
    config.train.base_batch_size = 256
    return config
