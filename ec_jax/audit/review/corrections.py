"""Applies a review in a new audit: the detector gets the corrected labels, and decisions override its output."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from ec_jax.audit.review.decisions import Review, get_review_status
from ec_jax.data.labels import EncodedLabels
from ec_jax.detection.result import Confusion, LabelErrors


class CorrectedLabels(NamedTuple):
    """The labels after a review. All fields have shape `[n]`."""

    names: np.ndarray
    """Empty for the `removed` and `uncorrected` rows."""
    confirmed: np.ndarray
    removed: np.ndarray
    uncorrected: np.ndarray
    """The mask of `Review.get_uncorrected_rows`."""
    status: np.ndarray
    """`kept`, `changed`, `removed` or `unreviewed`."""


def correct_labels(given: np.ndarray, review: Review) -> CorrectedLabels:
    names = given.astype(object)
    status = np.full(len(given), "unreviewed", object)
    for row, label in review.get_reviewed_labels().items():
        names[row] = label or ""
        status[row] = get_review_status(given[row], label)
    uncorrected = np.zeros(len(given), bool)
    uncorrected[review.get_uncorrected_rows()] = True
    names[uncorrected] = ""
    return CorrectedLabels(names, (status != "unreviewed") & (names != ""), status == "removed", uncorrected, status)


def encode_with_input_classes(corrected: CorrectedLabels, input_labels: EncodedLabels) -> EncodedLabels:
    """Encodes `corrected` with `input_labels.classes`, some of which may have no examples after the review."""
    class_index = {name: index for index, name in enumerate(input_labels.classes.tolist())}
    codes = input_labels.codes.copy()
    rows = np.flatnonzero(corrected.names != input_labels.values)
    codes[rows] = [class_index.get(name, -1) for name in corrected.names[rows].tolist()]
    return EncodedLabels(input_labels.classes, codes, corrected.names)


def _replace_flags(errors: LabelErrors, flagged: np.ndarray, **changes: np.ndarray) -> LabelErrors:
    """Replaces `flagged` and the fields in `changes`, and recomputes the counts by class and by pair of classes."""
    errors = dataclasses.replace(errors, flagged=flagged, **changes)  # type: ignore[arg-type]
    given = errors.given[flagged].tolist()
    class_counts = collections.Counter(given)
    pair_counts = collections.Counter(sorted(zip(given, errors.suggested[flagged].tolist(), strict=True)))
    classes = [entry._replace(num_flagged=class_counts[entry.label]) for entry in errors.classes]
    confusions = [Confusion(*pair, size) for pair, size in pair_counts.most_common() if pair[0] != pair[1]]
    return dataclasses.replace(errors, classes=classes, confusions=confusions)


def unflag_confirmed_rows(errors: LabelErrors, confirmed: np.ndarray) -> LabelErrors:
    if not confirmed.any():
        return errors
    suggested = np.where(confirmed, errors.given, errors.suggested)
    return _replace_flags(errors, errors.flagged & ~confirmed, score=errors.score * ~confirmed, suggested=suggested)


def restore_input_labels(errors: LabelErrors, corrected: CorrectedLabels, given: np.ndarray) -> LabelErrors:
    """Restates `errors`, which refers to `corrected`, for the input's labels `given`. Flags the uncorrected rows."""
    if (corrected.names == given).all():
        return errors
    flagged = errors.flagged | corrected.uncorrected
    score = np.where(corrected.uncorrected, 1, errors.score)
    suggested = np.where(corrected.removed, given, errors.suggested)
    return _replace_flags(errors, flagged, given=given, score=score, suggested=suggested, unlabelled=given == "")
