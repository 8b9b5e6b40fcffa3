"""Maps `data.name` to its reader."""

import functools
from collections.abc import Callable

from ml_collections import ConfigDict

from ec_jax.data.dataset import Dataset
from ec_jax.data.readers import cifar, few_shot, file_list, imagenet, mnist, npz, tfds, web_datasets
from ec_jax.runtime.errors import make_unknown_name_error

READERS: dict[str, Callable[[ConfigDict], Dataset]] = {
    "animal10n": web_datasets.read_animal10n,
    "cifar10": functools.partial(cifar.read_cifar, cifar.CIFAR10),
    "cifar100": functools.partial(cifar.read_cifar, cifar.CIFAR100),
    "cifar10n": functools.partial(cifar.read_cifar_n, cifar.CIFAR10),
    "cifar100n": functools.partial(cifar.read_cifar_n, cifar.CIFAR100),
    "clothing1m": web_datasets.read_clothing1m,
    "digits": mnist.read_digits,
    "fashion_mnist": mnist.read_fashion_mnist,
    "few_shot": few_shot.read_few_shot_dataset,
    "file_list": file_list.read_file_list,
    "image_folder": file_list.read_image_folder,
    "imagenet": imagenet.read_imagenet,
    "mnist": mnist.read_mnist,
    "npz": npz.read_npz,
    "webvision": web_datasets.read_webvision,
}


def read_dataset(data: ConfigDict) -> Dataset:
    """Reads the data set `data.name`, which is a key of `READERS` or the name of a prepared TFDS data set."""
    if data.name in READERS:
        return READERS[data.name](data)
    name = data.name.removeprefix("tfds:")
    if name == data.name and not (name and tfds.locate_dataset(data.path, name)):
        raise make_unknown_name_error("data.name", name, [*READERS, "tfds:NAME"])
    return tfds.read_tfds(data, name)
