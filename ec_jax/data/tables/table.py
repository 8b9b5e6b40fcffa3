"""The `Table` type that every reader returns, and its errors."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ec_jax.data import labels
from ec_jax.data.images.sources import SUFFIXES
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import unescape_csv_cell

if TYPE_CHECKING:
    import pandas as pd

LABEL_HEADERS = ("label", "labels", "class", "category", "target", "given_label", "choice")
"""The names of a label column, in order of precedence."""


class MissingColumnError(UserError):
    """A table lacks a required column."""


class MissingHeaderError(MissingColumnError):
    """A table has no header row. The only argument is its path."""

    def __str__(self) -> str:
        return f"{self.args[0]} seems to have no header. Add a first row of column names that includes `label`."


def normalise_header(name: object) -> str:
    """Returns a column name in its form for comparison: case-folded, with single spaces."""
    return labels.normalise_text(str(name)).casefold()


def is_image_path(cell: object) -> bool:
    """Returns whether `cell` ends in an image suffix, or is a URL whose path does."""
    if not isinstance(cell, str):
        return False
    cell = cell.rstrip().lower()
    return cell.endswith(SUFFIXES) or ("://" in cell and cell.partition("?")[0].endswith(SUFFIXES))


def _format_cell(cell: object) -> str:
    if isinstance(cell, list | np.ndarray):  # Annotation tools store a single choice as a list.
        return ", ".join(map(_format_cell, cell))
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


class Table(NamedTuple):
    """A table's cells, with accessors whose errors name the file, the column and the rows."""

    path: Path
    frame: "pd.DataFrame"
    """The cells, without empty rows and columns. The index holds 1-based row numbers, as in a spreadsheet."""
    notes: tuple[str, ...] = ()
    """Warnings about what was skipped or assumed."""
    embedded_image_columns: tuple[str, ...] = ()
    """The Parquet columns that hold image bytes. `frame` has only the image names, if there are any."""

    def find_column(self, *names: str) -> str | None:
        """Returns the column for the first of `names` that matches in any letter case, or None."""
        for name in names:
            matches = [column for column in self.frame if normalise_header(column) == normalise_header(name)]
            if len(matches) > 1 and name not in matches:
                raise UserError(f"{self.path} has several columns called {name!r}. Rename all but one.")
            if matches:
                return name if name in matches else matches[0]
        return None

    def require_column(self, *names: str) -> str:
        """Like `find_column`, but raises `MissingColumnError` if no column matches."""
        if (column := self.find_column(*names)) is not None:
            return column
        raise MissingColumnError(f"{self.path} has no column {names[0]!r}. It has: {format_items(list(self.frame))}.")

    def find_image_columns(self, num_rows: int = 100) -> list[str]:
        """Returns the columns that embed images, or whose strings in the first `num_rows` are mostly image paths."""
        columns = []
        for column, dtype in self.frame.dtypes.items():
            if dtype.kind not in "biuf":
                cells = [cell for cell in self.frame[column].head(num_rows) if isinstance(cell, str)]
                if column in self.embedded_image_columns or 2 * sum(map(is_image_path, cells)) > len(cells):
                    columns.append(column)
        return columns

    def make_cell_error(self, column: str, invalid: np.ndarray, problem: str) -> UserError:
        """Returns an error that reports `problem` for the cells of `column` selected by the mask `invalid[n]`."""
        rows = format_items(self.frame.index[invalid].tolist())
        cells = self.frame[column][invalid]
        example = "" if np.ndim(cells.iloc[0]) or cells.isna().iloc[0] else f", such as {str(cells.iloc[0])[:40]!r}"
        return UserError(f"{self.path}: the column {column!r} {problem} in rows {rows}{example}. Fix or remove them.")

    def get_strings(self, column: str, *, strip: bool = True) -> np.ndarray:
        """Returns `column` as strings, with "" for empty cells and the escapes of `escape_csv_cell` removed."""
        cells = self.frame[column].to_numpy(object, na_value="").tolist()
        cells = [cell if isinstance(cell, str) else _format_cell(cell) for cell in cells]
        cells = [cell.strip() for cell in cells] if strip else cells
        return np.array([unescape_csv_cell(cell) if cell[:1] == "'" else cell for cell in cells], object)

    def get_labels(self, column: str) -> np.ndarray:
        """Returns `column` as normalised labels, with "" for unlabelled rows."""
        return labels.remove_placeholder(labels.parse_label_cells(self.get_strings(column).tolist()))

    def get_paths(self, column: str) -> np.ndarray:
        """Returns `column` as paths with forward slashes."""
        cells = self.get_strings(column).tolist()
        return np.array([cell.replace("\\", "/").removeprefix("./") for cell in cells], object)
