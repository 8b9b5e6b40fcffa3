"""Infers the kind of a table column (numbers, vectors, categories or free text), and parses it."""

import datetime
import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ec_jax.data import cells, labels
from ec_jax.runtime.errors import UserError, format_items

MAX_CATEGORIES = 64

_ID_WORDS = {"id", "ids", "uid", "uuid", "guid"}
_ID_NAMES = (["index"], ["idx"], ["row"], ["key"], ["unnamed"], ["row", "number"])
_CODE = re.compile(r"(?=[!-~]*[\d@/\\])[!-~]+")
_VECTOR = re.compile(r"\[[-+\d\s.,eE]*\d[\s.]*\]")
_MAX_SAMPLES = 48


class ParsedColumn(NamedTuple):
    """A column that can serve as a feature."""

    kind: Literal["numbers", "vectors", "categories", "text"]
    values: np.ndarray
    """Numbers `[n]` or vectors `[n, d]`, with NaN where missing; or indices `[n]` into `names`, with -1."""
    names: tuple[str, ...] = ()
    """The distinct categories or texts."""
    note: str = ""
    """A warning about the parse, worded to follow the column name."""
    dated: bool = False
    """Whether the numbers are dates, in days since 1970."""
    samples: tuple[str, ...] = ()
    """Some cells of numbers or dates that were text. They disambiguate the format of new rows."""


class UnusableColumnError(Exception):
    """A column cannot serve as a feature. The message is the reason, as in `has only one value`."""


def _format_rows(series: pd.Series, mask: np.ndarray) -> str:
    return f"in rows {format_items(series.index[mask].tolist())}, such as {str(series[mask].iloc[0])[:40]!r}"


def _reject_cells(series: pd.Series, invalid: np.ndarray, problem: str) -> None:
    if invalid.any():
        raise UserError(f"The column {series.name!r} {problem} {_format_rows(series, invalid)}. Correct or empty them.")


def _check_range(series: pd.Series, values: np.ndarray) -> None:
    _reject_cells(series, np.abs(values) > np.finfo(np.float32).max, "is infinite or too large")


def _make_numeric_column(series: pd.Series, values: np.ndarray, *, dated: bool = False) -> ParsedColumn:
    _check_range(series, values)
    value_range = np.fmax.reduce(values) - np.fmin.reduce(values)
    if np.isnan(value_range):
        raise UnusableColumnError("is empty")
    if value_range == 0 and not np.isnan(values).any():
        raise UnusableColumnError("has only one value")
    is_dense = not dated and 30 <= len(values) <= value_range + 1 <= 1.5 * len(values)
    if is_dense and len(np.unique(values[values % 1 == 0])) == len(values):
        raise UnusableColumnError("numbers the rows")
    return ParsedColumn("numbers", values, dated=dated)


def _make_vector_column(series: pd.Series, vectors: list[np.ndarray], filled: np.ndarray) -> ParsedColumn:
    lengths = np.zeros(len(series), int)
    lengths[filled] = [vector.size for vector in vectors]
    width = np.bincount(lengths[filled]).argmax()
    if not width or (lengths[filled] != width).mean() > 0.1:
        raise UnusableColumnError("holds lists of different lengths")
    _reject_cells(series, filled & (lengths != width), f"has a vector whose length is not {width}")
    values = np.full((len(series), width), np.nan, np.float32)
    for row, vector in zip(np.flatnonzero(filled).tolist(), vectors, strict=True):
        values[row] = vector.ravel()
    _reject_cells(series, np.asarray(np.isinf(values).any(1)), "is infinite or too large")
    return ParsedColumn("vectors", values)


def _parse_lists(series: pd.Series, filled: np.ndarray) -> ParsedColumn:
    """Parses lists of numbers as vectors, and other lists, such as tags, as their items joined by commas."""
    try:
        vectors = [np.asarray(cell, np.float32) for cell in series[filled].tolist()]
    except (ValueError, TypeError):
        return _parse_strings(series.map(lambda cell: ", ".join(map(str, np.ravel(np.array(cell, object)))), "ignore"))
    return _make_vector_column(series, vectors, filled)


