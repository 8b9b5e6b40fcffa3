"""Benchmarks whose images were collected from the web, with naturally noisy labels."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from ec_jax.data.dataset import Dataset, Split
from ec_jax.data.images.listings import ImageListing, ScannedSplit, assemble_dataset, scan_listing
from ec_jax.data.images.locating import find_image_files
from ec_jax.data.images.sources import FileSource
from ec_jax.data.inputs import InMemoryInputs
from ec_jax.data.readers import imagenet
from ec_jax.data.readers.dataset_files import (
    find_file,
    find_subdirectory,
    read_bounded_bytes,
    require_directory,
    require_file,
)
from ec_jax.data.readers.file_list import create_listing, read_pairs
from ec_jax.data.tables import read_lines
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import translate_read_errors

_ANIMALS = ("cat", "lynx", "wolf", "coyote", "cheetah", "jaguar", "chimpanzee", "orangutan", "hamster", "guinea pig")
_ANIMAL_RECORD = np.dtype([("id", ">u4"), ("label", ">u4"), ("pixels", np.uint8, (3, 64, 64))])
_CLOTHES = (
    "T-shirt", "Shirt", "Knitwear", "Chiffon", "Sweater", "Hoodie", "Windbreaker", "Jacket", "Down Coat", "Suit",
    "Shawl", "Dress", "Vest", "Underwear",
)  # fmt: skip
_NUM_WEBVISION_CLASSES = 50


def _read_animal_images(directory: Path, num_workers: int) -> ScannedSplit:
    class_by_index = {str(index): name for index, name in enumerate(_ANIMALS)}
    labels = {name: class_by_index.get(name.partition("_")[0], "") for name in find_image_files(directory)}
    if invalid := [name for name, label in labels.items() if not label]:
        raise UserError(f"File names in {directory} must start with 0_ to 9_, got {format_items(invalid)}.")
    return scan_listing(create_listing(directory, directory, labels), num_workers)


def _read_animal_records(path: Path) -> Split:
    with translate_read_errors(path):
        records = np.frombuffer(read_bounded_bytes(path), _ANIMAL_RECORD)
        if records["label"].max() >= len(_ANIMALS):
            raise ValueError(f"labels must be <= 9, got {records['label'].max()}")
    images = np.ascontiguousarray(records["pixels"].transpose(0, 2, 3, 1))
    return Split(InMemoryInputs(images), records["label"].astype(np.int32), records["id"].astype(np.int64))


def read_animal10n(data: ConfigDict) -> Dataset:
    """Reads ANIMAL-10N (Song et al. 2019): five pairs of similar animals, from the image or the binary release."""
    root = require_directory(data.path)
    train_directory = find_subdirectory(root, "training")
    test_directory = find_subdirectory(root, "testing")
    if train_directory and test_directory:
        train = _read_animal_images(train_directory, data.workers)
        return assemble_dataset(train, {"test": _read_animal_images(test_directory, data.workers)}, _ANIMALS)
    if not (train_path := find_file(root, "data_batch_1.bin")):
        raise UserError(f"{root} contains neither training/ and testing/ nor data_batch_1.bin. Correct data.path.")
    test = _read_animal_records(require_file(train_path.parent, "test_batch.bin"))
    return Dataset(_read_animal_records(train_path), {"test": test}, _ANIMALS)


def read_clothing1m(data: ConfigDict) -> Dataset:
    """Reads Clothing1M (Xiao et al. 2015): a million noisy labels to train on, and verified ones to evaluate on."""
    root = require_directory(data.path)
    annotations = find_subdirectory(root, "annotations") or root
    labels = {kind: read_pairs(require_file(annotations, f"{kind}_label_kv.txt")) for kind in ("noisy", "clean")}
    class_by_index = {str(index): name for index, name in enumerate(_CLOTHES)}
    missing_prefix = "" if (root / "images").is_dir() else "images/"  # Some copies have no images/ directory.

    def read_split(kind: str, name: str) -> ScannedSplit:
        # Some images have both a noisy and a clean label, so the key list alone defines a split.
        path = require_file(annotations, f"{kind}_{name}_key_list.txt")
        keys = list(dict.fromkeys(read_lines(path)))
        if missing := [key for key in keys if labels[kind].get(key) not in class_by_index]:
            raise UserError(f"{kind}_label_kv.txt has no class from 0 to 13 for {format_items(missing)} of {path}.")
        source = FileSource(root, [key.removeprefix(missing_prefix) for key in keys])
        class_names = [class_by_index[labels[kind][key]] for key in keys]
        return scan_listing(ImageListing(str(path), source, keys, class_names), data.workers)

    tests = {"test": read_split("clean", "test"), "clean_validation": read_split("clean", "val")}
    return assemble_dataset(read_split("noisy", "train"), tests, _CLOTHES)


def read_webvision(data: ConfigDict) -> Dataset:
    """Reads mini-WebVision: the Google images of the first 50 classes of WebVision 1.0 (Li et al. 2017)."""
    root = require_directory(data.path)
    info_directory = find_subdirectory(root, "info") or root
    synsets = read_lines(require_file(info_directory, "synsets.txt"))
    classes = [line.split()[0] for line in synsets][:_NUM_WEBVISION_CLASSES]
    class_by_index = {str(index): name for index, name in enumerate(classes)}

    def read_split(list_name: str, directory: Path) -> ScannedSplit:
        # The directories under google/ are search queries, not classes, so the labels come from the list.
        path = require_file(info_directory, list_name)
        labels = {name: class_by_index[label] for name, label in read_pairs(path).items() if label in class_by_index}
        return scan_listing(create_listing(path, directory, labels), data.workers)

    if not (validation_directory := find_subdirectory(root, "val_images_256", "val_images")):
        raise UserError(f"{root} has neither val_images_256/ nor val_images/. Unpack WebVision's validation images.")
    tests = {"webvision": read_split("val_filelist.txt", validation_directory)}
    warnings = []
    if imagenet_path := data.imagenet_path or find_subdirectory(root, "imagenet"):
        if not (ilsvrc := imagenet.read_validation_split(str(imagenet_path), data.workers)):
            raise UserError(f"{imagenet_path} contains no ImageNet validation images. Correct data.imagenet_path.")
        # ILSVRC numbers its classes differently, so classes are matched by WordNet id. Directories named 0 to 49 are
        # assumed to use WebVision's indices.
        if set(ilsvrc.labels) <= set(class_by_index):
            ilsvrc = ilsvrc._replace(labels=np.array([class_by_index[label] for label in ilsvrc.labels], object))
        tests["ilsvrc12"] = ilsvrc.select_rows(np.flatnonzero([label in classes for label in ilsvrc.labels]))
    else:
        warnings.append("Without data.imagenet_path the model is not evaluated on the ILSVRC12 validation set.")
    return assemble_dataset(read_split("train_filelist_google.txt", root), tests, classes, warnings)
