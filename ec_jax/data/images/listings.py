"""Builds a data set from lists of labelled image files. Every image reader uses these functions."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ec_jax.data import labels
from ec_jax.data.dataset import Dataset, Split
from ec_jax.data.images.collection import EncodedImages
from ec_jax.data.images.locating import find_image_files
from ec_jax.data.images.metadata import ImageMetadata
from ec_jax.data.images.scanning import scan_images
from ec_jax.data.images.sources import FileSource, ImageSource
from ec_jax.runtime.errors import UserError, format_items


class ImageListing(NamedTuple):
    """A split before its images are scanned. `labels` holds class names, and `location` is for error messages."""

    location: str
    source: ImageSource
    ids: Sequence[str]
    labels: Sequence[str]


class ScannedSplit(NamedTuple):
    """The readable images of a listing, sorted by id so that a run does not depend on the storage format."""

    location: str
    encoded: EncodedImages
    ids: np.ndarray
    labels: np.ndarray

    def select_rows(self, rows: np.ndarray) -> "ScannedSplit":
        return ScannedSplit(self.location, self.encoded.select_rows(rows), self.ids[rows], self.labels[rows])


def list_class_directories(directory: Path) -> ImageListing:
    """Lists the images below `directory`. An image's id is its relative path, and its class is the first component.

    Subdirectories whose names are equal after normalisation, such as `cat` and `cat `, are one class.
    """
    paths = [path for path in find_image_files(directory) if "/" in path]
    roots = [path.partition("/")[0] for path in paths]
    normalised = {root: labels.normalise_text(root) for root in set(roots)}
    counts = collections.Counter(normalised.values())
    classes = {root: name if counts[name] > 1 else root for root, name in normalised.items()}
    return ImageListing(str(directory), FileSource(directory, paths), paths, [classes[root] for root in roots])


def drop_unreadable(
    location: str, source: ImageSource, metadata: ImageMetadata, ids: Sequence[Any], names: Sequence[str], workers: int
) -> ScannedSplit:
    """Excludes the images in `metadata.problems`, and raises if they are more than half of `source`."""
    rows = np.delete(np.arange(len(source)), list(metadata.problems))
    images = EncodedImages(source, metadata, rows, workers)
    if 2 * len(rows) < len(source):
        details = format_items([f"{path} ({problem})" for path, problem in images.unreadable])
        count = len(metadata.problems)
        raise UserError(f"{count:,} of the {len(source):,} images of {location} cannot be read: {details}.")
    split = ScannedSplit(location, images, np.array(ids, object)[rows], np.array(names, object)[rows])
    return split.select_rows(np.argsort(split.ids, kind="stable"))


def scan_listing(listing: ImageListing, workers: int) -> ScannedSplit:
    location, source, ids, names = listing
    if not len(source):
        raise UserError(f"{location} holds no labelled images.")
    return drop_unreadable(location, source, scan_images(source, workers), ids, names, workers)


def assemble_dataset(
    train: ScannedSplit, tests: dict[str, ScannedSplit], class_names: Sequence[str] = (), warnings: Sequence[str] = ()
) -> Dataset:
    """Encodes labels as indices into `class_names`, which defaults to the sorted classes of `train`."""
    classes = tuple(class_names) or labels.list_classes(train.labels[train.labels != ""])

    def encode_split(split: ScannedSplit) -> Split:
        return Split(split.encoded, labels.encode_labels(split.labels, classes, split.location), split.ids)

    train_split = encode_split(train)
    test_splits = {name: encode_split(split) for name, split in tests.items()}
    return Dataset(train_split, test_splits, classes, warnings=tuple(warnings))
