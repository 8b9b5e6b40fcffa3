"""Decides which label values are the same class, for training, audits and verification.

Labels with the same `normalise_label` are one class: `1`, `1.0`, `"1"` and `" 1.0"`. Names of class directories pass
only through `normalise_text`, so the directories `1` and `1.0` are two classes.
"""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ec_jax.data.cells import MISSING_LABEL_MARKERS
from ec_jax.runtime.errors import UserError, format_items

UNSEEN = -1
"""The index of a test label or true label whose class has no training example. No model predicts it."""

_ZERO_DECIMALS = re.compile(r"^(-?\d+)\.0+$")
_ZERO_DECIMALS_AFTER_COMMA = re.compile(r"^(-?\d+),(?!000$)0+$")
_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))


class EncodedLabels(NamedTuple):
    """Labels as indices into their classes."""

    classes: np.ndarray
    """`[num_classes]`: one of the original values per class."""
    codes: np.ndarray
    """`int[n]`: indices into `classes`, with -1 for unlabelled examples."""
    values: np.ndarray
    """`[n]`: the original values, which may be other spellings of the classes."""


def normalise_text(text: str) -> str:
    """Returns `text` in Unicode NFC, with single ASCII spaces between words and no invisible characters."""
    return " ".join(unicodedata.normalize("NFC", text if text.isprintable() else text.translate(_INVISIBLE)).split())


def _format_value(value: object) -> str:
    return normalise_text(value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value))


