"""Selects the parser for a table file by its suffix. Text must be UTF-8, and may be gzipped."""

import gzip
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import IO

from ec_jax.data.tables.layout import DELIMITERS, detect_layout, is_label_list, is_name_header
from ec_jax.data.tables.table import LABEL_HEADERS, MissingColumnError, MissingHeaderError, Table, normalise_header
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import translate_read_errors

MAX_BYTES = 2**33
MAX_JSON_BYTES = 2**30

_PARQUET_SUFFIXES = ".parquet", ".pq"
_WORKBOOK_SUFFIXES = ".xlsx", ".xlsm"
_JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
_TABLE_SUFFIXES = ".csv", ".tsv", ".txt", *_PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES, *_JSON_SUFFIXES
_UNSUPPORTED_SUFFIXES = ".xls", ".xlsb", ".ods", ".numbers", ".npz", ".pkl", ".pickle", ".pt", ".zip"


def _get_format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table_file(path: Path) -> bool:
    """Returns whether `path` has a table suffix and is not a hidden file or a lock file."""
    return _get_format_suffix(path) in _TABLE_SUFFIXES and path.name[0] not in ".~"


def _open_text(path: Path) -> IO[str]:
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    return open_file(path, "rt", encoding="utf-8-sig")


def _check_size(path: Path) -> None:
    size = path.stat().st_size
    limit = MAX_JSON_BYTES if _get_format_suffix(path) in _JSON_SUFFIXES else MAX_BYTES
    if path.suffix.lower() == ".gz" and size <= limit:
        with gzip.open(path) as file:
            size = file.seek(limit + 1)
    if size > limit:
        raise UserError(f"{path} exceeds the limit of {limit // 2**30} GiB. Save it as Parquet, or features as .npy.")


def _read_numbered_lines(path: Path) -> dict[int, str]:
    with _open_text(path) as file:
        return {number: line for number, line in enumerate(map(str.strip, file), 1) if line}


def read_lines(path: Path) -> list[str]:
    """Returns the stripped, non-blank lines of a text file."""
    with translate_read_errors(path):
        _check_size(path)
        return list(_read_numbered_lines(path).values())


def _read_label_list(path: Path, num_rows: int) -> Table | None:
    """Reads one label per line. Returns None if `path` is a table with a header or an image list."""
    import pandas as pd

    lines = _read_numbered_lines(path)
    names = list(lines.values())
    if not is_label_list(names, num_rows, LABEL_HEADERS):
        return None
    if len(names) != num_rows:
        raise MissingColumnError(f"{path} has {len(names):,} lines for {num_rows:,} examples, and no column 'label'.")
    if len(set(names)) == len(names) and all(set(name) & set(DELIMITERS) for name in names):
        raise MissingHeaderError(path)
    return Table(path, pd.DataFrame({"label": names}, list(lines), dtype=object))


def _read_workbook(path: Path, expected_headers: Sequence[str], is_text: Callable, required: bool) -> Table:
    """Reads the first sheet that has one of `expected_headers` or, unless one is `required`, the first sheet."""
    from ec_jax.data.tables import delimited, formats

    errors = []
    for require_header in (True,) if required else (True, False):
        for name, sheet_count, file in formats.iterate_sheets(path):
            try:
                layout = detect_layout(path, file, expected_headers, required=require_header, delimiters=",")
            except MissingColumnError as error:
                errors.append(error)
                continue
            notes = (f"Only the sheet {name!r} of {path.name} is read.",) if sheet_count > 1 else ()
            return Table(path, delimited.parse_text(path, file, layout, is_text, ()), notes)
    raise errors[0] if errors else UserError(f"{path} has no visible sheet.")


def _parse_file(
    path: Path, expected_headers: Sequence[str], is_text: Callable[[str], bool], num_rows: int | None, required: bool
) -> Table:
    from ec_jax.data.tables import delimited, formats

    suffix = _get_format_suffix(path)
    if suffix in _PARQUET_SUFFIXES:
        return formats.read_parquet(path)
    if suffix in _WORKBOOK_SUFFIXES:
        return _read_workbook(path, expected_headers, is_text, required)
    with _open_text(path) as file:
        if suffix in _JSON_SUFFIXES:
            return Table(path, formats.read_json_records(path, file, is_text))
        if num_rows is not None and (table := _read_label_list(path, num_rows)):
            return table
        layout = detect_layout(path, file, expected_headers, required=required)
        return Table(path, delimited.parse_text(path, file, layout, is_text, expected_headers))


def read_table(
    path: Path,
    expected_headers: Sequence[str] = LABEL_HEADERS,
    text_columns: Collection[str] = (),
    *,
    num_rows: int | None = None,
    required: bool = True,
) -> Table:
    """Reads a table, and drops the rows that are not examples.

    Args:
        path: Parquet, an Excel workbook, JSON lines, a JSON list of objects, or text delimited by commas, semicolons,
            tabs or bars. Title rows may precede the header.
        expected_headers: the column names that identify the header row. If they include `label`, an image list (a path
            and a label per line, possibly separated by spaces) needs no header and gets the columns `path` and `label`.
        text_columns: columns that, like `expected_headers`, are never parsed as numbers.
        num_rows: the expected number of labels. If given, a file with that many lines and no header is read as the
            single column `label`.
        required: if False, a header row without any of `expected_headers` is accepted.

    Raises:
        MissingColumnError: if `required` and a text file has none of `expected_headers`.
        UserError: if the file is unreadable, malformed or empty.
    """
    from ec_jax.data.tables.rows import drop_non_data_rows

    if _get_format_suffix(path) in _UNSUPPORTED_SUFFIXES:
        raise UserError(f"{path} is not a supported table format. Save it as CSV, .xlsx or Parquet.")
    text_headers = {normalise_header(name) for name in (*expected_headers, *text_columns)}

    def is_text_column(name: str) -> bool:
        return normalise_header(name) in text_headers or is_name_header(name)

    with translate_read_errors(path):
        _check_size(path)
        table = _parse_file(path, expected_headers, is_text_column, num_rows, required)
    return drop_non_data_rows(table, expected_headers)