def _merge_names(codes: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Merges equal `names`, sorts them, and remaps `codes`, with -1 for the markers of missing values."""
    kept = sorted({name for name in names if name.lower() not in cells.MISSING_MARKERS})
    indices = {name: k for k, name in enumerate(kept)}
    return np.array([*(indices.get(name, -1) for name in names), -1], np.int32)[codes], kept


def _factorize_strings(series: pd.Series) -> tuple[np.ndarray, list[str]]:
    codes, names = pd.factorize(series.astype("string"))
    return _merge_names(codes, [labels.normalise_text(unicodedata.normalize("NFKC", name)) for name in names.tolist()])


def _fold_case(codes: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    return _merge_names(codes, [name.casefold().rstrip(".") for name in names])


def _is_mostly_finite(values: np.ndarray) -> bool:
    return np.isfinite(values).sum() > 5 * np.isnan(values).sum()


def _parse_numeric_strings(series: pd.Series, codes: np.ndarray, names: list[str]) -> ParsedColumn | None:
    """Parses text as numbers or dates. Returns None unless nearly all of the distinct `names` are valid."""
    present = np.array([name.lower() not in cells.MISSING_NUMBER_MARKERS for name in names] + [False])
    texts = [names[k] for k in np.flatnonzero(present).tolist()]
    indices = np.where(present, present.cumsum() - 1, -1)[codes]  # Into `texts`; -1 selects an appended default.
    notes = []
    values, ambiguous = cells.parse_numbers(texts)
    dated = not _is_mostly_finite(values)
    if dated:
        values, assumed_month_first = cells.parse_dates(texts)
        if not _is_mostly_finite(values):
            return None
        if assumed_month_first:
            notes.append("has dates that may have the day or the month first, and is read with the month first")
    else:
        _reject_cells(series, np.r_[ambiguous, False][indices], "has a comma that may mark thousands or decimals")
    invalid = np.r_[np.isnan(values), False][indices]
    if invalid.any():
        notes.append(f"has cells that cannot be parsed, and count as missing, {_format_rows(series, invalid)}")
    column = _make_numeric_column(series, np.r_[values, np.nan][indices], dated=dated)
    return column._replace(note="; it also ".join(notes), samples=tuple(texts[:: 1 + len(texts) // _MAX_SAMPLES]))


def _convert_to_floats(series: pd.Series) -> np.ndarray:
    """Converts numbers to floats, dates to days since 1970, and durations to days."""
    if series.dtype.kind == "M":
        series = pd.to_datetime(series, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    if series.dtype.kind == "m":
        series = series / datetime.timedelta(days=1)
    return series.to_numpy(float, na_value=np.nan)


def _parse_strings(series: pd.Series, *, allow_numbers: bool = True) -> ParsedColumn:
    codes, names = _factorize_strings(series)
    if not names:
        raise UnusableColumnError("is empty")
    if allow_numbers and all(map(_VECTOR.fullmatch, names)):
        try:
            vectors = [np.array(name[1:-1].replace(",", " ").split(), np.float32) for name in names]
        except ValueError as error:
            raise UnusableColumnError("holds lists that are cut short or are not numbers") from error
        return _make_vector_column(series, [vectors[k] for k in codes[codes >= 0].tolist()], codes >= 0)
    if allow_numbers and (column := _parse_numeric_strings(series, codes, names)):
        return column

    category_codes, categories = _fold_case(codes, names)
    if len(categories) == 1 and category_codes.min() == 0:
        raise UnusableColumnError("has only one value")
    counts = np.sort(np.bincount(category_codes[category_codes >= 0]))[::-1]
    sample = names[:: 1 + len(names) // 1000]
    is_prose = len(counts) > MAX_CATEGORIES and np.mean([name.count(" ") for name in sample]) >= 3
    if not is_prose and 2 * counts[counts > 1][:MAX_CATEGORIES].sum() >= counts.sum():
        return ParsedColumn("categories", category_codes, tuple(categories))
    if 2 * sum(bool(_CODE.fullmatch(name[:200])) for name in sample) > len(sample):
        raise UnusableColumnError("holds ids or codes")
    return ParsedColumn("text", codes, tuple(names))


def infer_column(series: pd.Series) -> ParsedColumn:
    """Infers the kind of `series`, which may have any dtype, and parses it.

    Raises:
        UnusableColumnError: if the column is constant, only identifies the rows, or has an unsupported type.
        UserError: if a cell is infinite, or could be parsed as two different numbers.
    """
    words = cells.split_words(series.name)
    is_id = words in _ID_NAMES or not _ID_WORDS.isdisjoint(words[-1:])
    if series.dtype.kind in "Mm" or (series.dtype.kind in "biuf" and not is_id):
        return _make_numeric_column(series, _convert_to_floats(series), dated=series.dtype.kind in "Mm")
    filled = series.notna().to_numpy(bool)
    if not filled.any():
        raise UnusableColumnError("is empty")
    first = series.iloc[filled.argmax()]
    if isinstance(first, dict | bytes | set | complex):
        raise UnusableColumnError("holds neither numbers nor text")
    if isinstance(first, list | tuple) or np.ndim(first):
        return _parse_lists(series, filled)
    if is_id and series.astype("string").nunique() > min(MAX_CATEGORIES, len(series) // 4):
        raise UnusableColumnError("holds ids or codes")
    return _parse_strings(series, allow_numbers=not is_id)  # A few distinct ids, as of shops, are categories.


def parse_column_as(series: pd.Series, kind: str, dated: bool, samples: Sequence[str], width: int) -> ParsedColumn:
    """Parses any number of new rows with the `kind`, `dated`, `samples` and `width` that were inferred at fit time."""
    if kind in ("categories", "text"):
        codes, names = _factorize_strings(series) if kind == "text" else _fold_case(*_factorize_strings(series))
        return ParsedColumn("text" if kind == "text" else "categories", codes, tuple(names))
    if kind == "vectors":
        try:
            column = infer_column(series)
        except UnusableColumnError as error:
            raise UserError(f"The column {series.name!r} {error}, and the model needs vectors there.") from None
        if column.values.shape[1:] != (width,):
            raise UserError(f"The column {series.name!r} must have shape (n, {width}), got {column.values.shape}.")
        return column
    if series.dtype.kind in "biufMm":
        values = _convert_to_floats(series)
    else:
        codes, names = _factorize_strings(series)
        parsed = (cells.parse_dates if dated else cells.parse_numbers)([*samples, *names])[0][len(samples) :]
        present = np.array([name.lower() not in cells.MISSING_NUMBER_MARKERS for name in names], bool)
        invalid = np.r_[np.isnan(parsed) & present, False][codes]
        _reject_cells(series, invalid, "is not a date" if dated else "is not a number")
        values = np.r_[parsed, np.nan][codes]
    _check_range(series, values)
    return ParsedColumn("numbers", values)
