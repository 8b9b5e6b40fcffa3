"""Infers which columns of a table hold its ids, labels and images, for training and audits."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ec_jax.data import labels
from ec_jax.data.cells import split_words
from ec_jax.data.images.embedded import ParquetImages
from ec_jax.data.images.locating import ImageFinder, is_image_directory_name
from ec_jax.data.images.sources import FileSource
from ec_jax.data.tables.layout import is_name_header
from ec_jax.data.tables.reader import read_table
from ec_jax.data.tables.table import LABEL_HEADERS, Table, normalise_header
from ec_jax.runtime.errors import UserError, format_items

ID_HEADERS = "id", "index", "row", "(column 1)", "unnamed: 0"

_MIN_FEATURE_COLUMNS = 4
_METADATA_WORDS = {"width", "height", "size", "split", "usage", "fold", "source", "url", "date", "time", "id"}


class TableImages(NamedTuple):
    """The image column of a table, a source with one image per row, and the column's cells, `names[n]`."""

    column: str
    source: FileSource | ParquetImages
    names: np.ndarray


class TableLabels(NamedTuple):
    """The label column, or one 0/1 column per class, and the normalised labels `names[n]` with "" for unlabelled."""

    columns: list[str]
    names: np.ndarray


def read_table_shards(paths: Sequence[Path], label_column: str | None = None, as_text: Collection[str] = ()) -> Table:
    """Reads one table file, or concatenates Parquet shards. Without `label_column`, no label header is required."""
    headers = [label_column] if label_column else LABEL_HEADERS
    shards = [read_table(path, headers, [*ID_HEADERS, *as_text], required=bool(label_column)) for path in paths]
    if len(shards) == 1:
        return shards[0]
    import pandas as pd
    import pyarrow.parquet as pq

    offsets = np.cumsum([0, *(pq.read_metadata(path).num_rows for path in paths[:-1])])
    frames = [shard.frame.set_axis(shard.frame.index + offset) for shard, offset in zip(shards, offsets, strict=True)]
    return shards[0]._replace(frame=pd.concat(frames))


def is_cleaned_table(table: Table) -> bool:
    """Returns whether `table` is an audit's `cleaned_labels.csv`, in which several columns may name images."""
    return {"id", "status", "original_label"} <= set(map(normalise_header, table.frame))


def _resolve_images(
    table: Table, shards: Sequence[Path], column: str, finder: ImageFinder, thorough: bool
) -> TableImages | None:
    names = table.get_paths(column)
    if column in table.embedded_image_columns:
        return TableImages(column, ParquetImages(shards, column, table.frame.index.to_numpy() - 1), names)
    paths = finder.find_paths(names.tolist(), thorough=thorough)
    return None if paths is None else TableImages(column, FileSource(finder.root, paths), names)


def _choose_image_column(table: Table, shards: Sequence[Path], columns: list[str], finder: ImageFinder) -> TableImages:
    """Returns the images of the candidate `columns`, and rejects candidates that refer to different files."""
    columns = [column for column in columns if column in table.embedded_image_columns] or columns
    candidates = list(filter(None, (_resolve_images(table, shards, column, finder, True) for column in columns)))
    # A file name and a full path may refer to the same files.
    if len({tuple(map(source.describe_item, range(min(50, len(names))))) for _, source, names in candidates}) > 1:
        raise UserError(
            f"{table.path} has images in the columns {format_items(columns)}. Keep one of them or, for an audit, "
            "choose with --image-column."
        )
    if candidates:
        return candidates[0]
    names = table.get_paths(columns[0])
    if "://" in names[0]:
        raise UserError(
            f"The column {columns[0]!r} of {table.path} holds URLs, and images are never downloaded. Put the files "
            "beside the table. An audit also takes their directory with --images, or skips them with --ignore-columns."
        )
    return TableImages(columns[0], FileSource(finder.root, names.tolist()), names)


