"""Loads the examples to audit from class directories, a table, arrays or TFDS.

Image decoders are imported on use, because tables do not need them.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ec_jax.audit import identity
from ec_jax.audit.row_alignment import infer_row_order
from ec_jax.data import column_roles, labels, splits
from ec_jax.data.column_roles import ID_HEADERS, TableImages
from ec_jax.data.images import locating
from ec_jax.data.splits import SplitLocation
from ec_jax.data.tables.reader import read_table
from ec_jax.data.tables.table import LABEL_HEADERS, MissingColumnError, MissingHeaderError, Table, normalise_header
from ec_jax.features.defaults import DEFAULT_TEXT_MODEL
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import translate_read_errors

if TYPE_CHECKING:
    import pandas as pd

    from ec_jax.data.images.collection import EncodedImages
    from ec_jax.features.columns.encoding import TableEncoder

_MIN_FEATURES_BESIDE_IMAGES = 16
_MAX_SHOWN_COLUMNS = 40


class AuditInput(NamedTuple):
    """The options of `ec-jax audit` that describe its input."""

    source: str
    labels: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    image_column: str | None = None
    ignore_columns: Sequence[str] = ()
    split: str | None = None
    data_dir: str = ""
    images: str | None = None
    keep_columns: Sequence[str] = ()
    text_model: str | None = None


class ColumnUsage(NamedTuple):
    """The roles of a table's columns."""

    label: list[str]
    """One column, or a 0/1 column for each class."""
    id: str | None
    used: list[str]
    left_out: dict[str, str]
    """The reason why each other column is unused."""


class AuditDataset(NamedTuple):
    """The examples to audit. They have features, images or both."""

    ids: np.ndarray
    """`[n]` distinct strings."""
    labels: np.ndarray
    """`[n]` strings, with "" for the unlabelled rows."""
    features: np.ndarray | None = None
    """`[n, d]`. If None, the audit computes them from the images."""
    images: "EncodedImages | None" = None
    captions: np.ndarray | None = None
    """`[n]`: text that the report shows with each example."""
    paths: np.ndarray | None = None
    """`[n]`: the image paths, if a table named image files."""
    warnings: tuple[str, ...] = ()
    columns: ColumnUsage | None = None
    encoding: "TableEncoder | None" = None
    cells: "pd.DataFrame | None" = None
    """The columns of a table that the report shows."""
    digests: np.ndarray | None = None
    """`uint64[n, 2]`: for a table, a hash of the cells that are used, and one of all cells but the id and label."""
    positions: np.ndarray | None = None
    """`[n]`: the 0-based row indices in the table or array."""
    location: SplitLocation | None = None
    """The directory or the table that was read."""


@contextlib.contextmanager
def _suggest_label_column() -> Iterator[None]:
    """Adds the option `--label-column` to a `MissingColumnError`, unless the table has no header."""
    try:
        yield
    except MissingHeaderError:
        raise
    except MissingColumnError as error:
        raise UserError(f"{error} Name the label column with --label-column.") from error


def _read_ids_and_labels(
    table: Table, options: AuditInput, images: TableImages | None = None, skip: Sequence[str] = ()
) -> tuple[AuditDataset, ColumnUsage]:
    """Returns the ids and labels of `table`, and the roles of their columns. `skip` lists the ignored columns."""
    id_column = table.require_column(options.id_column) if options.id_column else table.find_column(*ID_HEADERS)
    with _suggest_label_column():
        columns, names = column_roles.find_labels(table, options.label_column, images.column if images else None, skip)
    id_column = None if id_column in columns else id_column
    warnings = list(table.notes)
    alternatives = [name for name in table.frame if normalise_header(name) in LABEL_HEADERS and name not in columns]
    if alternatives and not options.label_column:
        warnings.append(f"If the labels are in {alternatives[0]!r} and not in {columns[0]!r}, give --label-column.")
    if set(names.tolist()) - {""} == {"-1", "0", "1"}:
        warnings.append("Beside 0 and 1, the label -1 means unlabelled unless the features separate its rows.")
    dataset = AuditDataset(column_roles.make_row_ids(table, id_column, images), names, warnings=tuple(warnings))
    return dataset, ColumnUsage(columns, id_column, [], dict.fromkeys(skip, "is in --ignore-columns"))


