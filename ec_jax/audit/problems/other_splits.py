"""Reads the other splits of the audited dataset, such as `test/` next to `train/`, to search them for duplicates."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ec_jax.audit import identity
from ec_jax.audit.loading import AuditDataset, AuditInput
from ec_jax.data import column_roles, splits
from ec_jax.data.images import locating
from ec_jax.data.images.sources import FileSource, ImageSource
from ec_jax.runtime.errors import UserError

if TYPE_CHECKING:
    from ec_jax.data.images.collection import EncodedImages
    from ec_jax.data.images.listings import ScannedSplit

_READ_WARNING = "Another split could not be checked for duplicates. {}"


class OtherSplit(NamedTuple):
    """The examples of another split. They need no labels."""

    names: list[str]
    """Display names, such as `test/cat/1.jpg` or `test.csv: 17`."""
    hashes: np.ndarray
    """`uint64[n]`, equal for exact duplicates."""
    images: "EncodedImages | None" = None


def _make_image_split(prefix: str, scanned: "ScannedSplit") -> OtherSplit:
    names = [f"{prefix}{name}" for name in scanned.ids]
    return OtherSplit(names, identity.hash_images(scanned.encoded), scanned.encoded)


def _scan_image_split(prefix: str, source: ImageSource, names: list[str]) -> OtherSplit:
    from ec_jax.data.images import listings

    listing = listings.ImageListing(prefix.rstrip(": /"), source, names, names)
    return _make_image_split(prefix, listings.scan_listing(listing, -1))


def _find_other_locations(source: Path, audited: splits.SplitLocation) -> list[splits.SplitLocation]:
    contains_splits = source.is_dir() and audited != source
    if not contains_splits and not locating.infer_split(source.name):
        return []
    source_is_table = not contains_splits and isinstance(audited, tuple)
    find_splits = splits.find_split_tables if source_is_table else splits.find_splits
    try:
        locations = find_splits(source if contains_splits else source.parent).values()
    except UserError:
        return []
    return [location for location in locations if location != audited] if audited in locations else []


def _read_split(location: splits.SplitLocation, audit_input: AuditInput, dataset: AuditDataset) -> OtherSplit | None:
    """Returns None if the split at `location` has no examples of the same kind as `dataset`."""
    if isinstance(location, Path):
        names = locating.find_image_files(location)
        if not names or dataset.images is None:
            return None
        return _scan_image_split(f"{location.name}/", FileSource(location, names), names)
    prefix = f"{location[0].name}: "
    id_headers = [audit_input.id_column] if audit_input.id_column else []
    table = column_roles.read_table_shards(location, None, id_headers)
    id_column = table.find_column(*(id_headers or column_roles.ID_HEADERS))
    if dataset.images is not None:
        images = column_roles.find_images(table, location, column=audit_input.image_column)
        if not images:
            return None
        return _scan_image_split(prefix, images.source, column_roles.make_row_ids(table, id_column, images).tolist())
    used_columns = dataset.columns.used if dataset.columns else []
    cells = table.frame[[table.require_column(name) for name in used_columns]].set_axis(used_columns, axis=1)
    names = [prefix + name for name in column_roles.make_row_ids(table, id_column)]
    return OtherSplit(names, identity.hash_frame_rows(cells))


def read_other_splits(audit_input: AuditInput, dataset: AuditDataset) -> tuple[list[OtherSplit], list[str]]:
    """Returns the other splits of `dataset`, and a warning for each one that cannot be read."""
    if not dataset.location:
        return [], []
    if isinstance(dataset.location, Path) and (dataset.location / "dataset_info.json").exists():
        from ec_jax.data.readers import tfds

        try:
            info = tfds.read_dataset_info(dataset.location)
            names = [name for name in info.splits if name != (audit_input.split or "train")]
            scanned = {name: tfds.check_split(info, name, -1) for name in names}
            return [_make_image_split(f"{name}: ", split) for name, split in scanned.items() if split], []
        except UserError as error:
            return [], [_READ_WARNING.format(error)]
    results = []
    warnings = []
    for location in _find_other_locations(Path(audit_input.source).expanduser(), dataset.location):
        try:
            results.append(_read_split(location, audit_input, dataset))
        except UserError as error:
            warnings.append(_READ_WARNING.format(error))
    return [split for split in results if split], warnings
