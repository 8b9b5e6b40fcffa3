"""Converts the arguments of `find_label_errors` to NumPy arrays, and checks them."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from ec_jax.data.labels import EncodedLabels, factorize_labels, is_missing, normalise_label
from ec_jax.detection.scaling import split_rows
from ec_jax.runtime.errors import UserError, format_items

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 20_000_000
MAX_COLUMNS = 65_536


def _convert_to_array(values: Any, name: str) -> np.ndarray:
    shape = getattr(values, "shape", ())
    if any(size > limit for size, limit in zip(shape, (MAX_ROWS, MAX_COLUMNS), strict=False)):
        raise UserError(
            f"{name} has shape {tuple(shape)}. The limits are {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns."
        )
    if hasattr(values, "toarray"):
        raise UserError(f"{name} is sparse. Reduce it first, as with TruncatedSVD, or call .toarray().")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{name} is not a rectangular array: {error}") from error
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def parse_labels(values: Any) -> EncodedLabels:
    """Groups the caller's labels into classes, and gives missing ones the code -1. Encoded labels pass through."""
    if isinstance(values, EncodedLabels):
        return values
    array = _convert_to_array(values, "labels")
    if isinstance(values, list | tuple) and len(set(map(type, values))) > 1 and array.dtype.kind in "US":
        array = np.array(values, object)  # NumPy would have turned NaN and numbers into text.
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1 or array.dtype.kind in "biu":
        return factorize_labels(array, "labels")
    if array.dtype.kind == "f":
        missing = np.isnan(array)
    else:
        missing = np.array([is_missing(value) for value in array.tolist()], bool)
    if len(array) and missing.all():
        raise UserError(f"No row has a label: all {len(array):,} values of labels are missing.")
    # Missing values are filled, not dropped, so that an error reports the caller's row numbers.
    filled = np.where(missing, array[missing.argmin()], array) if missing.any() else array
    classes, codes, _ = factorize_labels(filled, "labels")
    return EncodedLabels(classes, np.where(missing, -1, codes), array)


def get_class_names(given: EncodedLabels) -> list[str]:
    """Returns the normalised name of each class."""
    return [normalise_label(value) for value in given.classes.tolist()]


def drop_placeholder_class(given: EncodedLabels) -> EncodedLabels:
    """Makes the rows of the class `-1` unlabelled."""
    index = get_class_names(given).index("-1")
    codes = np.where(given.codes == index, -1, given.codes - (given.codes > index))
    return EncodedLabels(np.delete(given.classes, index), codes, given.values)


def convert_to_frame(values: Any) -> "pd.DataFrame | None":
    """Returns `values` as a data frame if they are one, or a column of text."""
    if hasattr(values, "columns") and hasattr(values, "iloc"):
        return values
    is_column = isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1
    if not (is_column and any(isinstance(value, str) for value in itertools.islice(values, 100))):
        return None
    import pandas as pd

    return pd.DataFrame({"text": values})


def validate_matrix(values: Any, name: str, num_rows: int) -> np.ndarray:
    """Returns `values` as a finite matrix `[num_rows, d]`, without copying if possible."""
    array = _convert_to_array(values, name)
    if array.dtype == object and array.ndim == 1:  # This is a pandas column with a vector in each cell.
        array = _convert_to_array(array.tolist(), name)
    if array.dtype == object and array.size:
        array = np.where(np.vectorize(is_missing)(array), np.nan, array)
    if array.dtype.kind not in "biuf":
        try:
            array = array.astype(np.float64, casting="unsafe" if array.dtype == object else "safe")
        except (ValueError, TypeError) as error:
            raise UserError(f"{name} must be numeric, got dtype {array.dtype} ({error}).") from error
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not array.shape[1]:
        raise UserError(f"{name} must have shape [n, d], got {array.shape}. For images, use `ec-jax audit`.")
    if len(array) != num_rows:
        raise UserError(f"{name} has {len(array):,} rows, but labels has {num_rows:,}.")
    finite = np.concatenate([np.isfinite(array[rows]).all(1) for rows in split_rows(*array.shape)])
    if bad_rows := np.flatnonzero(~finite).tolist():
        raise UserError(f"{name} is NaN or infinite in rows {format_items(bad_rows)}. Correct or remove them.")
    return array


def get_common_index(evidence: Any, labels: Any, name: str) -> Any:
    """Returns the pandas index of `labels` or `evidence`, if any. Rejects two indexes that differ only in order."""
    first, second = (value.index if hasattr(value, "iloc") else None for value in (evidence, labels))
    if first is None or second is None:
        return first if second is None else second
    if not first.equals(second) and first.isin(second).all() and second.isin(first).all():
        raise UserError(f"{name} and labels have the same index in different orders. Align them, or pass .to_numpy().")
    return second
