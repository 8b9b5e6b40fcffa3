"""Drops the rows of a table that are not examples: empty rows, repeated headers, totals, units and footnotes."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ec_jax.data.tables.layout import is_number
from ec_jax.data.tables.table import MissingHeaderError, Table, normalise_header
from ec_jax.runtime.errors import UserError, format_items

_TOTAL = r"(?:\S+ ){0,2}(?:sub-?|grand ?)?totals?(?: ?\(.*\))?:?"
_SUMMARY = rf"{_TOTAL}|totals? \S+|(?:sum|average|avg|mean|median|count|min|max):?"
_MAX_FOOTER_ROWS = 8


def _drop_empty_rows_and_columns(frame: pd.DataFrame, keep_columns: Sequence[str]) -> pd.DataFrame:
    filled = frame.notna()
    cell_counts = filled.to_numpy().sum(1)
    rows = cell_counts > 0
    sparse = cell_counts == 1
    if frame.shape[1] > 1 and sparse.any():  # A line of tabs or non-breaking spaces is empty too.
        rows[sparse] = [bool(str(cell).strip()) for cell in frame[sparse].to_numpy(object)[filled[sparse].to_numpy()]]
    columns = filled.any() | frame.columns.map(normalise_header).isin(map(normalise_header, keep_columns))
    return frame if rows.all() and columns.all() else frame.loc[rows, columns]


def _normalise_cells(column: pd.Series) -> pd.Series:
    return column.astype("string").str.strip().str.lower().fillna("")


def _find_repeated_headers(table: Table, label_column: str, names: pd.Series) -> np.ndarray:
    """Returns a mask of the header rows of concatenated files. Rejects a header that is itself a data row."""
    frame = table.frame
    repeats = (names == label_column.strip().lower()).to_numpy(bool, copy=True)
    others = [column for column in frame if column != label_column and not column.startswith("(column ")]
    if not repeats.any() or not others:
        return np.zeros(len(frame), bool)
    repeats[repeats] = _normalise_cells(frame[others[0]][repeats]) == others[0].strip().lower()
    # `label_column` is also a label, which suggests a missing header unless pandas has numbered the columns.
    if not repeats.any() and others[:3] != ["0", "1", "2"][: len(others)]:
        is_data = [is_number(name) or name.count(" ") > 2 or (frame[name] == name).any() for name in others]
        if 2 * sum(is_data) >= len(is_data):
            raise UserError(str(MissingHeaderError(table.path)))  # Callers recover from a `MissingColumnError`.
    return repeats


def _starts_with_units(frame: pd.DataFrame) -> bool:
    """Returns whether the first row has words, and no numbers, in the columns that are numeric below it."""
    columns = frame.iloc[:8, :200].astype(object).fillna("").map(str).to_numpy(object).T.tolist()
    first_cells = [first for first, *below in columns if 2 * sum(map(is_number, below)) > len(below) > 2]
    return any(first_cells) and not any(map(is_number, first_cells))


def _is_footnote(row: pd.Series) -> bool:
    filled = row.notna().to_numpy()
    return filled[0] and filled.sum() == 1 and len(filled) > 2 and not re.fullmatch(r"[\w./-]+", str(row.iloc[0]))


def _find_summary_rows(frame: pd.DataFrame, names: pd.Series) -> np.ndarray:
    """Returns a mask of totals, footnotes and units. `Total` or `Average` can also be a class in the labels `names`."""
    unlabelled = (names == "").to_numpy(bool)
    # A data row is seldom the only one of its class.
    atypical = unlabelled | ~names.duplicated(keep=False).to_numpy()
    subtotals = names.str.endswith("total").to_numpy(bool) & ~unlabelled
    classes = set(names.unique()) - {""} if subtotals.any() else set()
    subtotals[subtotals] = [name.removesuffix("total").strip() in classes for name in names[subtotals]]
    is_summary = subtotals | (names.isin(["subtotal", "sub-total", "grand total"]).to_numpy() & (names.nunique() > 3))
    has_keyword = np.zeros(len(frame), bool)
    candidates = unlabelled | (np.arange(len(frame)) >= len(frame) - _MAX_FOOTER_ROWS)
    for column in [column for column in frame.columns[:3] if frame[column].dtype.kind not in "biuf"]:
        cells = _normalise_cells(frame[column][candidates])
        is_summary[candidates] |= cells.str.fullmatch(_TOTAL).to_numpy(bool) & unlabelled[candidates]
        is_keyword = cells.str.fullmatch(_SUMMARY).to_numpy(bool)
        has_keyword[candidates] |= is_keyword
        if has_keyword.any():  # A summary keyword occurs only once in its column.
            repeated = _normalise_cells(frame[column]).duplicated(keep=False).to_numpy()[candidates]
            has_keyword[candidates] &= ~(repeated & is_keyword)
    for row in range(len(frame) - 1, max(0, len(frame) - 1 - _MAX_FOOTER_ROWS), -1):
        is_summary[row] |= atypical[row] and (has_keyword[row] or _is_footnote(frame.iloc[row]))
        if not is_summary[row]:
            break
    is_summary[0] |= atypical[0] and _starts_with_units(frame)
    return is_summary


def drop_non_data_rows(table: Table, label_headers: Sequence[str]) -> Table:
    """Returns `table` with only its examples. `label_headers` are the possible names of its label column."""
    frame = _drop_empty_rows_and_columns(table.frame, [*label_headers, *table.embedded_image_columns])
    table = table._replace(frame=frame)
    if len(frame) and frame.shape[1] > 1:
        label_column = table.find_column(*label_headers) or frame.columns[0]
        names = _normalise_cells(frame[label_column])
        skipped = _find_repeated_headers(table, label_column, names) | _find_summary_rows(frame, names)
        if rows := format_items(frame.index[skipped].tolist()):
            note = f"These rows of {table.path.name} are totals, notes or headers, and are skipped: {rows}."
            frame = _drop_empty_rows_and_columns(frame[~skipped], label_headers)
            table = table._replace(frame=frame, notes=(*table.notes, note))
    if not len(frame):
        raise UserError(f"{table.path} has no rows below its header.")
    return table
