"""The robust head as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ec_jax.data import labels
from ec_jax.detection.api import find_label_errors
from ec_jax.robust import head
from ec_jax.runtime.errors import UserError


class RobustClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier for labels of which some are wrong. It needs no noise rate.

    It audits the labels, and then fits a blend of a linear model, a kernel model and boosted trees, corrected for the
    noise that the audit found. The label -1 marks an unlabelled row, by the rule of `find_label_errors`.

    Args:
        random_state: seeds the folds. The same data and seed give the same model.

    Attributes:
        classes_: the labels, in the order of the columns of `predict_proba`.
        label_errors_: the result of `find_label_errors` for the training labels.
        accuracy_: the `estimate` of the accuracy on true labels, and its range from `low` to `high`.

    Examples:

    >>> import numpy as np
    >>> from ec_jax import RobustClassifier
    >>> true = np.arange(300) % 3
    >>> features = np.eye(3)[true] + 0.1 * np.random.default_rng(0).standard_normal((300, 3))
    >>> given = np.where(np.arange(300) % 5 == 0, (true + 1) % 3, true)
    >>> RobustClassifier().fit(features, given).score(features, true) > 0.95
    True
    """

    def __init__(self, random_state: Any = 0) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fits features `X[n, d]` to labels `y[n]`."""
        X, y = validate_data(self, X, y, dtype=[np.float32, np.float64], ensure_min_samples=2)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        names = np.array([labels.normalise_label(value) for value in classes.tolist()])
        is_class = (names != "-1") | (not labels.has_placeholder(names.tolist()))
        if is_class.sum() < 2:
            raise UserError(f"y has only one class, {classes[is_class].tolist()}, and at least two are needed.")
        given = labels.EncodedLabels(classes[is_class], np.where(is_class, np.cumsum(is_class) - 1, -1)[codes], y)
        is_integer = isinstance(self.random_state, int | np.integer)
        seed = self.random_state if is_integer else int(check_random_state(self.random_state).randint(2**31))
        self.label_errors_ = find_label_errors(X, given, seed=seed)
        given = head.drop_unlabelled_classes(given, self.label_errors_)
        self.classes_ = given.classes
        self.head_, self.accuracy_ = head.fit_robust_head(X, given, self.label_errors_, seed=seed)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns the probability of each true class, `[n, classes]`."""
        check_is_fitted(self)
        return self.head_.predict_proba(validate_data(self, X, dtype=[np.float32, np.float64], reset=False))

    def predict(self, X: Any) -> np.ndarray:
        """Returns the most probable true class of each row."""
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]
