"""Detects the delimiter and the header row of a text table.

The two are detected jointly: the delimiter is the one that exposes an expected column name or adjoins an image path.
"""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ec_jax.data.images.sources import SUFFIXES
from ec_jax.data.tables.table import MissingColumnError, MissingHeaderError, is_image_path, normalise_header
from ec_jax.runtime.errors import format_items

DELIMITERS = ",;\t|"

_MAX_LINES_ABOVE_HEADER = 50
_MAX_LINES_ABOVE_LIST = 10_000
_ANY_SUFFIX = re.compile(r"\.[a-z]{3,4}\b", re.IGNORECASE)
_SUFFIX = f"(?:{'|'.join(map(re.escape, SUFFIXES))})"
_DELIMITER_BESIDE_PATH = re.compile(rf'{_SUFFIX}"? *([,;\t|])|([,;\t|]) *"?[^,;\t|]*{_SUFFIX}"?\s*$', re.IGNORECASE)
_PATH_AND_LABEL = re.compile(rf'"?(.*?{_SUFFIX})"?\s+(.*)', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_NAME_HEADER = r"(.*[ _-])?id(_code)?|(image|img|file|photo|picture)s?[ _-]?(id|name|path|url)?|f?name|path|url|key"


class TextLayout(NamedTuple):
    """The structure of a text table."""

    delimiter: str
    skip_rows: int
    """The number of rows above the data, including any header."""
    names: list[str]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def is_name_header(name: str) -> bool:
    """Returns whether the column `name` may identify a row or its image. It is read as text, so `007` is not `7`."""
    return bool(re.fullmatch(_NAME_HEADER, normalise_header(name)))


def _drop_empty_cells(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def split_rows(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    """Splits `lines` into rows of stripped cells."""
    rows = []
    # With the wrong delimiter a whole line is one cell, which may exceed the csv module's size limit.
    with contextlib.suppress(csv.Error):
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            rows.append([cell.strip() for cell in row])
    return rows


def _find_expected_header(lines: list[str], expected_headers: Collection[str], delimiters: str) -> TextLayout | None:
    """Finds the header row by one of `expected_headers`, which must be normalised.

    Titles and data rows can contain the same words. So the widest matching row is chosen or, in an image list with two
    columns, the one directly above the images.
    """
    candidates = []
    for delimiter in delimiters:
        rows = split_rows(lines, delimiter)
        has_image = [any(map(is_image_path, row)) for row in rows]
        for index, row in enumerate(rows):
            columns = [i for i, cell in enumerate(row) if normalise_header(cell) in expected_headers]
            if not columns or has_image[index] or sum(has_image[:index]) > 1:
                continue
            below = [i for i in range(index + 1, len(rows)) if any(rows[i])]
            image_rows = [rows[i] for i in below if has_image[i]]
            if 2 * len(image_rows) <= len(below):
                image_rows = []
            width = len(_drop_empty_cells(row))
            precedes_images = bool(image_rows) and has_image[below[0]]
            cells = _drop_empty_cells([other[i] for other in image_rows for i in columns if i < len(other)])
            if image_rows and all(map(is_image_path, cells)) and (cells or width < 2 or not precedes_images):
                continue  # A title: the matching column holds no labels. A header may have an empty column.
            column_count = min(width, max((len(rows[i]) for i in below), default=width))
            if column_count < 2 and not precedes_images and _find_image_list(lines):
                continue  # A title above an image list, such as "Labels".
            is_list_header = precedes_images and width <= 2
            if is_list_header:  # Further columns need no name if every row has them.
                row = row + [""] * (min(map(len, image_rows)) - len(row))
                width = 2
            candidates.append(((-width, not is_list_header, index, -len(row)), TextLayout(delimiter, index + 1, row)))
    return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def split_path_and_label(line: str) -> Sequence[str]:
    """Splits a stripped, space-separated `line` into a path and a label, either of which may contain spaces."""
    cells = line.split(None, 1)
    if len(cells) == 2 and line[0] != '"' and cells[0].lower().endswith(SUFFIXES):
        return cells  # Fast path: the pattern gives the same result several times more slowly.
    match = _PATH_AND_LABEL.fullmatch(line)
    return match.groups() if match else (line, "")


def _find_image_list(lines: Iterable[str]) -> TextLayout | None:
    """Detects an image list: its first line with an image path has exactly one other cell, the label."""
    preceding: list[str] = []
    for line in itertools.islice(lines, _MAX_LINES_ABOVE_LIST):
        if _ANY_SUFFIX.search(line):
            if match := _DELIMITER_BESIDE_PATH.search(line.rstrip("\n")):
                delimiter = match[1] or match[2]
                *titles, row = split_rows([*preceding, line], delimiter) or [[]]
            else:
                delimiter = " "
                titles = [[] for _ in preceding]
                row = list(split_path_and_label(line.strip()))
            if path_columns := [i for i, cell in enumerate(row) if is_image_path(cell)]:
                other_columns = [i for i, cell in enumerate(row) if cell and i not in path_columns]
                if len(path_columns) > 1 or len(other_columns) != 1:
                    return None
                width = max(len(row), len(next(filter(any, reversed(titles)), [])))
                names = {path_columns[0]: "path", other_columns[0]: "label"}
                return TextLayout(delimiter, len(titles), [names.get(i, "") for i in range(width)])
        preceding.append(line)
    return None


def _find_any_header(lines: list[str], delimiters: str) -> TextLayout | None:
    """Takes as the header the first row that has about as many non-empty cells as the table has columns."""
    candidates = []
    for delimiter in delimiters:
        rows = split_rows(lines, delimiter)
        if widths := collections.Counter(len(row) for row in rows if any(row)):
            row_count, width = max((count, width) for width, count in widths.items())
            max_cells = max(len(_drop_empty_cells(row)) for row in rows if len(row) == width)
            min_cells = max(min(2, max_cells), max_cells - 1)
            index = next(i for i, row in enumerate(rows) if len(_drop_empty_cells(row)) >= min_cells)
            candidates.append(((width > 1, row_count, width), TextLayout(delimiter, index + 1, rows[index])))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def is_label_list(lines: list[str], num_rows: int, label_headers: Collection[str]) -> bool:
    """Returns whether the non-blank `lines` are neither a table with one of `label_headers` nor an image list."""
    head = lines[:_MAX_LINES_ABOVE_HEADER]
    # If there are `num_rows` lines, a line below the first that reads "target" is a label.
    header_candidates = head[:1] if len(lines) == num_rows else head
    return not (_find_expected_header(header_candidates, label_headers, DELIMITERS) or _find_image_list(head))


def detect_layout(
    path: Path, file: IO[str], expected_headers: Sequence[str], *, required: bool, delimiters: str = DELIMITERS
) -> TextLayout:
    """Finds the header row by `expected_headers`. Unless one of them is `required`, any header row is accepted."""
    lines = list(itertools.islice(iter(file.readline, ""), _MAX_LINES_ABOVE_HEADER))
    layout = _find_expected_header(lines, set(map(normalise_header, expected_headers)), delimiters)
    if not layout and "label" in expected_headers:
        layout = _find_image_list(itertools.chain(lines, iter(file.readline, "")))
    if layout:
        return layout
    layout = _find_any_header(lines, delimiters)
    names = _drop_empty_cells(layout.names) if layout else []
    is_numbered = names[:2] in (["0", "1"], ["1", "2"]) and len(set(names)) == len(names) > 2
    if not is_numbered and (any(map(is_image_path, names)) or 2 * sum(map(is_number, names)) >= len(names) > 0):
        raise MissingHeaderError(path)
    if layout and not required and (len(layout.names) > 1 or normalise_header(layout.names[0]) in expected_headers):
        return layout
    expected = " or ".join(map(repr, expected_headers[:3]))
    raise MissingColumnError(f"{path} has no column {expected}. Its header seems to be: {format_items(names)}.")
