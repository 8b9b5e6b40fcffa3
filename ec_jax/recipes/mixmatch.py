"""MixMatch (Berthelot et al. 2019), with one network, or with two that co-guess as in DivideMix (Li et al. 2020).

Labelled and unlabelled examples share each batch, in proportion to their counts. Each network guesses labels from one
view of an example and trains on another. The reference code uses two views for both, at twice the cost.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from ec_jax.checks import between
from ec_jax.data.augmentation import apply_mixup, sample_mixup_weights
from ec_jax.data.batch import Batch
from ec_jax.losses import compute_subset_mean
from ec_jax.recipes import networks
from ec_jax.recipes.interface import Parts, Recipe, StepResult
from ec_jax.recipes.optimizer import StepCounter

_MIN_UNLABELLED_FRACTION = 0.25
"""If a smaller fraction of a batch is unlabelled, λᵤ is scaled down in proportion."""


class LossOptions(NamedTuple):
    """The scheduled hyperparameters of one step."""

    use_mixup: Array | bool
    unlabelled_weight: Array
    """λᵤ, the weight of the unlabelled examples' loss."""
    balance_weight: Array | float = 0.0
    """The weight of KL(uniform ‖ the batch's mean prediction)."""


LabelledLoss = Callable[[Array, Array, Batch, StepCounter], Array]
"""`loss(logits, targets, batch, counter)` returns one value per example."""
ExtraLoss = Callable[[networks.Networks, Sequence[tuple[Array, Array]], Batch, StepCounter, Array], Array]
"""`loss(networks, unmixed, batch, counter, key)` returns a scalar to add to the mean of the networks' losses.
`unmixed` holds each network's unmixed inputs and its logits for them, through which gradients flow."""


def read_options(config: ConfigDict) -> dict[str, Any]:
    """Returns the `alpha` and `temperature` arguments of `build` from a method's settings."""
    alpha = between(config, "method.mix_alpha", 0, open_low=True)
    return {"alpha": alpha, "temperature": between(config, "method.sharpening", 0.1, 1)}


def compute_ramped_options(counter: StepCounter, warmup_epochs: int, weight: float, ramp: float) -> LossOptions:
    """DivideMix's schedule: all terms start after the warm-up, and λᵤ reaches `weight` over `ramp` of the stage."""
    started = counter.epoch >= warmup_epochs
    ramp_progress = jnp.clip((counter.progress - warmup_epochs / counter.epochs) / ramp, 0, 1)
    return LossOptions(started, weight * ramp_progress, started)


def compute_targets(labels: Array, trust: Array, probs: Array, mean_probs: Array, temperature: float) -> Array:
    """Returns targets `[batch, classes]`, sharpened with `temperature`.

    Where `trust` > ½, they interpolate between the label and the network's `probs`. Elsewhere they are `mean_probs`,
    the mean prediction of all networks.
    """
    refined = trust[:, None] * jax.nn.one_hot(labels, probs.shape[1]) + (1 - trust[:, None]) * probs
    sharpened = jnp.where(trust[:, None] > 0.5, refined, mean_probs) ** (1 / temperature)
    return sharpened / sharpened.sum(1, keepdims=True)


def compute_loss(
    logits: Array, targets: Array, labelled_losses: Array, labelled: Array, valid: Array, options: LossOptions
) -> Array:
    """Returns the mean loss of the `labelled` examples, plus λᵤ times the others' MSE, plus the balance term."""
    probs = jax.nn.softmax(logits)
    unlabelled_loss = compute_subset_mean(jnp.square(probs - targets).mean(1), ~labelled, valid)
    # With little noise, the one or two unlabelled examples of a batch would get all of λᵤ and destabilise training.
    unlabelled_loss *= jnp.minimum(1, (~labelled).mean() / _MIN_UNLABELLED_FRACTION)
    imbalance = -jnp.log(probs.mean(0) * logits.shape[1] + 1e-8).mean()
    labelled_loss = compute_subset_mean(labelled_losses, labelled, valid)
    return labelled_loss + options.unlabelled_weight * unlabelled_loss + options.balance_weight * imbalance


def build(
    parts: Parts,
    *,
    alpha: float,
    temperature: float,
    schedule: Callable[[StepCounter], LossOptions],
    count: int = 2,
    labelled_loss: LabelledLoss = lambda logits, targets, *_: optax.softmax_cross_entropy(logits, targets),
    extra_loss: ExtraLoss | None = None,
    reports_averages: bool = False,
    **options: Any,
) -> Recipe:
    """Builds the recipe. `Batch.advice` must hold `trust[n, count]`, each label's clean probability per network.

    Args:
        parts: the model, preprocessing and optimiser.
        alpha: MixUp's weights are sampled from Beta(alpha, alpha).
        temperature: the sharpening temperature of the targets.
        schedule: returns the loss options of each step.
        count: the number of networks, 1 or 2.
        labelled_loss: the loss of a labelled example, after mixing.
        extra_loss: an additional term of the objective.
        reports_averages: whether a step's outputs include those of the EMA weights, at the cost of a forward pass.
        **options: passed to `networks.build`.
    """

    def compute_objective(models: networks.Networks, batch: Batch, counter: StepCounter, key: Array) -> StepResult:
        loss_options = schedule(counter)
        *view_keys, mix_key = jax.random.split(key, 3)
        weak_views = [parts.preprocessing.make_weak_view(view_keys[i], batch.images) for i in range(count)]
        forward = functools.partial(models.train, keep_state=False) if extra_loss else models.forward_no_grad
        members = [forward(i, view) for i, view in enumerate(weak_views)]
        probs = jax.lax.stop_gradient(jnp.stack([jax.nn.softmax(outputs.logits) for outputs in members]))
        mixup_weights = sample_mixup_weights(mix_key, alpha, (count, len(batch.labels)))
        mixup_weights = jnp.where(loss_options.use_mixup, mixup_weights, 1)
        loss = jnp.zeros(())
        for i, (trust, weights) in enumerate(zip(batch.advice["trust"].T, mixup_weights, strict=True)):
            inputs = apply_mixup(parts.preprocessing.training_view(view_keys[1 - i], batch.images), weights)
            targets = apply_mixup(compute_targets(batch.labels, trust, probs[i], probs.mean(0), temperature), weights)
            logits = models.train(i, inputs).logits
            labelled_losses = labelled_loss(logits, targets, batch, counter)
            loss += compute_loss(logits, targets, labelled_losses, trust > 0.5, batch.valid, loss_options)
        loss /= count
        if extra_loss:
            unmixed = [(view, outputs.logits) for view, outputs in zip(weak_views, members, strict=True)]
            loss += extra_loss(models, unmixed, batch, counter, jax.random.fold_in(mix_key, 1))
        if reports_averages:
            members += [models.forward_ema_eval(i, view) for i, view in enumerate(weak_views)]
        return StepResult(networks.average_outputs(members), loss)

    return networks.build(parts, compute_objective, count=count, **options)