def find_images(
    table: Table,
    shards: Sequence[Path],
    *,
    column: str | None = None,
    directory: Path | None = None,
    skip: Collection[str] = (),
) -> TableImages | None:
    """Returns the images that `table`, read from the files `shards`, embeds or names. Returns None if it has none.

    Without `column`, all columns not in `skip` are searched for images or paths, and then for ids that name files.
    Without `directory`, the files are searched for near the table.
    """
    finder = ImageFinder(table.path, directory)
    frame = table.frame
    if is_cleaned_table(table):
        skip = [*skip, *(name for name in frame if name != table.find_column("path", "id"))]
    columns = [table.require_column(column)] if column else table.find_image_columns() or table.find_image_columns(1)
    if columns := [name for name in columns if name not in skip]:
        return _choose_image_column(table, shards, columns, finder)
    if not directory and (frame.head(100).select_dtypes("floating") % 1 > 0).any().sum() >= _MIN_FEATURE_COLUMNS:
        return None  # The ids in a table of features could match unrelated files.
    name_columns = list(filter(is_name_header, frame))
    first_column = [name for name in frame.columns[:1] if frame[name].dtype.kind != "f"]
    # `image_id` takes precedence over `id`, whose numbers could match unrelated files.
    for name in sorted(dict.fromkeys(name_columns + first_column), key=is_image_directory_name, reverse=True):
        head = frame[name].head(1000).astype(str)
        if name not in skip and 4 * head.nunique() > len(head):
            images = _resolve_images(table, shards, name, finder, name in name_columns and frame.shape[1] == 2)
            if images:
                return images
    if directory:
        raise UserError(f"No column of {table.path} names the images in {directory}. Choose one with --image-column.")
    return None


def _read_one_hot_labels(table: Table, columns: Sequence[str]) -> TableLabels | None:
    """Reads labels from those `columns` that hold only 0 and 1, if there are several. A row of zeros is unlabelled."""
    masks = {}
    for column in columns:
        cells = table.frame[column].astype("string").str.strip().str.lower().fillna("0")
        values = {cell: labels.parse_label_cells([cell])[0] for cell in cells.unique()[:8]}
        if set(values.values()) <= {"0", "1", "", "true", "false"}:
            masks[column] = cells.isin([cell for cell, value in values.items() if value in ("1", "true")]).to_numpy()
    if len(masks) < 2:
        return None
    one_hot = np.stack(list(masks.values()), axis=1)
    if rows := format_items(table.frame.index[one_hot.sum(1) > 1].tolist()):
        raise UserError(
            f"{table.path} has a 1 in more than one of the columns {format_items(list(masks))}, in rows {rows}. "
            "Give each image one class, and remove the 0/1 columns that are not classes."
        )
    return TableLabels(list(masks), np.where(one_hot.any(1), labels.parse_label_cells(masks)[one_hot.argmax(1)], ""))


def find_labels(
    table: Table, column: str | None = None, image_column: str | None = None, skip: Collection[str] = ()
) -> TableLabels:
    """Returns the labels in `column`, by default one of `LABEL_HEADERS`, or raises `MissingColumnError`.

    Given an `image_column`, they may also be in one 0/1 column per class, or in the only other column not in `skip`.
    """
    if not column and image_column and not table.find_column(*LABEL_HEADERS):
        others = [name for name in table.frame if name != image_column and name not in skip]
        if one_hot_labels := _read_one_hot_labels(table, others):
            return one_hot_labels
        others = [name for name in others if _METADATA_WORDS.isdisjoint(split_words(name)) or len(others) == 1]
        if len(others) == 1 and not table.frame[others[0]].astype(str).is_unique:
            column = others[0]
    column = table.require_column(column) if column else table.require_column(*LABEL_HEADERS)
    names = table.get_labels(column)
    labels.check_letter_case(names, table.path)
    return TableLabels([column], names)


def make_row_ids(table: Table, column: str | None, images: TableImages | None = None) -> np.ndarray:
    """Returns one distinct id per row: from `column`, else from the names of `images`, else the 0-based row index.

    An empty or repeated id gets its row number as a suffix, as in `p17 (row 12)`.
    """
    import pandas as pd

    image_names = images.names.copy() if images else None
    ids = table.get_strings(column) if column else image_names
    if ids is None or (ids == "").all():
        return np.arange(len(table.frame)).astype(str).astype(object)
    ambiguous = pd.Series(ids, dtype=object).duplicated(keep=False).to_numpy() | (ids == "")
    rows = table.frame.index[ambiguous].tolist()
    ids[ambiguous] = [f"{name} (row {row})".lstrip() for name, row in zip(ids[ambiguous], rows, strict=True)]
    return ids


def reject_audit_results(table: Table, label_column: str) -> None:
    """Rejects, as training data, an audit's output whose `given_label` still holds the wrong labels."""
    if normalise_header(label_column) == "given_label" and table.find_column("flagged", "verdict"):
        raise UserError(
            f"{table.path} is a result of an audit, and its column given_label still holds the wrong labels. Train on "
            "cleaned_labels.csv, which `ec-jax clean` writes and the Export tab of the audit's report.html saves."
        )
