"""Reads the table formats other than delimited text: Excel workbooks, JSON and Parquet."""

import csv
import datetime
import io
import json
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd

from ec_jax.data.tables.table import Table
from ec_jax.runtime.errors import UserError

MAX_WORKBOOK_BYTES = 2**30


def _format_sheet_cell(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value


def iterate_sheets(path: Path) -> Iterator[tuple[str, int, IO[str]]]:
    """Yields, for every visible sheet, its name, the workbook's sheet count, and its values as CSV."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise UserError(f"{path} unpacks to over 1 GiB, which is the limit for a workbook. Save it as CSV.")
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # The warnings concern unread parts, such as styles.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some programs store a wrong size.
                    text = io.StringIO()
                    rows = (map(_format_sheet_cell, row) for row in sheet.iter_rows(values_only=True))
                    with warnings.catch_warnings(action="ignore"):
                        csv.writer(text, lineterminator="\n").writerows(rows)
                    text.seek(0)
                    yield sheet.title, len(book.worksheets), text
        except (SyntaxError, TypeError, AttributeError) as error:  # openpyxl raises these for malformed XML.
            raise ValueError(str(error)) from error


def _flatten_record(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    # `pandas.json_normalize` would reorder the columns, and round integer ids in a column with missing values.
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= _flatten_record(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def read_json_records(path: Path, file: IO[str], is_text: Callable[[str], bool]) -> pd.DataFrame:
    """Reads one JSON object per line, or a list of objects. Fields of nested objects become columns too."""
    is_list = file.read(4096).lstrip().startswith("[")
    file.seek(0)
    records = {}
    number = 1
    try:
        for number, item in enumerate(json.load(file) if is_list else file, 1):
            if is_list or item.strip():
                record = item if is_list else json.loads(item)
                if not isinstance(record, dict):
                    raise ValueError("it is not an object")
                records[number] = _flatten_record(record)
    except UnicodeDecodeError:
        raise
    except (ValueError, RecursionError) as error:
        row = getattr(error, "lineno", number) if is_list else number
        raise UserError(
            f"{path} cannot be read at row {row} ({getattr(error, 'msg', error)}). Write one JSON object on each "
            'line, as in {"text": "Hello", "label": "greeting"}, or a list of such objects.'
        ) from error
    frame = pd.DataFrame(list(records.values()), list(records), dtype=object)
    return frame.apply(lambda column: column if is_text(column.name) else column.infer_objects())


def _is_image_field(file: Any, field: Any) -> bool:
    """Returns whether the Parquet `field` holds files: as `{bytes, path}`, or as bytes that are not text."""
    import pyarrow as pa

    if pa.types.is_struct(field.type):
        return field.type.get_field_index("bytes") >= 0
    if not (pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)):
        return False
    batch = next(file.iter_batches(16, columns=[field.name]), None)
    return batch is not None and any(b"\0" in cell and len(cell) > 32 for cell in batch[0].drop_null().to_pylist())


def read_parquet(path: Path) -> Table:
    """Reads all columns of `path`. Of embedded images, only the names are read."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        image_fields = [field for field in file.schema_arrow if _is_image_field(file, field)]
        other_names = [field.name for field in file.schema_arrow if field not in image_fields]
        frame = file.read(other_names, use_pandas_metadata=True).to_pandas()
        frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
        frame = frame if other_names else pd.DataFrame(index=range(file.metadata.num_rows))
        for field in image_fields:
            has_path = pa.types.is_struct(field.type) and field.type.get_field_index("path") >= 0
            names = file.read([f"{field.name}.path"]).flatten()[0].to_pylist() if has_path else [""] * len(frame)
            frame[field.name] = [name or "" for name in names]
    frame.index += 1
    return Table(path, frame, embedded_image_columns=tuple(field.name for field in image_fields))
