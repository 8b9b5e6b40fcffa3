"""Checks that `pred_probs` holds out-of-sample probabilities whose rows and columns match the labels."""

from typing import Any

import numpy as np

from ec_jax.data.labels import EncodedLabels, normalise_label
from ec_jax.detection import inputs
from ec_jax.detection.estimator import MIN_CLASS_SIZE
from ec_jax.detection.scaling import split_rows
from ec_jax.label_noise.anchors import compute_margins
from ec_jax.runtime.errors import UserError, format_items


def align_labels(given: EncodedLabels, num_columns: int, headers: Any, classes: Any) -> EncodedLabels:
    """Renumbers the labels so that each code is a column of `pred_probs`.

    The columns are identified by `classes`, or else by a data frame's `headers`, or else by the sorted labels.
    A label of -1 that has no column marks an unlabelled row.
    """
    present = set(inputs.get_class_names(given))
    placeholders = {"-1"} & present if 2 < len(present) != num_columns else set()
    if classes is None and headers is not None and present - placeholders <= set(map(normalise_label, headers)):
        classes = list(headers)
    if classes is not None:
        placeholders = ({"-1"} & present) - set(map(normalise_label, np.ravel(classes).tolist()))
    if placeholders:
        given = inputs.drop_placeholder_class(given)
    values = given.classes.tolist()
    if classes is None:
        if len(values) == num_columns:
            return given
        if not all(isinstance(value, int | float) and 0 <= value < num_columns for value in values):
            raise UserError(
                f"pred_probs has {num_columns:,} columns, but labels has {len(values):,} classes. Name the columns "
                "with classes=, such as the model's classes_."
            )
        classes = np.arange(num_columns).astype(given.classes.dtype)
    names = [normalise_label(value) for value in np.ravel(np.asarray(classes, object)).tolist()]
    if np.shape(classes) != (num_columns,) or len(set(names)) != num_columns:
        raise UserError(
            f"classes must name each of the {num_columns:,} columns of pred_probs once, got {format_items(names)}. "
            "Spellings such as '1' and '1.0' are one class."
        )
    # A column that stands for one of the labels takes the caller's value for it.
    value_by_name = {normalise_label(value): value for value in values}
    classes = [value_by_name.get(name, value) for name, value in zip(names, classes, strict=True)]
    classes = np.asarray(classes, object if given.classes.dtype == object else None)
    columns = {value: k for k, value in enumerate(classes.tolist())}
    if missing := [value for value in values if value not in columns]:
        raise UserError(f"classes lacks the labels {format_items(missing)}.")
    return EncodedLabels(classes, np.array([*(columns[value] for value in values), -1])[given.codes], given.values)


def check_values(probabilities: np.ndarray) -> None:
    """Rejects values that are not probabilities. The tolerances allow for rounding to bfloat16."""
    low = probabilities.min()
    high = probabilities.max()
    if low < -1e-3 or high > 1.01:
        raise UserError(f"pred_probs must be in [0, 1], got {low:.3g} to {high:.3g}. Apply softmax to logits first.")
    rows = np.flatnonzero(np.abs(probabilities.sum(1, dtype=np.float32) - 1) > 0.05).tolist()
    if rows:
        raise UserError(f"pred_probs does not add up to 1 in rows {format_items(rows)}. Give a column for every class.")


def check_zero_columns(probabilities: np.ndarray, given: EncodedLabels) -> None:
    """Rejects a column of zeros for a class that has labels, since all of them would be flagged."""
    used = np.bincount(given.codes + 1, minlength=len(given.classes) + 1)[1:] >= MIN_CLASS_SIZE
    empty = np.flatnonzero(used & (probabilities.max(0) <= 0))
    if len(empty):
        listed = format_items([f"column {k} (class {given.classes.tolist()[k]!r})" for k in empty])
        raise UserError(
            f"pred_probs is 0 in every row of {listed}, so the model cannot score that class. "
            "Train it on every class, or leave that class's rows out."
        )


def _is_in_sample(probabilities: np.ndarray, agrees: np.ndarray, confidence: float) -> bool:
    """Tests whether the model agrees with the labels too often to have been trained on other rows.

    A forest has low confidence in the wrong labels that it has learned, yet predicts them. Out of sample, a model would
    often disagree with the label where its confidence is that far below the median.
    """
    if agrees.all() and (confidence > 0.98 or len(agrees) >= 2000):
        return True
    if agrees.mean() < 0.95:
        return False
    blocks = (probabilities[rows].astype(float) for rows in split_rows(*probabilities.shape))
    margins = np.concatenate([compute_margins(block) for block in blocks])
    first = probabilities.max(1).astype(float)
    uncertainty = (first - margins) / (2 * first - margins)  # The second class's fraction of the top two.
    uncertain = uncertainty > max(0.2, 1.5 * np.median(uncertainty))
    return uncertainty[uncertain].sum() > 4 + 20 * np.count_nonzero(uncertain & ~agrees)


def _check_column_order(classes: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> None:
    pairs, counts = np.unique(labels.astype(np.int64) * len(classes) + predicted, return_counts=True)
    rows, columns = np.divmod(pairs, len(classes))
    diagonal = np.bincount(labels[predicted == labels], minlength=len(classes))
    # A rare class may never be predicted, so low recall alone proves nothing. Columns are out of order only if
    # at least two classes are mostly predicted as another class that is itself displaced.
    moved = counts > 5 * (1 + np.maximum(diagonal[rows], diagonal[columns]))
    if np.isin(rows[moved], columns[moved]).sum() >= 2:
        swaps = [f"{classes[a]} as {classes[b]}" for a, b in zip(rows[moved], columns[moved], strict=True)]
        raise UserError(
            "The columns of pred_probs seem to be in another order than the sorted labels: it predicts "
            f"{format_items(swaps, 4)}. Name the columns with classes=."
        )


def check_agreement(probabilities: np.ndarray, given: EncodedLabels, *, informative: bool) -> None:
    """Rejects predictions that seem to be in-sample, or to have their rows or columns in another order."""
    labelled = given.codes >= 0
    labels = given.codes[labelled]
    if not labelled.all():
        probabilities = probabilities[labelled]
    predicted = probabilities.argmax(1)
    confidence = probabilities.max(1).mean(dtype=float)
    agrees = predicted == labels
    if _is_in_sample(probabilities, agrees, confidence):
        raise UserError(
            f"pred_probs agrees with {agrees.mean():.1%} of the labels, as a model does on its training rows. "
            "In-sample probabilities hide wrong labels: use out-of-sample ones, as from cross_val_predict."
        )
    _check_column_order(given.classes, labels, predicted)
    if not informative and len(labels) >= 50 and confidence - agrees.mean() > 0.3:
        raise UserError(
            f"pred_probs has a mean confidence of {confidence:.0%}, but agrees with {agrees.mean():.0%} of the labels, "
            "no better than random guessing. Its rows or its columns are probably in another order than labels."
        )
