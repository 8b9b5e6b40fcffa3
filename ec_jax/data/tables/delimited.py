"""Parses the cells of a text table whose layout is known."""

import collections
import csv
import itertools
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

import pandas as pd

from ec_jax.data.cells import COMMON_MISSING_MARKERS, detect_decimal_marks, uses_decimal_comma
from ec_jax.data.labels import normalise_label
from ec_jax.data.tables.layout import TextLayout, split_path_and_label, split_rows
from ec_jax.data.tables.table import normalise_header
from ec_jax.runtime.errors import UserError, format_items

_FRACTIONAL_NUMBER = re.compile(r"-?(0[.,]\d+|\d+([.,]\d{3})*[.,](\d\d?|\d{4,}))")
"""Matches numbers whose last mark cannot separate thousands. Only these decide the decimal mark of a whole file."""


def _make_column_names(headers: list[str], width: int) -> list[str]:
    """Returns `width` distinct names. Repeated `headers` get trailing spaces, so `find_column` reports them."""
    counts = collections.Counter(headers)
    names = [name + " " * i if name and counts[name] > 1 else name for i, name in enumerate(headers, 1)]
    return [name or f"(column {i})" for i, name in enumerate(names + [""] * (width - len(names)), 1)]


def _remove_thousands_points(column: pd.Series) -> pd.Series:
    """Makes a text `column` unambiguous in a file with decimal commas, where `27.012` is an integer."""
    if column.dtype == object:  # pandas parses a long file in blocks, and may have read numbers in some.
        column = column.map(lambda cell: str(cell).replace(".", ",") if isinstance(cell, float) else cell, "ignore")
    column = column.astype("string")
    is_grouped = column.str.fullmatch(r"\s*-?[1-9]\d{0,2}(?:\.\d{3})+\s*", na=False)
    return column.where(~is_grouped, column.str.replace(".", "", regex=False))


def _parse_delimited(path: Path, file: IO[str], layout: TextLayout, is_text: Callable[[str], bool]) -> pd.DataFrame:
    delimiter, skip_rows, headers = layout
    reader = csv.reader(iter(file.readline, ""), delimiter=delimiter, skipinitialspace=True)
    for _ in itertools.islice(reader, skip_rows):
        pass
    start = file.tell()
    head = list(itertools.islice((line for line in iter(file.readline, "") if re.search(r"\w", line)), 50))
    cells = itertools.chain.from_iterable(split_rows(head, delimiter))
    marks = {detect_decimal_marks(cell.lstrip("-")) for cell in cells if _FRACTIONAL_NUMBER.fullmatch(cell)}
    decimal_comma = uses_decimal_comma(marks)

    def read_frame(row_widths: list[int]) -> pd.DataFrame:
        names = _make_column_names(headers, max([len(headers), *row_widths]) + 1)
        file.seek(start)
        return pd.read_csv(
            file,
            sep=delimiter,
            names=names,
            dtype={name: str for name in names if is_text(name)},
            decimal="," if decimal_comma else ".",
            keep_default_na=False,
            na_values={name: [""] if is_text(name) else COMMON_MISSING_MARKERS for name in names},
            skipinitialspace=True,
            skip_blank_lines=False,
            index_col=False,
        )

    try:  # Surplus columns receive the cells that have no header.
        frame = read_frame([len(row) for row in split_rows(head[:1], delimiter)])
    except pd.errors.ParserError:  # Either a later row is wider, or a quoted cell is not terminated.
        file.seek(start)
        row_widths = [len(row) for row in split_rows(file, delimiter)]
        try:
            frame = read_frame(row_widths)
        except pd.errors.ParserError as error:
            location = f"near row {skip_rows + len(row_widths)}"
            raise UserError(f"{path} cannot be parsed {location}. Look for a quotation mark left open.") from error
    frame.index += skip_rows + 1
    surplus = pd.concat([frame.pop(name) for name in frame.columns[len(headers) :]], axis=1)
    if long_rows := format_items(frame.index[surplus.notna().any(axis=1)].tolist()):
        raise UserError(f"{path} has more cells than headings in rows {long_rows}. Look for a stray {delimiter!r}.")
    if decimal_comma:
        for name in frame:
            if frame[name].dtype.kind not in "biuf" and not is_text(name):
                frame[name] = _remove_thousands_points(frame[name])
    return frame


def _parse_space_separated(file: IO[str], layout: TextLayout) -> pd.DataFrame:
    lines = itertools.islice(enumerate(map(str.strip, file), 1), layout.skip_rows, None)
    rows = {number: split_path_and_label(line) for number, line in lines if line}
    columns = [path for path, _ in rows.values()], [label or None for _, label in rows.values()]
    return pd.DataFrame(dict(zip(layout.names, columns, strict=True)), list(rows), dtype=object)


def _check_quotes(path: Path, frame: pd.DataFrame, label_column: str, delimiter: str) -> None:
    """Rejects a cell that spans data rows because of two stray quotation marks.

    Line breaks in a cell are valid, unless one of its lines has a known label at the index of `label_column`.
    """
    label_index = frame.columns.get_loc(label_column)
    width = frame.shape[1]
    for index, (name, column) in enumerate(frame.items()):
        if column.dtype.kind in "biuf":
            continue
        column = column.astype("string")
        multiline_cells = column[column.str.contains("\n", regex=False, na=False)]
        if multiline_cells.empty:
            continue
        classes = set(map(normalise_label, frame[label_column].dropna().unique()))
        for row_number, cell in multiline_cells.items():
            lines = (delimiter * index + cell.strip() + delimiter * (width - 1 - index)).split("\n")
            rows = [line.split(delimiter) for line in lines if line.count(delimiter) >= width - 1]
            candidates = {normalise_label(row[i]) for row in rows for i in (label_index, label_index - width)}
            if candidates & classes or (index == label_index and delimiter in cell):
                raise UserError(
                    f"{path}: the quoted cell of {name!r} in row {row_number} spans {len(lines) - 1:,} more lines. "
                    "Remove the stray quotation mark at its start."
                )


def parse_text(
    path: Path, file: IO[str], layout: TextLayout, is_text: Callable[[str], bool], label_headers: Sequence[str]
) -> pd.DataFrame:
    """Parses `file`. Columns whose name satisfies `is_text` stay text, and `label_headers` identify the labels."""
    file.seek(0)
    if layout.delimiter == " ":
        return _parse_space_separated(file, layout)
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = _parse_delimited(path, file, layout, is_text)
    matches = (name for header in label_headers for name in frame if normalise_header(name) == normalise_header(header))
    if label_column := next(matches, None):
        _check_quotes(path, frame, label_column, layout.delimiter)
    return frame
