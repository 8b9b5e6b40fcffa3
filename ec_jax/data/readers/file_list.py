"""Reads image files that are labelled by class directories, or by a table with one image and label per row."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from ec_jax.data import column_roles, splits, tables
from ec_jax.data.dataset import Dataset
from ec_jax.data.images import listings
from ec_jax.data.images.listings import ImageListing
from ec_jax.data.images.sources import FileSource
from ec_jax.data.labels import format_unlabelled_warning
from ec_jax.data.readers import dataset_files
from ec_jax.data.tables import Table
from ec_jax.runtime.errors import UserError


def _make_missing_labels_error(path: Path) -> tables.MissingColumnError:
    return tables.MissingColumnError(
        f"{path} lists no images with one label each. Write lines such as `images/1.jpg,cat`. If there are more "
        "columns, name the label column `label`."
    )


def _find_first_labelled_rows(table: Table, paths: Sequence[str], labels: Sequence[str]) -> list[int]:
    """Returns the index of each image's first labelled row. An image may be repeated only with the same label."""
    first_rows: dict[str, int] = {}
    for index, (image, label) in enumerate(zip(paths, labels, strict=True)):
        first_label = label and labels[first_rows.setdefault(image, index)]
        if label != first_label:
            location = f"{table.path}, row {table.frame.index[index]}"
            raise UserError(f"{location}: {image} is labelled both {first_label!r} and {label!r}. Keep one.")
    return list(first_rows.values())


def read_pairs(path: Path) -> dict[str, str]:
    """Returns the label of each image path in a benchmark's file list, in which every row must have both."""
    try:
        table = tables.read_table(path)
        labels = column_roles.find_labels(table)
    except tables.MissingColumnError as error:
        raise _make_missing_labels_error(path) from error
    image_columns = table.find_image_columns(num_rows=1) or table.find_image_columns()
    if len(image_columns) != 1:
        raise _make_missing_labels_error(path)
    paths = table.get_paths(image_columns[0])
    for column, values, role in (image_columns[0], paths, "image path"), (labels.columns[0], labels.names, "label"):
        if (values == "").any():
            raise table.make_cell_error(column, values == "", f"has no {role}")
    rows = _find_first_labelled_rows(table, paths.tolist(), labels.names.tolist())
    return dict(zip(paths[rows].tolist(), labels.names[rows].tolist(), strict=True))


def create_listing(location: Path, root: Path, labels: dict[str, str]) -> ImageListing:
    """Creates a listing from `labels`, whose keys are the ids and the paths below `root`. Errors name `location`."""
    paths = list(labels)
    return ImageListing(str(location), FileSource(root, paths), paths, list(labels.values()))


def _list_table_images(
    shards: Sequence[Path], train_headers: set[str], keep_unlabelled: bool
) -> tuple[ImageListing, set[str], tuple[str, ...]]:
    """Returns a table's images, its label headers and warnings. Raises `MissingColumnError` if it has no labels.

    For a test split, `train_headers` are the training split's label headers, so no other column is mistaken for labels.
    """
    try:
        table = column_roles.read_table_shards(shards)
        images = column_roles.find_images(table, shards)
        if not images or (train_headers and not table.find_column(*tables.LABEL_HEADERS, *train_headers)):
            raise _make_missing_labels_error(shards[0])
        labels = column_roles.find_labels(table, image_column=images.column)
    except tables.MissingColumnError as error:
        raise _make_missing_labels_error(shards[0]) from error
    column_roles.reject_audit_results(table, labels.columns[0])
    ids = images.names
    is_unlabelled = labels.names == ""
    if images.column in table.embedded_image_columns:
        ids = column_roles.make_row_ids(table, table.find_column(*column_roles.ID_HEADERS), images)
    elif (missing_path := (ids == "") & ~is_unlabelled).any():
        raise table.make_cell_error(images.column, missing_path, "has no image path")
    rows = _find_first_labelled_rows(table, ids.tolist(), labels.names.tolist())
    if not rows or set(labels.names.tolist()) == {"-1"}:  # A test set's withheld labels are empty, or all -1.
        raise _make_missing_labels_error(shards[0])
    excluded_ids = {"", *ids[rows].tolist()}
    unlabelled = {ids[row]: row for row in np.flatnonzero(is_unlabelled).tolist() if ids[row] not in excluded_ids}
    if keep_unlabelled:
        rows.extend(unlabelled.values())
    warnings = (*table.notes, *format_unlabelled_warning(0 if keep_unlabelled else len(unlabelled), table.path))
    source = images.source.extract_items(rows)
    listing = ImageListing(str(table.path), source, ids[rows].tolist(), labels.names[rows].tolist())
    return listing, set(labels.columns), warnings


def _read_splits(locations: Mapping[str, splits.SplitLocation], data: ConfigDict) -> Dataset:
    """Reads each split from class directories or tables. Unlabelled training rows are kept only for `data.labels`."""
    label_headers: set[str] = set()
    split_listings = {}
    warnings = []
    for name, location in locations.items():
        if isinstance(location, Path):
            if (listing := listings.list_class_directories(location)).ids:
                split_listings[name] = listing
            elif name == "train":
                raise splits.make_no_classes_error(location)
            else:
                warnings.append(f"{location} has no class directories with images, so it is not evaluated.")
            continue
        keep_unlabelled = name == "train" and bool(data.labels)
        try:
            split_listings[name], headers, table_warnings = _list_table_images(location, label_headers, keep_unlabelled)
            label_headers |= headers
            warnings += table_warnings
        except tables.MissingColumnError:
            if name == "train":
                raise
            warnings.append(f"{location[0]} lists no images with labels, so it is not evaluated.")
    scanned = {name: listings.scan_listing(listing, data.workers) for name, listing in split_listings.items()}
    return listings.assemble_dataset(scanned.pop("train"), scanned, warnings=warnings)


def read_file_list(data: ConfigDict) -> Dataset:
    path = dataset_files.require_path(data.path)
    locations = splits.find_split_tables(path) if path.is_dir() else {"train": (path,)}
    if not locations.get("train"):
        raise UserError(f"data.path={path} contains no train.csv or train.txt. Set it to the list file.")
    return _read_splits(locations, data)


def read_image_folder(data: ConfigDict) -> Dataset:
    path = dataset_files.require_path(data.path)
    return _read_splits(splits.find_splits(path) if path.is_dir() else {"train": (path,)}, data)