def _add_features(
    dataset: AuditDataset, table: Table, columns: list[str], usage: ColumnUsage, options: AuditInput
) -> AuditDataset:
    from ec_jax.features.columns.api import encode_columns  # It imports pandas, which other sources do not need.

    given = labels.factorize_names(dataset.labels, str(table.path))
    keep = [table.require_column(name) for name in options.keep_columns]
    try:
        encoded = encode_columns(
            table.frame[columns],
            given.codes,
            classes=given.classes.tolist(),
            label_name=usage.label[0],
            keep=keep,
            text_model=options.text_model or DEFAULT_TEXT_MODEL,
        )
    except UserError as error:
        raise UserError(f"{table.path}: {error}") from error
    usage = usage._replace(used=encoded.used, left_out=usage.left_out | encoded.left_out)
    unused = [name for name in usage.left_out if name in table.frame]
    digests = identity.hash_frame_rows(table.frame[usage.used])
    shown = [name for name in (*usage.used, *unused) if name != encoded.caption][: 4 * _MAX_SHOWN_COLUMNS]
    shown = [name for name in shown if not np.ndim(table.frame[name].iloc[0])][:_MAX_SHOWN_COLUMNS]
    return dataset._replace(
        cells=table.frame[shown].copy(),  # The copy allows the rest of the table to be freed.
        digests=np.stack([digests, digests + identity.hash_frame_rows(table.frame[unused])], axis=1),
        features=encoded.features,
        encoding=encoded.encoding,
        captions=table.get_strings(encoded.caption) if encoded.caption else None,
        warnings=(*dataset.warnings, *encoded.notes),
        columns=usage,
    )


def _add_images(dataset: AuditDataset, table: Table, images: TableImages) -> AuditDataset:
    """Adds `images` to `dataset`, and drops the rows whose images are unreadable."""
    from ec_jax.data.images.listings import ImageListing, scan_listing

    listing = ImageListing(str(table.path), images.source, range(len(dataset.ids)), dataset.labels)  # type: ignore[arg-type]
    encoded = scan_listing(listing, -1).encoded
    rows = encoded.indices
    is_embedded = images.column in table.embedded_image_columns
    return dataset._replace(
        ids=dataset.ids[rows],
        labels=dataset.labels[rows],
        features=None if dataset.features is None else dataset.features[rows],
        images=encoded,
        captions=None if dataset.captions is None else dataset.captions[rows],
        paths=None if is_embedded else np.array(list(map(images.source.describe_item, rows.tolist())), object),
        cells=None if dataset.cells is None else dataset.cells.iloc[rows],
        digests=None,
        positions=rows,
    )


def _load_table(shards: Sequence[Path], options: AuditInput) -> AuditDataset:
    """Loads the table in the files `shards`. Its images are the features unless it has vectors or many columns."""
    text_columns = list(filter(None, [options.id_column, options.image_column]))
    with _suggest_label_column():
        table = column_roles.read_table_shards(shards, options.label_column, text_columns)
    directory = Path(options.images).expanduser() if options.images else None
    if directory and not directory.is_dir():
        raise UserError(f"--images={options.images} is not a directory.")
    ignored = [table.require_column(name) for name in options.ignore_columns]
    label_column = table.find_column(*([options.label_column] if options.label_column else LABEL_HEADERS))
    skip = [*ignored, label_column] if label_column else ignored
    images = column_roles.find_images(table, shards, column=options.image_column, directory=directory, skip=skip)
    dataset, usage = _read_ids_and_labels(table, options, images, ignored)
    assigned = {*usage.label, usage.id, *ignored, images.column if images else None}
    others = [column for column in table.frame if column not in assigned]
    has_vectors = any(np.ndim(cell) and np.asarray(cell).dtype.kind == "f" for cell in table.frame[others].iloc[0])
    if images and (directory or not (has_vectors or len(others) >= _MIN_FEATURES_BESIDE_IMAGES)):
        usage.left_out.update(dict.fromkeys(others, "is not needed beside the images"))
        dataset = dataset._replace(columns=usage._replace(used=[images.column]))
    else:
        if images:
            usage.left_out[images.column] = "holds images, which are only shown"
        dataset = _add_features(dataset, table, others, usage, options)
    dataset = dataset._replace(positions=np.arange(len(dataset.ids)), location=tuple(shards))
    return _add_images(dataset, table, images) if images else dataset


def _locate_split(root: Path, name: str) -> splits.SplitLocation:
    """Returns the location under `root` of the split or subdirectory `name`."""
    directory = next((path for path in locating.list_subdirectories(root) if path.name.lower() == name.lower()), None)
    if directory and splits.is_split_directory(directory):
        return splits.find_splits(directory)["train"]
    location = splits.find_split_tables(root).get(locating.infer_split(name) or "") or directory
    if not location:
        raise UserError(f"{root} has no directory or table for --split={name}.")
    return splits.find_splits(location)["train"] if isinstance(location, Path) else location


