"""Reads CIFAR from local files: the output of `python -m benchmarks prepare`, an .npz file, or the original release."""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from benchmarks import workloads
from benchmarks.gpu_sections.section import MissingRequirementError, make_tiny_images
from ec_jax.data import readers
from ec_jax.data.dataset import Dataset
from ec_jax.data.readers import npz

_WORST_NOISE_RATE = 0.4021
"""The published rate of CIFAR-10N worst, which the reader of the original files supplies too."""


def _get_path(name: str, args: argparse.Namespace) -> Path | None:
    return args.cifar100 if name == "cifar100" else args.cifar10


def has_lossy_images(name: str, args: argparse.Namespace) -> bool:
    """Returns whether `read_cifar` decodes the data set `name` from packed JPEGs."""
    path = _get_path(name, args)
    return not args.tiny and name != "cifar100" and path is not None and (path / "cifar10_train_jpeg.npz").exists()


def _generate_dataset() -> Dataset:
    arrays = make_tiny_images()
    return npz.build_dataset(arrays | {f"test_{key}": array for key, array in arrays.items()}, "--tiny")


def read_cifar(name: str, args: argparse.Namespace) -> Dataset:
    """Reads `cifar10` or `cifar100` with the true labels, or `cifar10n` with the worst human labels."""
    if args.tiny:
        return _generate_dataset()
    option = "--cifar100" if name == "cifar100" else "--cifar10"
    path = _get_path(name, args)
    if path is None:
        raise MissingRequirementError(f"no {option}")
    if name == "cifar100" and (path / "cifar100.npz").exists():
        path /= "cifar100.npz"
    if has_lossy_images(name, args):
        arrays = workloads.read_cifar10n(path)
    elif path.suffix == ".npz":
        arrays = dict(np.load(path))
    else:
        return readers.read_dataset(ConfigDict({"name": name, "path": str(path), "label_set": ""}))

    if name != "cifar10n":
        arrays["labels"] = arrays.get("true_labels", arrays["labels"])
        return npz.build_dataset(arrays, str(path))
    if "true_labels" not in arrays:
        raise MissingRequirementError(f"{option}={path} needs human `labels` and `true_labels`")
    return dataclasses.replace(npz.build_dataset(arrays, str(path)), noise_rate=_WORST_NOISE_RATE)
