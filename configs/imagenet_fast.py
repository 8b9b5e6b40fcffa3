"""ImageNet-1k with 40% symmetric noise and ResNet-50, in one short training or three.

    python -m ec_jax.main --config=configs/imagenet_fast.py:relabel --config.data.path=DIR

DIR is as for `imagenet.py`. For a pod or a large GPU. Time and accuracy are unmeasured: these are the settings that
were measured on CIFAR-10, with the weight decay lowered for a training of many more steps. The paper's schedule
reaches 73.28% (Table 5).
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, for_photographs, made_fast


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = for_photographs(method)
    config.data.name = "imagenet"
    config.data.validation_fraction = 0.01
    config.noise.kind = "symmetric"
    config.noise.rate = 0.4
    config.augment.strong_fraction = 0.5  # Random resized crops are a strong augmentation already.
    config.train.early_image_size = 160  # Half as many pixels, for the first three quarters of each training.
    config.train.weight_decay = 5e-5
    config.train.muon.weight_decay /= 10
    return made_fast(config, epochs=50, batch_size=512, learning_rate=0.4)