def normalise_label(value: object) -> str:
    """Returns `value` as normalised text, without the `.0` of an integer."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # `str(value)` could be "-0.0" or "1e+16".
    return _ZERO_DECIMALS.sub(r"\1", _format_value(value))


def is_missing(value: object) -> bool:
    """Returns whether `value` is blank text, None, infinite, or a missing value of NumPy or pandas."""
    if isinstance(value, str | bytes):
        return not value.strip()
    return value is None or str(value) in ("nan", "<NA>", "NaT", "inf", "-inf")


def parse_label_cells(cells: Iterable[str]) -> np.ndarray:
    """Returns table `cells` as normalised labels, `object[n]`, with "" for `MISSING_LABEL_MARKERS`.

    The spreadsheet spelling `3,0` is `3`, but `3,000` is not.
    """
    cells = list(cells)
    names = {}
    for cell in set(cells):
        name = _ZERO_DECIMALS_AFTER_COMMA.sub(r"\1", normalise_label(cell))
        names[cell] = "" if name.lower() in MISSING_LABEL_MARKERS else name
    return np.array([names[cell] for cell in cells], object)


def has_placeholder(names: Collection[str]) -> bool:
    """Returns whether `-1` means "unlabelled" among the distinct normalised `names`.

    It is a class on a signed scale: beside another negative number, or beside nothing but 0 and 1.
    """
    others = set(names) - {"-1", ""}
    is_signed_scale = others <= {"0", "1", "+1"} or any(re.fullmatch(r"-[\d.]+", name) for name in others)
    return "-1" in names and len(others) > 1 and not is_signed_scale


def remove_placeholder(names: np.ndarray) -> np.ndarray:
    """Replaces `-1` by "" in the normalised `names` if it means "unlabelled"."""
    return np.where(names == "-1", "", names) if has_placeholder(set(names.tolist())) else names


def format_unlabelled_warning(count: int, source: object) -> tuple[str, ...]:
    """Returns the warning that training drops `count` unlabelled rows of `source`, or () if `count` is 0."""
    return (f"Rows of {source} that have no label are left out: {count:,}.",) if count else ()


def check_letter_case(names: Iterable[str], source: object) -> None:
    """Rejects `names` such as `Cat` and `cat`. Single letters may differ in case, as in handwriting data sets."""
    spellings = collections.defaultdict(list)
    for name in sorted(name for name in set(names) if len(name) > 1):
        spellings[name.casefold()].append(name)
    for group in spellings.values():
        if len(group) > 1:
            raise UserError(f"The labels {group} in {source} differ only in letter case. Spell each class one way.")


def factorize_exact_values(values: np.ndarray, source: str) -> EncodedLabels:
    """Validates the labels `values`, `[n]` or `[n, 1]`, and makes one class per distinct value.

    The classes are sorted by value, with numbers before strings. `source` names the labels in error messages.
    """
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1 or not len(values):
        raise UserError(f"{source} has shape {values.shape}. Give one label for each example, not one-hot rows.")
    if values.dtype == object:
        indices: dict[Any, int] = {}
        try:
            codes = np.array([indices.setdefault(value, len(indices)) for value in values.tolist()])
        except TypeError as error:
            raise UserError(f"{source} must hold one value for each example ({error}).") from error
        classes = np.fromiter(indices, object)
    else:
        classes, codes = np.unique(values, return_inverse=True)

    def format_rows(class_mask: list[bool]) -> str:
        return format_items(np.flatnonzero(np.array(class_mask)[codes]).tolist())

    if rows := format_rows([is_missing(value) for value in classes.tolist()]):
        raise UserError(f"{source} is missing, infinite or empty in rows {rows}. Label or remove them.")
    if rows := format_rows([isinstance(value, float) and not value.is_integer() for value in classes.tolist()]):
        raise UserError(f"{source} is not a whole number in rows {rows}. Give classes, not scores.")
    if values.dtype == object:
        order = sorted(range(len(classes)), key=lambda k: (isinstance(classes[k], str), classes[k]))
        return EncodedLabels(classes[order], np.argsort(order)[codes], values)
    return EncodedLabels(classes, codes, values)


def factorize_names(names: np.ndarray, source: str) -> EncodedLabels:
    """Like `factorize_exact_values`, for strings. "" marks an unlabelled row, which gets the code -1."""
    labelled = names != ""
    if not labelled.any():
        raise UserError(f"No row of {source} has a label.")
    codes = np.full(len(names), -1)
    classes, codes[labelled], _ = factorize_exact_values(names[labelled], source)
    return EncodedLabels(classes, codes, names)


def factorize_labels(values: np.ndarray, source: str) -> EncodedLabels:
    """Like `factorize_exact_values`, but merges values with the same `normalise_label` into their shortest spelling."""
    classes, codes, values = factorize_exact_values(values, source)
    spellings = classes.tolist()
    names = [normalise_label(value) for value in spellings]
    shortest: dict[str, int] = {}
    for k in sorted(range(len(names)), key=lambda k: len(str(spellings[k]))):
        shortest.setdefault(names[k], k)
    kept, merged = np.unique([shortest[name] for name in names], return_inverse=True)
    return EncodedLabels(classes[kept], merged[codes], values)


def convert_to_names(values: np.ndarray, source: str) -> np.ndarray:
    """Returns the class names, `str[n]`, of `values` of any type. A text class keeps its shortest spelling."""
    classes, codes, _ = factorize_labels(values, source)
    format_name = normalise_label if classes.dtype.kind == "f" else _format_value
    return np.array([format_name(value) for value in classes.tolist()])[codes]


def convert_to_optional_names(values: np.ndarray, source: str) -> np.ndarray:
    """Like `convert_to_names`, but a value that `is_missing` gets the name ""."""
    values = values[:, 0] if values.shape[1:] == (1,) else values
    labelled = np.array([not is_missing(value) for value in values.tolist()] if values.ndim == 1 else [], bool)
    if labelled.all() or not labelled.any():
        return convert_to_names(values, source)
    # Filling the missing values, instead of dropping them, keeps the row numbers in error messages correct.
    return np.where(labelled, convert_to_names(np.where(labelled, values, values[labelled.argmax()]), source), "")


def list_classes(names: np.ndarray) -> tuple[str, ...]:
    """Returns the distinct `names`, in numerical order if all are integers and in alphabetical order otherwise."""
    classes = sorted(set(names.tolist()))
    try:
        return tuple(sorted(classes, key=int))
    except ValueError:
        return tuple(classes)


def match_classes(names: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """Maps the distinct `names` to indices into `classes`, or to `UNSEEN`.

    A name is matched exactly, then normalised, then case-folded unless it is one letter or the match is ambiguous.
    """
    exact = {name: k for k, name in enumerate(classes)}
    normalised = {normalise_label(name): k for name, k in exact.items()}
    folded: dict[str, int] = {}
    for name, k in normalised.items():
        folded[name.casefold()] = UNSEEN if len(name) == 1 or name.casefold() in folded else k
    keys = {name: normalise_label(name) for name in set(names)}
    inexact = {name: normalised.get(key, folded.get(key.casefold(), UNSEEN)) for name, key in keys.items()}
    return {name: exact.get(name, k) for name, k in inexact.items()}


def encode_labels(names: np.ndarray, classes: tuple[str, ...], source: str) -> np.ndarray:
    """Returns the indices of `names` in `classes`, `int32[n]`, as `match_classes` defines them.

    `classes` should come from the given training labels alone, so that test labels cannot influence the model.
    """
    name_list = names.tolist()
    indices = match_classes(name_list, classes)
    codes = np.array([indices[name] for name in name_list], np.int32)
    if (codes == UNSEEN).all():
        raise UserError(
            f"{source} ({format_items(list_classes(names), 3)}) shares no class with the training labels "
            f"({format_items(classes, 3)}). Spell the classes the same way in both."
        )
    return codes
