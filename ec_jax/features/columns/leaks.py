"""Detects the columns that leak the label.

Such a column was derived from the labels, so it repeats their errors and makes every label look correct. Agreement with
the labels does not prove a leak, because a strong feature agrees too. The two differ where the labels are wrong: there
a feature agrees with the other columns, and a leak agrees with the label.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from ec_jax.data.cells import split_words
from ec_jax.data.labels import normalise_label
from ec_jax.features.columns.kinds import ParsedColumn

_LABEL_WORDS = {"labelled", "labeled", "relabelled", "relabeled", "mislabelled"}
_VERSION_WORDS = {
    "old", "new", "orig", "original", "prev", "previous", "raw", "copy", "backup", "true", "noisy", "clean", "given",
    "pred", "predicted", "suggested", "corrected", "final", "v", "id", "idx", "index", "code", "name", "enc", "encoded",
}  # fmt: skip
_MIN_ROWS = 20
_MAX_FORESTS = 4
_MAX_EXACT_ERROR = 0.005
_MIN_CANDIDATE_KAPPA = 0.8


class _LeakCandidate(NamedTuple):
    """A column that predicts the labels closely, evaluated on the `m` sampled rows."""

    rows: np.ndarray
    """`bool[m]`: where it makes a prediction."""
    predictions: np.ndarray
    """`int[rows.sum()]`: the predicted group of classes."""
    groups: np.ndarray
    """`int[num_classes]`: the group of each class. A column such as `is_cat` distinguishes only groups."""
    error_rate: float
    is_artificial: bool
    """Whether it has a form that measurements seldom have: one value per class, serial numbers, or dates."""


def is_named_like_label(name: object, label_name: object) -> bool:
    """Returns whether `name` suggests another version of the column `label_name`, as `oldLabel` or `species_old` do."""
    words = set(split_words(name))
    label_words = set(split_words(label_name))
    if words & _LABEL_WORDS or any(word.endswith(("label", "labels")) for word in words):
        return True
    # A short `label_name` is no evidence: in a table of `x1`, `x2` and so on, any column can be the label.
    return len("".join(label_words)) > 3 and label_words < words and words - label_words <= _VERSION_WORDS


def sample_rows(codes: np.ndarray) -> np.ndarray:
    """Returns the indices of a fixed random sample of labelled rows, on which columns are evaluated."""
    size = np.clip(30 * (codes.max() + 1), 3000, 20_000)
    return np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))[:size]


def _compute_cohen_kappa(first: np.ndarray, second: np.ndarray) -> float:
    size = max(first.max(), second.max()) + 1
    expected = np.bincount(first, minlength=size) @ np.bincount(second, minlength=size) / len(first) ** 2
    return float(((first == second).mean() - expected) / max(1 - expected, 1e-9))


def _get_numeric_values(column: ParsedColumn, rows: np.ndarray | slice) -> np.ndarray:
    values = column.values[rows]
    return values if column.kind == "numbers" else np.where(values < 0, np.nan, values)


def _find_class_values(values: np.ndarray, codes: np.ndarray, num_classes: int) -> np.ndarray | None:
    """Returns the value of each class if `values` are a non-constant function of the labels `codes`, else None."""
    class_values = np.full(num_classes, values[0])
    class_values[codes] = values
    if not (class_values[codes] == values).all() or class_values.min() == class_values.max():
        return None
    return class_values if 2 * len(np.unique(codes)) <= len(codes) else None


def _has_artificial_spacing(values: np.ndarray, codes: np.ndarray) -> bool:
    """Returns whether `values` separate the classes unlike a measurement, whose density falls between them.

    Serial numbers continue from one class to the next, and class codes with added noise are very far apart.
    """
    order = np.argsort(values)[: np.isfinite(values).sum()]
    values = values[order]
    codes = codes[order]
    steps = np.diff(values)
    is_boundary = np.diff(codes) != 0
    if not is_boundary.any() or ((steps > 0) & (steps % 1 == 0)).all():
        return True
    within_class_std = np.std(values - (np.bincount(codes, values) / np.bincount(codes).clip(1))[codes])
    return not 5 * np.median(steps[steps > 0]) < np.median(steps[is_boundary]) < 10 * within_class_std


def _predict_from_column(values: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, bool] | None:
    """Returns predictions of `codes` from `values`, and whether `values` look artificial. None means a weak column."""
    sorted_codes = codes[np.argsort(values)]
    if _compute_cohen_kappa(sorted_codes[1:], sorted_codes[:-1]) < _MIN_CANDIDATE_KAPPA**2 - 0.1:
        return None
    distinct, ranks = np.unique(values, return_inverse=True)
    num_classes = len(np.unique(codes))
    if 4 * len(distinct) <= len(values):
        size = codes.max() + 1
        pairs, counts = np.unique(ranks * size + codes, return_counts=True)
        modes = np.zeros(len(distinct), int)
        for pair in pairs[np.argsort(counts, kind="stable")].tolist():
            modes[pair // size] = pair % size
        is_exact = (modes[ranks] == codes).all()
        return modes[ranks], len(distinct) <= num_classes + 1 or (is_exact and _has_artificial_spacing(values, codes))
    if 4 * num_classes > len(values):
        return None
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(max_leaf_nodes=2 * num_classes, min_samples_leaf=3, random_state=0)
    predictions = tree.fit(ranks[:, None], codes).predict(ranks[:, None])
    return predictions, (predictions != codes).mean() < _MAX_EXACT_ERROR and _has_artificial_spacing(values, codes)


def _find_candidate(column: ParsedColumn, rows: np.ndarray, codes: np.ndarray) -> _LeakCandidate | None:
    num_classes = codes.max() + 1
    values = _get_numeric_values(column, rows)
    filled = ~np.isnan(values)
    candidates = []
    # A copy may have missing values, and a column that is filled for one class alone leaks through them.
    for mask in [filled] if filled.all() else [np.ones_like(filled), filled]:
        subset = np.nan_to_num(values[mask], nan=np.inf)
        given = codes[rows[mask]]
        if len(subset) < min(_MIN_ROWS, len(rows)):
            continue
        if (class_values := _find_class_values(subset, given, num_classes)) is not None:
            groups = np.unique(class_values, return_inverse=True)[1]
            candidates.append(_LeakCandidate(mask, groups[given], groups, 0.0, groups.max() + 1 == num_classes))
        elif result := _predict_from_column(subset, given):
            predictions, is_artificial = result
            if _compute_cohen_kappa(predictions, given) >= _MIN_CANDIDATE_KAPPA:
                groups = np.arange(num_classes)
                error_rate = (predictions != given).mean()
                candidates.append(_LeakCandidate(mask, predictions, groups, error_rate, is_artificial or column.dated))
    return min(candidates, key=lambda candidate: (not candidate.is_artificial, candidate.error_rate), default=None)


def _predict_out_of_bag(features: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a random forest's out-of-bag predictions, and a mask of the more confident half per predicted class."""
    from sklearn.ensemble import RandomForestClassifier

    size = min(len(codes), 2**24 // (codes.max() + 1) ** 2 + 2000)  # A tree stores every class in every node.
    forest = RandomForestClassifier(48, min_samples_leaf=3, max_samples=size, oob_score=True, random_state=0)
    probabilities = forest.fit(features, codes).oob_decision_function_
    predictions = forest.classes_[probabilities.argmax(1)]
    confidence = probabilities.max(1)
    medians = {k: np.median(confidence[predictions == k]) for k in np.unique(predictions)}
    return predictions, confidence >= np.array([medians[k] for k in predictions])


def _repeats_label_errors(
    candidate: _LeakCandidate, codes: np.ndarray, reference: np.ndarray, confident: np.ndarray
) -> bool:
    """Returns whether `candidate` follows the labels `codes` where the other columns' `reference` contradicts them."""
    from scipy.special import bdtrc

    given = candidate.groups[codes[candidate.rows]]
    reference = candidate.groups[reference[candidate.rows]]
    confident = confident[candidate.rows]
    disputed = reference != given
    differs = candidate.predictions != given
    kappa = _compute_cohen_kappa(reference, given)
    disputed_count = int((disputed & confident).sum())
    # With one dominant class, a low but significant kappa is enough.
    is_reliable = kappa >= 0.2 or (disputed.mean() <= 0.3 and kappa >= 5 / np.sqrt(len(given)))
    if not is_reliable or disputed_count < 3 or differs[disputed & confident].mean() >= 0.5:
        return False
    # Overlapping classes cause disputes near their boundaries. Wrong labels cause them among confident rows too.
    # An inexact column is more likely a strong feature, so it takes stronger evidence to reject.
    is_exact = candidate.error_rate < _MAX_EXACT_ERROR
    rate = (disputed_count - (0 if is_exact else 1.5 * np.sqrt(disputed_count))) / confident.sum()
    is_frequent = rate >= max(disputed.mean() / 2, 3 * candidate.error_rate)
    if is_frequent and _compute_cohen_kappa(reference[confident], given[confident]) >= (0.5 if is_exact else 0.7):
        return True
    # Binomial test: where a copy differs from the label by accident, `reference` agrees with it only at random.
    support = int((differs & (reference == candidate.predictions)).sum())
    return candidate.is_artificial and not (support and bdtrc(support - 1, int(differs.sum()), disputed.mean()) < 0.01)


def _holds_class_names(column: ParsedColumn, rows: np.ndarray, codes: np.ndarray, classes: Collection[object]) -> bool:
    indices = {normalise_label(name).casefold(): k for k, name in enumerate(classes)}
    if all(name in ("yes", "no", "y", "n", "true", "false", "t", "f") or name.isdigit() for name in indices):
        return False  # Genuine features have these values too.
    named = np.array([*(indices.get(name.casefold(), len(indices)) for name in column.names), -1])[column.values[rows]]
    return bool((named >= 0).any() and _compute_cohen_kappa(named[named >= 0], codes[rows][named >= 0]) >= 0.5)


def _describe_exact_leak(column: ParsedColumn, candidate: _LeakCandidate, codes: np.ndarray) -> str | None:
    """Returns the reason if `column`, checked on all rows, is a leak whatever the other columns hold."""
    values = _get_numeric_values(column, slice(None))
    rows = (codes >= 0) & (candidate.rows.all() | ~np.isnan(values))
    values = np.nan_to_num(values[rows], nan=np.inf)
    if _find_class_values(values, codes[rows], codes.max() + 1) is not None:
        return "is a function of the label"
    if candidate.error_rate < _MAX_EXACT_ERROR and (column.dated or len(np.unique(values)) == len(values)):
        return "puts the rows in the order of their labels"
    return None


def find_leaks(
    columns: Mapping[str, ParsedColumn], encode_sample: Callable, codes: np.ndarray, classes: Collection[object]
) -> dict[str, str]:
    """Maps the names of the `columns` that leak the label to the reasons.

    `encode_sample(name)` returns a column's features for `sample_rows(codes)`. `codes` are the labels, `int[n]` with -1
    for unlabelled rows, and `classes` are their names, or empty if unknown.
    """
    rows = sample_rows(codes)
    leaks = {}
    candidates = {}
    for name, column in columns.items():
        if column.names and _holds_class_names(column, rows, codes, classes):
            leaks[name] = "holds another version of the labels"
        elif column.kind in ("numbers", "categories") and (candidate := _find_candidate(column, rows, codes)):
            candidates[name] = candidate
            if candidate.is_artificial and (reason := _describe_exact_leak(column, candidate, codes)):
                leaks[name] = reason
    references: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray]] = {}
    for name, candidate in sorted(candidates.items(), key=lambda item: item[1].error_rate):
        # Two copies would confirm each other, so the reference uses only clearly weaker columns.
        strong = {key for key, other in candidates.items() if other.error_rate <= 1.5 * candidate.error_rate + 0.01}
        others = tuple(key for key in columns if key not in leaks and key not in strong)
        if name in leaks or not others or len(rows) < _MIN_ROWS:
            continue
        if others not in references:
            if len(references) == _MAX_FORESTS:
                break
            references[others] = _predict_out_of_bag(np.hstack(list(map(encode_sample, others))), codes[rows])
        if _repeats_label_errors(candidate, codes[rows], *references[others]):
            leaks[name] = "follows the label even where the other columns contradict it"
    return leaks
