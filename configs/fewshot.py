"""Few-shot learning with ICI: a ResNet-12 on base classes, then 2,000 episodes on novel ones.

    python -m ec_jax.main --config=configs/fewshot.py --config.data.path=DIR
    python -m ec_jax.main --config=configs/fewshot.py --config.fewshot.features=features.npz

DIR holds miniImageNet, tieredImageNet, CIFAR-FS, CUB or any class directories. Training needs one accelerator;
episodes on saved features need only a CPU. Accuracy with ec_jax's ResNet-12 is unmeasured; the paper
reports 72.39% for transductive 1-shot ICIR on miniImageNet.
"""

from ml_collections import ConfigDict

from ec_jax.config import for_few_shot


def get_config(method: str = "cross_entropy") -> ConfigDict:
    return for_few_shot(method)
