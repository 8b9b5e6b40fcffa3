"""Implements `data.labels`: a table of ids and labels that replaces or corrects a data set's training labels."""

import dataclasses
from pathlib import Path

import numpy as np

from ec_jax.data import column_roles, labels
from ec_jax.data.dataset import Dataset, Split
from ec_jax.data.images.collection import EncodedImages
from ec_jax.data.tables.reader import read_table
from ec_jax.data.tables.table import LABEL_HEADERS, Table, normalise_header
from ec_jax.runtime.errors import UserError

_CORRECTION_HEADERS = "corrected_label", "new_label", "correction"
_TRUE_VALUES = "true", "1", "yes"
_FALSE_VALUES = "false", "0", "no"


def _normalise_id(name: str) -> str:
    """Normalises the path components of `name`: tables strip spaces, and file systems may decompose accents."""
    return "/".join(map(labels.normalise_label, name.split("/")))


def _match_examples(table: Table, train: Split) -> np.ndarray:
    """Returns, for every row of `table`, the index in `train` of the example with its id or image path."""
    if column_roles.is_cleaned_table(table):
        column = table.require_column("path", "id")
    else:
        image_columns = [] if table.find_column("id") else table.find_image_columns()
        column = image_columns[0] if len(image_columns) == 1 else table.require_column("id")
    ids = list(map(str, train.ids.tolist()))
    exact = {name: index for index, name in enumerate(ids)}
    indices = np.array([exact.get(name, -1) for name in table.get_strings(column, strip=False)])
    unmatched = indices < 0
    if unmatched.any():
        normalised = {_normalise_id(name): index for index, name in enumerate(ids)}
        if isinstance(train.inputs, EncodedImages):
            paths = map(train.inputs.source.describe_item, train.inputs.indices.tolist())
            normalised |= {_normalise_id(path): index for index, path in enumerate(paths)}
        names = table.get_paths(column)[unmatched]
        indices[unmatched] = [exact.get(name, normalised.get(_normalise_id(name), -1)) for name in names]
    if (indices < 0).any():
        raise table.make_cell_error(column, indices < 0, "names no training example of this data set")
    repeated = np.ones(len(indices), bool)
    repeated[np.unique(indices, return_index=True)[1]] = False
    if repeated.any():
        raise table.make_cell_error(column, repeated, "repeats an id")
    return indices


def _read_class_names(table: Table, column: str, classes: tuple[str, ...]) -> np.ndarray:
    """Returns the labels in `column`: spelled as in `classes` if they match one, else normalised, or "" if missing."""
    cells = table.get_strings(column, strip=False).tolist()
    parsed = dict(zip(cells, labels.parse_label_cells(cells), strict=True))
    # The raw cell is matched first, because a class directory may be called `1.0` or `null`.
    codes = labels.match_classes([*parsed, *parsed.values()], classes)
    codes |= {cell: codes[name] for cell, name in parsed.items() if codes[cell] < 0 and name}
    if "-1" not in classes and labels.has_placeholder({*parsed.values(), *classes}):
        parsed = {cell: "" if name == "-1" else name for cell, name in parsed.items()}
    names = np.array([parsed[cell] if codes[cell] < 0 else classes[codes[cell]] for cell in cells], object)
    labels.check_letter_case(set(names) - set(classes), table.path)
    return names


def _read_keep_mask(table: Table) -> np.ndarray | None:
    if not (column := table.find_column("keep")):
        return None
    values = [labels.normalise_label(cell).lower() for cell in table.get_strings(column)]
    invalid = ~np.isin(values, _TRUE_VALUES + _FALSE_VALUES)
    if invalid.any():
        raise table.make_cell_error(column, invalid, "is not true or false")
    return np.isin(values, _TRUE_VALUES)


def _is_correction_list(table: Table, column: str, changed: np.ndarray, example_count: int) -> bool:
    """Returns whether `table` lists corrections and not the whole training set. Rejects one that could be either."""
    if normalise_header(column) in _CORRECTION_HEADERS:
        return True
    if column_roles.is_cleaned_table(table) or table.find_column("keep"):
        return False
    if 2 * len(changed) < example_count and changed.mean() >= 0.9:
        return True
    if len(changed) < min(example_count / 10, 1000):
        raise UserError(
            f"{table.path} lists only {len(changed):,} of the {example_count:,} training examples. If these are "
            "corrections, name their column `corrected_label`. To train on them alone, add a column `keep` that is "
            "true. An audit's cleaned_labels.csv lists every example, and needs neither."
        )
    return False


def apply_label_table(dataset: Dataset, path: str) -> Dataset:
    """Returns `dataset` with the training labels from the table at `path`.

    A label that `dataset` lacks becomes a new class. Training examples that the table omits or leaves unlabelled are
    dropped, unless it is a list of corrections; `docs/data.md` says how that is detected.
    """
    table = read_table(Path(path).expanduser(), (*LABEL_HEADERS, *_CORRECTION_HEADERS), ["id"])
    column = table.find_column(*_CORRECTION_HEADERS) or table.require_column(*LABEL_HEADERS)
    column_roles.reject_audit_results(table, column)
    indices = _match_examples(table, dataset.train)
    names = _read_class_names(table, column, dataset.class_names)
    keep = _read_keep_mask(table)
    old_names = np.array([*dataset.class_names, ""], object)[dataset.train.labels]
    count = len(old_names)
    labelled = names != ""
    if _is_correction_list(table, column, names != old_names[indices], count):
        new_names = old_names.copy()
        new_names[indices[labelled]] = names[labelled]
        warnings = [f"{path} corrects {np.sum(new_names != old_names):,} labels. The other examples keep theirs."]
        warnings += labels.format_unlabelled_warning(int(np.sum(new_names == "")), "the data set")
    elif set(dataset.class_names).isdisjoint(names):
        raise UserError(f"{path} shares no class with the data set. Spell the classes the same way in both.")
    else:
        new_names = np.full(count, "", object)
        new_names[indices] = names
        warnings = list(labels.format_unlabelled_warning(int(np.sum(~labelled)), path))
        if len(indices) < count:
            warnings.append(f"Training examples that {path} does not list are left out: {count - len(indices):,}.")
    if keep is not None:
        new_names[indices[~keep]] = ""
    rows = np.flatnonzero(new_names != "")
    if not len(rows):
        raise UserError(f"{path} keeps no training example.")
    classes = (*dataset.class_names, *sorted(set(new_names[rows]) - set(dataset.class_names)))
    return dataclasses.replace(
        dataset,
        train=dataset.train.select_rows(rows)._replace(labels=labels.encode_labels(new_names[rows], classes, path)),
        class_names=classes,
        true_labels=None if dataset.true_labels is None else dataset.true_labels[rows],
        noise_rate=None,
        warnings=(*dataset.warnings, *table.notes, *warnings),
    )
