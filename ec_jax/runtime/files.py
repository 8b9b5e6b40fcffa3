"""Atomic file writes, and read and write errors that tell the user what to do."""

import contextlib
import csv
import json
import os
import pickle
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from ec_jax.runtime.errors import UserError, WriteError

PathLike = str | os.PathLike[str]

FORMAT_VERSION = 2
"""The version of the on-disk format, shared by work directories, models, audits and studies."""

_PARSE_ERRORS: tuple[type[Exception], ...] = (
    OSError, EOFError, ValueError, LookupError,
    csv.Error, pickle.UnpicklingError, tarfile.TarError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


@contextlib.contextmanager
def translate_read_errors(path: Path, *extra_types: type[Exception]) -> Iterator[None]:
    """Checks that `path` holds data, and converts a failure to read or parse it to a `UserError` that names it.

    `TypeError` and `AttributeError` usually mean a bug, so they propagate. List them in `extra_types` only for a
    block that does nothing but decode or index content of unknown type, such as a pickle.
    """
    try:
        with path.open("rb") as file:
            head = file.read(40)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if not head:
        raise UserError(f"{path} is empty. Fetch or save it again.")
    if head.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    try:
        yield
    except UserError:
        raise
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except _PARSE_ERRORS + extra_types as error:
        raise UserError(
            f"{path} is damaged or in another format ({type(error).__name__}: {str(error).strip()}). "
            "Fetch or save it again."
        ) from error


@contextlib.contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Converts an operating system error while writing under `path` to a `UserError` that says how to recover."""
    try:
        yield
    except (OSError, ValueError) as error:
        # TensorStore reports the system's errors as a ValueError that quotes them.
        if isinstance(error, OSError):
            reason = error.strerror or str(error)
        elif "OS error" in str(error) or "os_error_code" in str(error):
            code = str(error).partition("os_error_code='")[2].partition("'")[0]
            reason = os.strerror(int(code)) if code.isdigit() else str(error)[:200]
        else:
            raise
        raise WriteError(
            f"Cannot write to {path}: {reason}. What was saved before is intact: free some disk space or fix "
            "the permissions, then run the same command to resume."
        ) from error


@contextlib.contextmanager
def open_atomic(path: Path, *, binary: bool = False) -> Iterator[IO[Any]]:
    """Opens a temporary file that atomically replaces `path` if the block succeeds."""
    temporary = path.with_name(f".{path.name}.partial")
    options: dict[str, Any] = {} if binary else {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    with translate_write_errors(path):
        try:
            with temporary.open("wb" if binary else "w", **options) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_json(path: Path, value: dict[str, Any]) -> None:
    """Atomically writes a dictionary as JSON, adding the key `format_version`."""
    with open_atomic(path) as file:
        json.dump({"format_version": FORMAT_VERSION} | value, file, indent=2, allow_nan=False)
        file.write("\n")


def read_json(path: Path) -> dict[str, Any]:
    """Reads a file from `write_json`. Raises `UserError` if it is damaged or has a newer format version."""
    try:
        value = json.loads(path.read_text(encoding="utf-8"))
        is_newer = value["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is damaged, or was not written by ec_jax ({error!r}). Restore it, or use another directory."
        ) from error
    if is_newer:
        raise UserError(f"{path} has format version {value['format_version']}. Upgrade ec_jax to open it.")
    return value


def append_bytes(path: Path, content: bytes) -> None:
    """Appends to a file, such as a log. Unlike the other writes here, this is not atomic."""
    with translate_write_errors(path), path.open("ab") as file:
        file.write(content)


def escape_csv_cell(cell: str) -> str:
    """Escapes a CSV cell that a spreadsheet would run as a formula, by prefixing an apostrophe.

    A cell that already looks escaped gets another apostrophe, so that `unescape_csv_cell` is an exact inverse.
    """
    return "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unescape_csv_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and escape_csv_cell(cell[1:]) == cell else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Atomically writes a CSV file, escaping the strings in `rows` with `escape_csv_cell`."""
    with open_atomic(path) as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([escape_csv_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
