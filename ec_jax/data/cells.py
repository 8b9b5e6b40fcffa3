"""Parses words, numbers and dates from table cells, and defines the markers of missing values.

`parse_numbers` and `parse_dates` take all distinct cells of a column, which disambiguate `1,234` and `01/02/2024`.
"""

import collections
import re
import warnings
from collections.abc import Collection, Sequence

import numpy as np

COMMON_MISSING_MARKERS = ("", "?", "NA", "N/A", "NaN", "nan", "null", "NULL")
"""The exact spellings that the CSV parser treats as missing, so that most numeric columns need no second parse."""
MISSING_MARKERS = {*map(str.lower, COMMON_MISSING_MARKERS), "#n/a", "<na>", "nat", "\\n"}
"""The markers of a missing feature, in lower case."""
MISSING_LABEL_MARKERS = (MISSING_MARKERS - {"na", "nat", "\\n"}) | {"unlabelled", "unlabeled"}
"""The markers of a missing label. They exclude plausible class names, such as the region `NA`."""
MISSING_NUMBER_MARKERS = {"none", "nil", "unknown", "missing", "n.a.", "-", "--", "\u2013", "\u2014", ".", ".."}
"""Further markers in numeric and date columns. In other columns they can be categories."""

_NUMBER = re.compile(
    r"(?P<before>[-+(']?\s*(?:[A-Z]{0,2}[$€£¥₹]|[A-Z]{3}\s)?\s*[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d)))*)(?P<exponent>[eE][-+]?\d+)?"
    r"\s*(?P<unit>[%$€£¥₹]|°?[^\W\d_]{1,4}(?:/[^\W\d_]{1,3})?)?(?P<after>[-)]?)",
)
_DECIMAL_POINT = re.compile(r"(?:\d*|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?")
_DECIMAL_COMMA = re.compile(r"(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(?:\d\d){1,2}\b")
_DATE = re.compile(
    rf"{_DAY_AND_MONTH.pattern}|\d{{4}}[-/.]\d\d?[-/.]\d|\d{{4}}-[01]\d$|\d\d?:\d\d"
    rf"|(?:[a-z]+,? )?(?:\d\d?\w{{0,2}}[- ]?)?{_MONTH}[-, ]*\d",
    re.IGNORECASE,
)
_UNIT_FACTORS = {"%": 0.01, "k": 1e3, "K": 1e3, "M": 1e6}
_MAX_CELL_LENGTH = 64
_SAMPLE_SIZE = 200


def split_words(name: object) -> list[str]:
    """Splits a column name or a file name, such as `oldLabel_2`, into lower-case words."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold())


def _matches_majority(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    """Returns whether half of a sample of `cells` start with `pattern`. This avoids parsing a column of prose."""
    sample = cells[:: 1 + len(cells) // _SAMPLE_SIZE]
    return 2 * sum(len(cell) < _MAX_CELL_LENGTH and bool(pattern.match(cell)) for cell in sample) >= len(sample) > 0


def detect_decimal_marks(number: str) -> str:
    """Returns the decimal marks with which the unsigned `number` is valid: ".", ",", ".," or ""."""
    point = "." if _DECIMAL_POINT.fullmatch(number) else ""
    return point + "," if _DECIMAL_COMMA.fullmatch(number) else point


def uses_decimal_comma(marks: Collection[str]) -> bool:
    """Returns whether, of some results of `detect_decimal_marks`, one requires a comma and none requires a point."""
    return "," in marks and "." not in marks


def _normalise_digits(numbers: list[str]) -> tuple[list[str], list[bool]]:
    """Returns unsigned `numbers` with a decimal point and no grouping, "" where invalid, and an ambiguity mask."""
    marks = list(map(detect_decimal_marks, numbers))
    pairs = list(zip(numbers, marks, strict=True))
    decimal_comma = uses_decimal_comma(marks)
    normalised = []
    for text, mark in pairs:
        if mark == "," or (mark == ".," and decimal_comma):
            normalised.append(text.replace(".", "").replace(",", "."))
        else:
            normalised.append(text.replace(",", "") if mark else "")
    # `1,234` is an integer beside `1,234.5`, or beside nothing but integers under 1,000.
    has_grouping = any("," in text and mark == "." for text, mark in pairs)
    only_integers = all("," in text or (len(text) <= 3 and "." not in text) for text in numbers)
    resolved = decimal_comma or has_grouping or only_integers
    return normalised, [not resolved and mark == ".," and "," in text for text, mark in pairs]


def parse_numbers(cells: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the values of `cells`, NaN where invalid, and a mask of those whose comma may mark thousands or decimals.

    It accepts either decimal mark, grouped thousands, currency signs, `5%`, `2k`, `3M`, `(7)` for -7, and one unit.
    """
    values = np.full(len(cells), np.nan)
    ambiguous = np.zeros(len(cells), bool)
    cells = [cell.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-") for cell in cells]
    if not _matches_majority(_NUMBER, cells):
        return values, ambiguous
    attempts = (_NUMBER.fullmatch(cell) if len(cell) < _MAX_CELL_LENGTH else None for cell in cells)
    matches = {i: match for i, match in enumerate(attempts) if match}
    unit_counts = collections.Counter(match["unit"] for match in matches.values() if match["unit"])
    valid_units = {None, *dict(unit_counts.most_common(1)), *_UNIT_FACTORS, *"$€£¥₹"}
    matches = {i: match for i, match in matches.items() if match["unit"] in valid_units}
    digits = [re.sub(r"[^\d.,]", "", match["digits"]) for match in matches.values()]
    digits, ambiguous[list(matches)] = _normalise_digits(digits)
    for (i, match), text in zip(matches.items(), digits, strict=True):
        sign = -1 if "-" in match["before"] or match["after"] else 1
        value = float(text + (match["exponent"] or "")) if text else np.nan
        values[i] = sign * value * _UNIT_FACTORS.get(match["unit"], 1)
    return values, ambiguous


def parse_dates(cells: Sequence[str]) -> tuple[np.ndarray, bool]:
    """Returns `cells` as days since 1970, NaN where invalid, and whether month-first order had to be assumed."""
    import pandas as pd

    days = np.full(len(cells), np.nan)
    if not _matches_majority(_DATE, cells):
        return days, False
    matches = list(filter(None, map(_DAY_AND_MONTH.match, cells)))
    month_first = any(int(match[3]) > 12 for match in matches)
    day_first = not month_first and any(int(match[1]) > 12 or match[2] == "." for match in matches)
    pending = np.array([len(cell) < _MAX_CELL_LENGTH and bool(_DATE.match(cell)) for cell in cells])
    # ISO dates are parsed first, because `dayfirst` would misread them. None infers the format from the first cell.
    for date_format in "ISO8601", None, "mixed":
        texts = np.array(cells, object)[pending]
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(texts, errors="coerce", dayfirst=day_first, utc=True, format=date_format)
        days[pending] = (dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1)
        pending &= np.isnan(days)
    return days, bool(matches) and not (month_first or day_first)
