"""Regroup Loss Median (Li et al. 2024): down-weights each large loss to a median of its class's group means.

Departures: a class's groups are sampled once per epoch, not per example, and hold a fraction of the class, equivalent
to the reference code's 1,200 and 120 on CIFAR. They come from one class, as the paper intends but its code does not.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ec_jax import selection
from ec_jax.checks import between
from ec_jax.data.batch import Batch
from ec_jax.losses import cross_entropy
from ec_jax.models import Outputs
from ec_jax.recipes import Signals, StepCounter, supervised
from ec_jax.selection.pieces import rank_within_groups
from ec_jax.stages import Selector, SelectorContext, Settings, Setup, Stage, Verdict


def defaults() -> Settings:
    return {"groups": 6, "drawn_fraction": 0.27}


def compute_median_weights(losses: Array, group_means: Array) -> Array:
    """Returns min(1, M / loss), where M is the median of an example's loss and its `group_means[n, groups]`."""
    median = jnp.nanmedian(jnp.concatenate([group_means, losses[:, None]], axis=1), axis=1)
    return jnp.minimum(1, median / (losses + 1e-7))


def build_weight_function(setup: Setup) -> Callable[[Array, SelectorContext, Array], Array]:
    """Returns `compute_weights(losses, context, epoch)`, which gives each example's weight for the next epoch."""
    num_classes = setup.num_classes
    num_groups = between(setup.config, "method.groups", 1)
    fraction = between(setup.config, "method.drawn_fraction", 0, 1, open_low=True)

    def compute_weights(losses: Array, context: SelectorContext, epoch: Array) -> Array:
        labels = context.labels
        gumbel, shuffle_keys = jax.random.gumbel(jax.random.fold_in(context.key, epoch), (2, len(losses)))
        counts = jnp.ceil(fraction * jax.ops.segment_sum(context.keep.astype(jnp.int32), labels, num_classes))
        # The top k of log p + Gumbel noise are a sample without replacement; here p ∝ exp(-loss (loss + 1)).
        sampled = selection.smallest([losses * (losses + 1) - gumbel], counts, among=context.keep, groups=labels)
        groups = labels * num_groups + rank_within_groups(labels, num_classes, ~sampled, shuffle_keys) % num_groups
        totals = jax.ops.segment_sum(losses * sampled, groups, num_classes * num_groups)
        sizes = jax.ops.segment_sum(sampled.astype(jnp.float32), groups, num_classes * num_groups)
        return compute_median_weights(losses, (totals / sizes).reshape(num_classes, num_groups)[labels])

    return compute_weights


def build(setup: Setup) -> list[Stage]:
    compute_weights = build_weight_function(setup)

    def update_weights(_: Array, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[Array, Verdict]:
        return compute_weights(evidence["loss"], context, epoch), Verdict()

    def compute_loss(outputs: Outputs, batch: Batch, counter: StepCounter) -> Array:
        return batch.advice["weight"] * cross_entropy(outputs.logits, batch.labels)

    selector = Selector(jnp.ones, update_weights, lambda weights, _: {"weight": weights})
    return [Stage("training", supervised.build(setup.parts, compute_loss), setup.config.train.epochs, selector)]