def _load_directory(root: Path, options: AuditInput) -> AuditDataset:
    locations = {"train": _locate_split(root, options.split)} if options.split else splits.find_splits(root)
    location = locations["train"]
    if isinstance(location, tuple):
        dataset = _load_table(location, options)
    else:
        from ec_jax.data.images import listings

        listing = listings.list_class_directories(location)
        if not listing.ids:
            raise splits.make_no_classes_error(location)
        split = listings.scan_listing(listing, -1)
        dataset = AuditDataset(_format_ids(split.ids), split.labels, images=split.encoded, location=location)
    if location == root or options.split:
        return dataset
    name = location[0].relative_to(root).as_posix() if isinstance(location, tuple) else f"{location.name}/"
    hint = " Choose another split with --split." if len(locations) > 1 else ""
    return dataset._replace(warnings=(f"Only {name} is audited.{hint}", *dataset.warnings))


def _format_ids(ids: np.ndarray) -> np.ndarray:
    return ids.astype(str).astype(object)


def _load_tfds(name: str, options: AuditInput) -> AuditDataset:
    from ec_jax.data.readers import tfds

    if not (directory := tfds.locate_dataset(options.data_dir, name)):
        searched = tfds.get_data_directory(options.data_dir)
        raise UserError(f"{options.source} is not a file, a directory, or a TFDS data set prepared in {searched}.")
    info = tfds.read_dataset_info(directory)
    split_name = options.split or "train"
    if not (split := tfds.check_split(info, split_name, -1)):
        raise UserError(f"{directory} has no labelled split {split_name!r}. It has: {format_items(list(info.splits))}.")
    return AuditDataset(_format_ids(split.ids), split.labels, images=split.encoded, location=Path(directory))


def _open_array(path: Path) -> np.ndarray:
    with translate_read_errors(path, TypeError):
        try:
            return np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            if "Python objects" not in str(error):  # NumPy raises nothing more specific.
                raise
            raise UserError(f"{path} holds Python objects, which are never loaded. Save numbers or strings.") from error


def _load_arrays(path: Path, options: AuditInput) -> AuditDataset:
    """Loads features from the .npy file `path`, and labels from another one, a table, or the lines of a text file."""
    if not options.labels:
        raise UserError(f"{path} holds features. Give their labels with --labels.")
    features = _open_array(path)
    if not features.ndim:
        raise UserError(f"{path} holds a single value. Save an array with a row of features for each example.")
    labels_path = Path(options.labels).expanduser()
    if labels_path.suffix.lower() == ".npy":
        names = labels.convert_to_optional_names(_open_array(labels_path), str(labels_path))
        names = labels.remove_placeholder(labels.parse_label_cells(names.tolist()))
        return AuditDataset(_format_ids(np.arange(len(names))), names, features)
    headers = [options.label_column] if options.label_column else LABEL_HEADERS
    id_headers = [options.id_column] if options.id_column else ID_HEADERS
    with _suggest_label_column():
        table = read_table(labels_path, headers, id_headers, num_rows=None if options.label_column else len(features))
    dataset, usage = _read_ids_and_labels(table, options)
    unused = [name for name in table.frame if name not in (*usage.label, usage.id)]
    usage.left_out.update(dict.fromkeys(unused, "is not needed beside the array"))
    dataset = dataset._replace(features=features, columns=usage, positions=np.arange(len(dataset.ids)))
    if not usage.id or table.get_strings(usage.id).tolist() != dataset.ids.tolist():
        return dataset  # Absent, empty or repeated ids cannot define another row order.
    rows, notes = infer_row_order(features, dataset.ids, dataset.labels, labels_path)
    warnings = *dataset.warnings, *notes
    return dataset._replace(ids=dataset.ids[rows], labels=dataset.labels[rows], positions=rows, warnings=warnings)


def load_audit_dataset(options: AuditInput) -> AuditDataset:
    """Loads `options.source`, by its suffix or, for a directory, by its contents."""
    path = Path(options.source).expanduser()
    if options.labels and path.suffix.lower() != ".npy":
        raise UserError(f"--labels goes with a .npy file of features, got {path}. For a table, use --label-column.")
    if path.is_dir() and not (path / "dataset_info.json").exists():
        return _load_directory(path, options)
    if path.is_dir():
        return _load_tfds(path.name, options._replace(data_dir=str(path)))
    if not path.exists() and not path.suffix:
        return _load_tfds(options.source.removeprefix("tfds:"), options)
    return _load_arrays(path, options) if path.suffix.lower() == ".npy" else _load_table([path], options)
