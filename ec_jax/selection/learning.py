"""Selects early-learned examples, and flags the mislabelled ones (Yuan et al. 2025, Eq. 14 and Definition 1).

An example counts as learned once the model has predicted its given label for `streak` consecutive epochs. Its learning
time is the epoch that completes the first such streak. Wrong labels tend to be learned late.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ec_jax.selection.arrays import convert_array_arguments
from ec_jax.selection.ranking import check_vectors, fraction_to_count, smallest


class LearningState(NamedTuple):
    """The running state from which learning times are computed, without storing past predictions.

    Attributes:
        run: `int[n]`, the length of the current streak of epochs in which the prediction equalled the given label.
        learned_at: `int[n]`, the epoch (from 1) that completed the first full streak, or 0 if none has yet.

    Examples:
        >>> import numpy as np
        >>> state = LearningState(run=np.array([3, 0, 1, 4]), learned_at=np.array([5, 0, 0, 4]))
        >>> state.times(5).tolist()
        [5, 6, 6, 4]
    """

    run: Array
    learned_at: Array

    def times(self, epochs: ArrayLike) -> Array:
        """Returns the learning times `int[n]` after `epochs` epochs. An unlearned example gets `epochs + 1`."""
        return jnp.where(self.learned_at > 0, self.learned_at, epochs + 1)


def _check_streak(streak: ArrayLike) -> None:
    if isinstance(streak, int) and streak < 1:
        raise ValueError(f"streak must be >= 1, got {streak}.")


@convert_array_arguments
def init_learning(num_examples: int) -> LearningState:
    """Creates the state for `update_learning`, before the first epoch.

    Args:
        num_examples: n, the size of the data set. Static.

    Returns:
        A `LearningState` in which no example is learned.

    Examples:
        >>> init_learning(4).learned_at.tolist()
        [0, 0, 0, 0]
    """
    return LearningState(jnp.zeros(num_examples, jnp.int32), jnp.zeros(num_examples, jnp.int32))


@convert_array_arguments
def update_learning(state: LearningState, agrees: Array, epoch: ArrayLike, *, streak: ArrayLike = 3) -> LearningState:
    """Updates the learning times with one epoch's predictions. This is the streaming form of `learning_times`.

    Args:
        state: the result of `init_learning`, or of this function for the previous epoch.
        agrees: `bool[n]`, whether this epoch's prediction equals the given label.
        epoch: this epoch's number, from 1.
        streak: the required number of consecutive agreeing epochs.

    Returns:
        The new `LearningState`.

    Examples:
        >>> import numpy as np
        >>> state = init_learning(4)
        >>> for epoch, agrees in enumerate([[True, False, True, False], [True, True, False, False]], 1):
        ...     state = update_learning(state, np.array(agrees), epoch, streak=2)
        >>> state.times(2).tolist()  # Only the first example has agreed twice.
        [2, 3, 3, 3]
    """
    check_vectors(state=state.run, agrees=agrees)
    _check_streak(streak)
    run = jnp.where(agrees, state.run + 1, 0)
    just_learned = (run >= streak) & (state.learned_at == 0)
    return LearningState(run, jnp.where(just_learned, jnp.asarray(epoch, jnp.int32), state.learned_at))


@convert_array_arguments
def learning_times(predictions: Array, labels: Array, *, streak: ArrayLike = 3) -> Array:
    """Finds the first epoch at which each example's given label has been predicted `streak` times in a row.

    Args:
        predictions: `int[epochs, n]`, the predicted class of each example in each epoch.
        labels: `int[n]`, the given labels.
        streak: the required number of consecutive agreeing epochs. The paper has 2 in Eq. 1 and 3 in Eq. 14.

    Returns:
        `int[n]`, the epoch (from 1) that completes the first streak, or `epochs + 1` if the example is never learned.

    Examples:
        >>> import numpy as np
        >>> learning_times(np.array([[0, 0], [0, 1], [0, 0]]), np.array([0, 1]), streak=2).tolist()
        [2, 4]

    References:
        Yuan et al., Enhancing Sample Selection Against Label Noise by Cutting Mislabeled Easy Examples, NeurIPS 2025.
        https://openreview.net/pdf?id=OfIUAlo2hJ
    """
    predictions = jnp.asarray(predictions)
    labels = jnp.asarray(labels)
    if predictions.ndim != 2 or labels.shape != predictions.shape[1:]:
        raise ValueError(f"Expected predictions [epochs, n], labels [n], got {predictions.shape}, {labels.shape}.")
    _check_streak(streak)
    return _scan_epochs(predictions, labels, streak)


@jax.jit
def _scan_epochs(predictions: Array, labels: Array, streak: Array) -> Array:
    def update_state(state: LearningState, row: tuple[Array, Array]) -> tuple[LearningState, None]:
        epoch, predicted = row
        return update_learning(state, predicted == labels, epoch, streak=streak), None

    epochs = len(predictions)
    zeros = jnp.zeros_like(labels, jnp.int32)  # Sharded as the labels are.
    state, _ = lax.scan(update_state, LearningState(zeros, zeros), (jnp.arange(1, epochs + 1), predictions))
    return state.times(epochs)


@convert_array_arguments
@jax.jit
def early_learned(
    times: Array, margin: Array, count: ArrayLike, *, among: Array | None = None, reserved: Array | None = None
) -> Array:
    """Selects the `count` examples that were learned first.

    Ties go to the larger margin. Examples that were never learned all tie, so the margin also decides which of them
    fill the selection when fewer than `count` were learned. The paper specifies neither case.

    Args:
        times: `int[n]`, learning times, as from `learning_times`.
        margin: `float[n]`, the given label's logit minus the largest other logit, averaged over epochs.
        count: the number to select.
        among: `bool[n]`, the examples to choose from; by default all.
        reserved: `bool[n]`, examples that rank first whatever their learning time. They count towards `count`.

    Returns:
        `bool[n]`, true for the selected examples.

    Examples:
        >>> import numpy as np
        >>> early_learned(np.array([3, 5, 5, 9]), np.array([1.0, 0.1, 0.2, 3.0]), 2).tolist()
        [True, False, True, False]

    References:
        Yuan et al., Enhancing Sample Selection Against Label Noise by Cutting Mislabeled Easy Examples, NeurIPS 2025.
        https://openreview.net/pdf?id=OfIUAlo2hJ
    """
    among = jnp.ones_like(times, bool) if among is None else among
    times = times if reserved is None else jnp.where(reserved, -1, times)
    return smallest([times, -margin], count, among=among)


@convert_array_arguments
def mee_mask(
    loss: Array,
    confidence: Array,
    grad_norm: Array,
    *,
    disagrees: Array,
    candidates: Array,
    loss_fraction: ArrayLike = 0.1,
    confidence_fraction: ArrayLike = 0.2,
    grad_norm_fraction: ArrayLike = 0.2,
    nested: bool = True,
) -> Array:
    """Flags mislabelled easy examples (MEEs), which Early Cutting removes from the training set.

    An MEE was learned early, but a model from later in training confidently contradicts its label. The function first
    takes the candidates with the highest loss. It flags those of them that also rank highest in confidence, rank
    lowest in input gradient norm (the prediction is stable), and are predicted as another class. A fraction of 1
    disables its criterion.

    The paper's text ranks confidence and gradient norm among all candidates (`nested=False`). That flags almost
    nothing, because the most confident candidates agree with their labels. The default follows the authors' code.

    Args:
        loss: `float[n]`, the later model's cross-entropy with the given label.
        confidence: `float[n]`, the later model's largest class probability.
        grad_norm: `float[n]`, the norm of the loss's gradient with respect to the input.
        disagrees: `bool[n]`, whether the later model's prediction differs from the given label.
        candidates: `bool[n]`, the earliest-learned examples. The values of all other examples are ignored.
        loss_fraction: the fraction of the candidates that counts as having a high loss.
        confidence_fraction: the fraction that counts as confident.
        grad_norm_fraction: the fraction that counts as having a small gradient norm.
        nested: if true, the last two are fractions of the high-loss examples; otherwise of all candidates. Static.

    Returns:
        `bool[n]`, true for the examples to remove.

    Examples:
        >>> import numpy as np
        >>> loss = np.array([0.1, 4.0, 0.2, 3.0])
        >>> confidence = np.array([0.9, 0.95, 0.8, 0.4])
        >>> grad_norm = np.array([0.1, 0.2, 0.3, 2.0])
        >>> mee_mask(loss, confidence, grad_norm, disagrees=loss > 1, candidates=loss > 0, loss_fraction=0.5).tolist()
        [False, True, False, False]

    References:
        Yuan et al., Enhancing Sample Selection Against Label Noise by Cutting Mislabeled Easy Examples, NeurIPS 2025.
        https://openreview.net/pdf?id=OfIUAlo2hJ
    """
    check_vectors(loss=loss, confidence=confidence, grad_norm=grad_norm, disagrees=disagrees, candidates=candidates)
    high_loss = smallest([-loss], fraction_to_count(loss_fraction, candidates, "loss_fraction"), among=candidates)
    pool = high_loss if nested else candidates
    confident = smallest([-confidence], fraction_to_count(confidence_fraction, pool, "confidence_fraction"), among=pool)
    stable = smallest([grad_norm], fraction_to_count(grad_norm_fraction, pool, "grad_norm_fraction"), among=pool)
    return high_loss & confident & stable & jnp.asarray(disagrees, bool)
