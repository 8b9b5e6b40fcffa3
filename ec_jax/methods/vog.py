"""Variance of gradients (Agarwal et al. 2022): removes the examples whose input gradient varies most over epochs.

The paper only ranks examples. Removing the fraction `noise_rate` and retraining is our interpretation of its use as a
baseline. The gradients are from the last epochs, because in the first epochs those of correct labels vary most.
Departure: at most 256 pixels of each image are tracked.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ec_jax import selection
from ec_jax.checks import between
from ec_jax.recipes import Signals, gradients
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict


def defaults() -> Settings:
    return {"checkpoints": 5}


class Moments(NamedTuple):
    """The sums of the gradients and of their squares over the checkpoints, `[n, pixels]`."""

    first: Array
    second: Array


def compute_scores(moments: Moments, num_checkpoints: int, context: SelectorContext, num_classes: int) -> Array:
    """Returns the gradient's standard deviation, averaged over pixels and standardised within each class."""
    variances = moments.second / num_checkpoints - jnp.square(moments.first / num_checkpoints)
    deviations = jnp.sqrt(jax.nn.relu(variances)).mean(1)
    sizes = jax.ops.segment_sum(context.keep.astype(jnp.float32), context.labels, num_classes)

    def compute_class_means(values: Array) -> Array:
        totals = jax.ops.segment_sum(values * context.keep, context.labels, num_classes)
        return (totals / jnp.maximum(sizes, 1))[context.labels]

    centred = deviations - compute_class_means(deviations)
    return centred / (jnp.sqrt(compute_class_means(jnp.square(centred))) + 1e-12)


def _update_moments(moments: Moments, evidence: Signals, _: SelectorContext, epoch: Array) -> tuple[Moments, Verdict]:
    return Moments(moments.first + evidence["saliency"], moments.second + jnp.square(evidence["saliency"])), Verdict()


def build(setup: Setup) -> list[Stage]:
    num_pixels = len(gradients.sample_saliency_pixels(setup.parts.preprocessing.shape))
    final = setup.build_supervised_stage("final")
    num_checkpoints = min(between(setup.config, "method.checkpoints", 2), final.epochs)

    def init_moments(num_examples: int) -> Moments:
        return Moments(*jnp.zeros((2, num_examples, num_pixels)))

    def select_examples(moments: Moments, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        vog = compute_scores(moments, num_checkpoints, context, setup.num_classes)
        return Selection(selection.small_loss(vog, 1 - context.noise_rate, among=context.keep), (vog,), {"vog": vog})

    selector = Selector(init_moments, _update_moments, select=select_examples, signals=("saliency",))
    selector = selector._replace(first_epoch=final.epochs - num_checkpoints + 1)
    return [final._replace(name="scoring", selector=selector, needs_noise=True, estimates_noise=True), final]
