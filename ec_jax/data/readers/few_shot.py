"""Few-shot benchmarks: base classes to train on, and novel ones to sample episodes from.

This reads the common releases of miniImageNet, tieredImageNet, CIFAR-FS and CUB, and any class directories.
"""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from ml_collections import ConfigDict

from ec_jax.data import labels
from ec_jax.data.arrays import validate_images
from ec_jax.data.dataset import Dataset, Split, make_array_split
from ec_jax.data.images.listings import ImageListing, assemble_dataset, list_class_directories, scan_listing
from ec_jax.data.images.sources import ImageItem
from ec_jax.data.readers import dataset_files
from ec_jax.data.readers.dataset_files import find_file, find_subdirectory, require_directory, require_file
from ec_jax.data.readers.file_list import create_listing, read_pairs
from ec_jax.data.splits import is_split_directory
from ec_jax.data.tables import read_lines
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import translate_read_errors

_MINI_IMAGENET_PICKLES = (
    ("miniImageNet_category_split_train_phase_train.pickle", "miniImageNet_category_split_test.pickle"),
    ("mini-imagenet-cache-train.pkl", "mini-imagenet-cache-test.pkl"),
)


def _read_pickled_split(path: Path) -> tuple[Split, tuple[str, ...]]:
    """Returns a miniImageNet split and its class names."""
    with translate_read_errors(path, TypeError, AttributeError):
        content = dataset_files.unpickle_arrays(dataset_files.read_bounded_bytes(path))
        if "class_dict" in content:
            images = content["image_data"]
            class_by_row = {row: name for name, rows in content["class_dict"].items() for row in rows}
            values = [class_by_row[row] for row in range(len(images))]
        else:
            images = content["data"]
            values = content["labels"]
        names = labels.convert_to_names(np.array(values), str(path))
        classes = labels.list_classes(names)
        codes = labels.encode_labels(names, classes, str(path))
        return make_array_split(validate_images(images, str(path)), codes), classes


class _PickledPngSource:
    """The image source for tieredImageNet's pickled list of PNG files."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with translate_read_errors(path, TypeError):
            content = dataset_files.read_bounded_bytes(path)
            self._images = [bytes(image) for image in dataset_files.unpickle_arrays(content, Iterable)]
        self._file_indices: Sequence[int] = range(len(self._images))

    def __len__(self) -> int:
        return len(self._images)

    def read_item(self, index: int) -> ImageItem:
        return ImageItem(self._images[index])

    def describe_item(self, index: int) -> str:
        return f"image {self._file_indices[index]} of {self._path}"

    def get_stamp(self, indices: range) -> object:
        return self._path.resolve(), self._path.stat().st_mtime_ns, [self._file_indices[i] for i in indices]

    def extract_items(self, indices: Sequence[int]) -> Self:
        subset = copy.copy(self)
        subset._images = [self._images[i] for i in indices]
        subset._file_indices = [self._file_indices[i] for i in indices]
        return subset


def _list_tiered_split(directory: Path, split: str) -> ImageListing:
    source = _PickledPngSource(require_file(directory, f"{split}_images_png.pkl"))
    path = require_file(directory, f"{split}_labels.pkl")
    with translate_read_errors(path, TypeError):
        content = dataset_files.unpickle_arrays(dataset_files.read_bounded_bytes(path))
        names = [str(content["label_specific_str"][label]) for label in content["label_specific"]]
        if len(names) != len(source):
            raise ValueError(f"it has {len(names):,} labels for {len(source):,} images")
    return ImageListing(str(path), source, [f"{i:06}" for i in range(len(names))], names)


def _list_splits(root: Path) -> list[ImageListing]:
    """Returns the images of the base classes and of the novel classes. Validation classes are not used."""
    train, test = (find_subdirectory(root, name) for name in ("train", "test"))
    if train and test and is_split_directory(train):
        return [list_class_directories(train), list_class_directories(test)]
    if tiered_path := find_file(root, "train_images_png.pkl", max_depth=1):
        return [_list_tiered_split(tiered_path.parent, split) for split in ("train", "test")]
    directory = find_subdirectory(root, "images", "data") or root
    if find_file(root, "train.csv", max_depth=0):
        paths = (require_file(root, f"{split}.csv") for split in ("train", "test"))
        return [create_listing(path, directory, read_pairs(path)) for path in paths]

    listing = list_class_directories(directory)
    if not listing.ids:
        raise UserError(f"data.path={root} has no few-shot data: no class directories, train.csv or known pickle.")
    if class_list := find_file(root / "splits", "train.txt"):
        groups = [set(read_lines(class_list.with_name(f"{split}.txt"))) for split in ("train", "test")]
    else:  # The standard split of CUB: of every four classes, the first and third are base and the fourth is novel.
        classes = sorted(set(listing.labels))
        groups = [set(classes[::2]), set(classes[3::4])]
    pairs = list(zip(listing.ids, listing.labels, strict=True))
    subsets = [{name: label for name, label in pairs if label in group} for group in groups]
    return [create_listing(directory, directory, subset) for subset in subsets]


def read_few_shot_dataset(data: ConfigDict) -> Dataset:
    root = require_directory(data.path)
    for base_name, novel_name in _MINI_IMAGENET_PICKLES:
        if path := find_file(root, base_name, max_depth=0):
            base_split, classes = _read_pickled_split(path)
            novel_split, _ = _read_pickled_split(require_file(root, novel_name))
            return Dataset(base_split, {}, classes, noise_rate=0.0, novel=novel_split)
    base, novel = (assemble_dataset(scan_listing(listing, data.workers), {}) for listing in _list_splits(root))
    if overlap := sorted(set(base.class_names) & set(novel.class_names)):
        raise UserError(f"Base and novel classes in {root} must be disjoint, but both have {format_items(overlap)}.")
    return dataclasses.replace(base, noise_rate=0.0, novel=novel.train)
