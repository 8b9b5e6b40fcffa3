"""Matches the rows of a table of labels to the rows of an array of features, which has no ids."""

from pathlib import Path

import numpy as np

from ec_jax.detection.neighbours import find_nearest
from ec_jax.runtime.errors import UserError

_MAX_SAMPLE_ROWS = 2000
_MAX_WIDTH = 2048


def _sort_ids(ids: np.ndarray) -> tuple[list[np.ndarray], bool]:
    """Returns the orders in which `ids` could have been sorted, and whether they are row numbers."""
    names = ids.astype(str)
    if not np.strings.isdigit(names).all():
        natural = sorted(range(len(ids)), key=lambda row: (len(ids[row]), ids[row]))  # `img9` goes before `img10`.
        return [np.argsort(names, kind="stable"), np.array(natural)], False
    numbers = names.astype(float)
    order = np.argsort(numbers, kind="stable")
    return [order], numbers.min() <= 1 and bool((np.diff(numbers[order]) == 1).all())


def _sample_neighbour_pairs(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a sample of rows, and the nearest other sampled row of each."""
    rows = np.sort(np.random.default_rng(0).permutation(len(features))[:_MAX_SAMPLE_ROWS])
    x = features[rows].reshape(len(rows), -1)[:, :_MAX_WIDTH].astype(np.float32)
    x = np.nan_to_num((x - x.mean(0)[None]) / (x.std(0)[None] + 1e-12))
    first, second = rows[find_nearest(x, x, 2)].T
    return rows, np.where(first == rows, second, first)


def infer_row_order(
    features: np.ndarray, ids: np.ndarray, labels: np.ndarray, table: Path
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the row of `table` for each row of `features`, and a note if there was a choice.

    The features may have been saved in the table's order, or in that of its `ids`. The correct order is the one in
    which neighbours have equal `labels`.
    """
    table_order = np.arange(len(ids))
    id_orders, are_row_numbers = _sort_ids(ids)
    is_sorted = any((order == table_order).all() for order in id_orders)
    if is_sorted or len(features) != len(ids) or features.dtype.kind not in "biuf":
        return table_order, ()
    rows, neighbours = _sample_neighbour_pairs(features)
    codes = np.unique(labels.astype(str), return_inverse=True)[1]

    def compute_agreement(order: np.ndarray) -> float:
        return float((codes[order[rows]] == codes[order[neighbours]]).mean())

    baseline = float(np.square(np.bincount(codes) / len(codes)).sum())
    margin = 4 * np.sqrt(baseline * (1 - baseline) / len(rows))
    id_order = max(id_orders, key=compute_agreement)
    id_agreement = compute_agreement(id_order)
    if compute_agreement(table_order) > max(baseline + margin, id_agreement + (margin if are_row_numbers else 0)):
        return table_order, (
            f"The labels are taken in the order of the rows of {table.name}, which fits the features.",
        )
    if id_agreement > baseline + margin:
        return id_order, (f"The labels of {table.name} are joined to the features in the order of their ids.",)
    raise UserError(
        f"The ids of {table} are not in order, and the features fit neither its rows nor its ids. Put its rows in the "
        "order of the features, and remove the column of ids."
    )
