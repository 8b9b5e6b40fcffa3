"""Finds wrong labels from features or predicted probabilities."""

import dataclasses
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ec_jax.data.labels import EncodedLabels, has_placeholder
from ec_jax.detection import estimator, inputs, probabilities
from ec_jax.detection.decision import LabelEstimate
from ec_jax.detection.result import LabelErrors, build_label_errors
from ec_jax.runtime.errors import UserError

_MIN_THREADED_ENTRIES = 2**22
"""Feature matrices with fewer entries are processed on one thread, because starting BLAS threads would cost more."""


def _select_trusted(features: np.ndarray, given: EncodedLabels, q: float, seed: int) -> np.ndarray:
    """Returns the mask of labelled examples that Knockoffs-SPR selects at the false-selection rate `q`."""
    import jax  # Imported here, so that a call without `q` never loads jax.

    from ec_jax import selection

    trusted = given.codes >= 0
    rows = slice(None) if trusted.all() else np.flatnonzero(trusted)
    key = jax.random.key(seed)
    trusted[rows] = selection.knockoffs_spr(features[rows], given.codes[rows], len(given.classes), key=key, q=q).passed
    return trusted


def _score_features(features: np.ndarray, given: EncodedLabels, seed: int) -> tuple[LabelEstimate, EncodedLabels]:
    """Returns the estimate, and `given` without the class -1 if that marks unlabelled rows."""
    if len(given.classes) == np.count_nonzero(given.codes >= 0):
        raise UserError(
            f"labels has {len(given.classes):,} values, all distinct. Check that they are classes, not ids."
        )
    with threadpool_limits(1 if features.size < _MIN_THREADED_ENTRIES else None):
        # Beside 0 and 1, -1 may be a class or mean "unlabelled". Unlabelled rows are distributed like the others.
        if sorted(inputs.get_class_names(given)) == ["-1", "0", "1"]:
            binary = inputs.drop_placeholder_class(given)
            is_placeholder = np.where(given.codes < 0, -1, binary.codes < 0)
            if not estimator.estimate_from_features(features, is_placeholder, seed=seed).informative:
                estimate = estimator.estimate_from_features(features, binary.codes, seed=seed)
                if estimate.informative:
                    return estimate, binary
        return estimator.estimate_from_features(features, given.codes, seed=seed), given


def find_label_errors(
    features: Any = None,
    labels: Any = None,
    *,
    pred_probs: Any = None,
    classes: Any = None,
    q: float | None = None,
    seed: int = 0,
) -> LabelErrors:
    """Estimates the probability that each label is wrong, flags the likely errors and suggests corrections.

    Models that suit the data predict each example's class by five-fold cross-validation. A model of the label noise is
    fitted to those predictions, and Bayes' rule combines the two into a score. Neither a noise rate nor any verified
    labels are needed. `docs/audit_method.md` describes the method and its limits.

    Arrays may be NumPy, JAX or pandas objects, or lists. Give either `features` or `pred_probs`.

    Args:
        features: `[n, d]` finite numbers, such as embeddings; `[n]` texts; or a data frame, which may also hold
            categories, dates, text and missing cells. A frame's columns that leak the label are left out.
        labels: `[n]` strings, integers or booleans. Spellings of one value, such as `"1"`, `"1.0"` and `" 1"`,
            are one class. None, NaN and empty text mark an unlabelled row. So does -1, unless it is a class: beside
            other negative numbers, beside just one other class, or beside 0 and 1 if the features set its rows apart.
        pred_probs: `[n, num_classes]`, a model's out-of-sample probabilities, as from `cross_val_predict`.
        classes: `[num_classes]`, the label that each column of `pred_probs` stands for. The default is a data frame's
            headings if they name the labels, and otherwise the sorted labels.
        q: a false-selection rate in (0, 1]. If given, the result's `trusted` marks the examples that Knockoffs-SPR
            selects as correctly labelled at this rate.
        seed: seeds the folds and Knockoffs-SPR. The same input and seed give the same result.

    Returns:
        A `LabelErrors`, whose arrays have shape `[n]` and whose labels are values from `labels` or `classes`.

    Raises:
        UserError: a `ValueError` that names the bad argument or rows. Logits, in-sample probabilities, and
            probabilities whose rows or columns are in another order than the labels are rejected.

    References:
        For `q`: Wang, Fu and Sun, "Knockoffs-SPR: Clean Sample Selection in Learning with Noisy Labels",
        https://arxiv.org/abs/2301.00545.

    Examples:

    >>> import numpy as np
    >>> from ec_jax import find_label_errors
    >>> true = np.arange(300) % 3
    >>> features = np.eye(3)[true] + 0.1 * np.random.default_rng(0).standard_normal((300, 3))
    >>> labels = np.array(["cat", "dog", "eel"])[true]
    >>> labels[4] = "eel"
    >>> result = find_label_errors(features, labels)
    >>> result.flagged.nonzero()[0].tolist(), str(result.suggested[4])
    ([4], 'dog')
    """
    if labels is None or (features is None) == (pred_probs is None):
        raise UserError(
            "Give labels, and either features or pred_probs, as in find_label_errors(labels=y, pred_probs=p)."
        )
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**31:
        raise UserError(f"seed must be an integer from 0 to 2**31 - 1, got {seed!r}.")
    if q is not None and not 0 < q <= 1:
        raise UserError(f"q must be in (0, 1], got {q}.")
    if pred_probs is None and classes is not None:
        raise UserError("classes names the columns of pred_probs, and has no use with features.")
    name = "features" if pred_probs is None else "pred_probs"
    evidence = features if pred_probs is None else pred_probs
    given = inputs.parse_labels(labels)
    index = inputs.get_common_index(evidence, labels, name)
    if pred_probs is None and not isinstance(labels, EncodedLabels) and has_placeholder(inputs.get_class_names(given)):
        given = inputs.drop_placeholder_class(given)
    if len(given.classes) < 2:
        raise UserError(f"Every value of labels is {given.classes.tolist()[0]!r}. At least two classes are needed.")
    table = None
    if (frame := inputs.convert_to_frame(features)) is not None:
        from ec_jax.features.columns import encode_columns  # Here, so that a call with arrays never loads pandas.

        label_name = getattr(labels, "name", None) or "label"
        table = encode_columns(frame, given.codes, classes=given.classes, label_name=label_name)
    values = inputs.validate_matrix(table.features if table else evidence, name, len(given.codes))
    if pred_probs is None:
        estimate, given = _score_features(values, given, seed)
    else:
        probabilities.check_values(values)
        given = probabilities.align_labels(given, values.shape[1], getattr(pred_probs, "columns", None), classes)
        probabilities.check_zero_columns(values, given)
        estimate = estimator.estimate_from_probabilities(values, given.codes, seed=seed)
        probabilities.check_agreement(values, given, informative=estimate.informative)
    trusted = None if q is None else _select_trusted(values, given, float(q), seed)
    return dataclasses.replace(build_label_errors(estimate, given, table), trusted=trusted, index=index)
