"""Computes the odds that a label is wrong, from a classifier's outputs and a noise model fitted to its anchors.

`docs/sparsity.md` explains the estimate and its limits.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ec_jax.label_noise.anchors import select_anchors
from ec_jax.label_noise.posterior import compute_error_log_odds
from ec_jax.label_noise.transition import estimate_shrunk_transition
from ec_jax.selection.cross_fit import DesignMatrix, FoldModels, Folds, TopOutputs

_MAX_CALIBRATION_OUTPUTS = 2**23
_BISECTION_STEPS = 10


@dataclasses.dataclass(frozen=True)
class LabelOddsParameters:
    """The tuned values of the rule `knockoff="confident"`, covered by `python -m benchmarks false_selection`."""

    anchor_fraction: float = 0.5  # The fraction of each predicted class that is counted for the transition matrix.
    # Divided by √classes, the fraction of all examples on which the confusion rate is measured. With more classes,
    # fewer predictions are reliable.
    confusion_fraction: float = 1.5
    anchor_error_rate: float = 0.015  # The assumed error rate of the most confident predictions.
    confusion_gain: int = 40  # Scales the confusion rate, so that q holds on CIFAR-10N and is tight on synthetic noise.
    max_confusion_rate: float = 0.35  # Its upper bound.
    initial_margin: int = 4  # The mean logit margin from which the search for the inverse temperature starts.
    min_slope: float = 0.5  # That search stops raising it where the log-likelihood rises by less per log unit.
    confident_margin: int = 3  # The mean logit margin (odds of 20 to 1) above which the classes count as separated.


PARAMS = LabelOddsParameters()


class LabelOddsModel(NamedTuple):
    """The parameters that map a classifier's outputs to odds."""

    likelihood: Array
    """`[label, true class]`: the transposed transition matrix."""
    log_prior: Array
    """`[classes]`. The classifier weighs all classes equally, so the class sizes enter here."""
    inverse_temperature: Array
    confusion_rate: Array
    """The rate of plausible wrong labels in addition to `likelihood`, relative to the correct label's."""

    def compute_class_probs(self, outputs: Array) -> Array:
        return jax.nn.softmax(self.inverse_temperature * outputs + self.log_prior[None])

    def compute_log_odds(self, outputs: Array, labels: Array) -> Array:
        """Returns log P(the label is wrong) - log P(it is correct), for `outputs[rows, classes]`."""
        num_classes = outputs.shape[1]
        class_probs = self.compute_class_probs(outputs)
        ratios = self.likelihood[labels] / self.likelihood[labels, labels][:, None] + self.confusion_rate
        error_joint = (class_probs + PARAMS.anchor_error_rate / (num_classes - 1)) * ratios
        is_label = jax.nn.one_hot(labels, num_classes, dtype=bool)
        return compute_error_log_odds(jnp.where(is_label, class_probs, error_joint), is_label)


def _estimate_confusion_rate(disagrees: Array, is_runner_up: Array, num_classes: Array) -> Array:
    """Returns how much more often a plausible wrong label is given than the transition matrix implies.

    People err towards the classes that an example resembles, and most on ambiguous examples, which are not anchors.
    Then the label of an anchor that `disagrees` is the classifier's second class more often than a random label would
    be. With two classes that cannot be tested, so the upper bound is returned.
    """
    count = 1 + disagrees.sum()
    fraction = (1 + (disagrees & is_runner_up).sum()) / count
    fraction += jnp.sqrt(fraction * (1 - fraction) / count)  # One standard error, to be conservative.
    baseline = 1 / jnp.maximum(num_classes - 1, 2)
    excess = (fraction - baseline) / (1 - baseline) - PARAMS.anchor_error_rate
    rate = jnp.clip(PARAMS.confusion_gain * fraction * excess, 0, PARAMS.max_confusion_rate)
    return jnp.where(num_classes > 2, rate, PARAMS.max_confusion_rate)


def _fit_inverse_temperature(model: LabelOddsModel, outputs: Array, block: Folds) -> Array:
    """Maximises the likelihood of the labels of `block` by bisection, starting from `model.inverse_temperature`."""
    likelihood = model.likelihood[block.labels]

    def compute_log_likelihood(value: Array) -> Array:
        class_probs = model._replace(inverse_temperature=value).compute_class_probs(outputs)
        return jnp.log((class_probs * likelihood).sum(1) + 1e-30).sum(where=block.valid)

    def bisect_interval(value: Array, factor: Array) -> tuple[Array, None]:
        slope = jax.jvp(compute_log_likelihood, (value,), (value,))[1]
        return jnp.where(slope > PARAMS.min_slope, value * factor, value / factor), None

    factors = 4 ** (0.5 ** jnp.arange(_BISECTION_STEPS, dtype=jnp.float32))
    return lax.scan(bisect_interval, model.inverse_temperature, factors)[0]


def fit_label_odds_model(design: DesignMatrix, folds: Folds, models: FoldModels, top: TopOutputs) -> LabelOddsModel:
    """Fits the noise model to the given labels and the out-of-fold outputs of `models`."""
    num_classes = models.intercepts.shape[1]
    (_, labels, valid), (predicted, label_output, first, second) = jax.tree.map(jnp.ravel, (folds, top))
    margins = first - second
    predicted_sizes = jnp.bincount(predicted, valid.astype(jnp.float32), length=num_classes)
    label_sizes = jnp.bincount(labels, valid.astype(jnp.float32), length=num_classes)
    groups = jnp.where(valid, predicted, num_classes)  # Padding forms a separate group.
    anchors = valid & select_anchors(margins, groups, num_classes + 1, PARAMS.anchor_fraction, round_up=True)
    counts = jnp.zeros((num_classes, num_classes), jnp.float32).at[predicted, labels].add(anchors.astype(jnp.float32))
    fraction = min(PARAMS.anchor_fraction, PARAMS.confusion_fraction / num_classes**0.5)
    disagrees = valid & select_anchors(margins, valid.astype(int), 2, fraction, round_up=True) & (predicted != labels)
    model = LabelOddsModel(
        estimate_shrunk_transition(counts).T,
        # Noise makes the label counts too even, and the classifier's bias makes the predicted counts too uneven.
        (jnp.log1p(predicted_sizes) + jnp.log1p(label_sizes)) / 2,
        PARAMS.initial_margin * valid.sum() / (margins.sum(where=valid) + 1e-6),
        _estimate_confusion_rate(disagrees, label_output == second, jnp.count_nonzero(label_sizes)),
    )
    num_blocks = max(1, _MAX_CALIBRATION_OUTPUTS // (folds.rows[:, 0].size * num_classes))
    sample = jax.tree.map(lambda array: array[:, :num_blocks], folds)
    outputs = models.map_blocks(lambda outputs, _: outputs, design, sample).reshape(-1, num_classes)
    fitted = _fit_inverse_temperature(model, outputs, jax.tree.map(jnp.ravel, sample))
    # Where the classes are separated, the labels bound the inverse temperature only from below. For Gaussian outputs
    # it would be the margins' mean over their variance, so at least half of that is used.
    mean = margins.mean(where=valid)
    lower_bound = jnp.where(fitted * mean > PARAMS.confident_margin, mean / (2 * margins.var(where=valid) + 1e-3), 0)
    return model._replace(inverse_temperature=jnp.fmax(fitted, lower_bound))
