"""The recipe of SPR and Knockoffs-SPR: cross-entropy on kept labels, a sparse penalty, and pseudo-labelled CutMix."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ec_jax.data.augmentation import apply_cutmix
from ec_jax.data.batch import Batch
from ec_jax.losses import batch_mean, compute_sparse_penalty
from ec_jax.models import Outputs
from ec_jax.recipes import networks
from ec_jax.recipes.interface import Parts, Recipe, StepResult
from ec_jax.recipes.optimizer import StepCounter


def build(
    parts: Parts, *, penalty: float, penalty_growth: float, cutmix_probability: float, average_decay: float
) -> Recipe:
    """Builds a recipe for one network that predicts with its EMA, which equals the network if `average_decay` is 0.

    An unmixed batch minimises CE + w Σₖ pₖ^0.2 on its kept examples, where w = `penalty` * `penalty_growth` ** epoch.
    A CutMix batch uses all its examples, with pseudo-labels from a weak and a strong view for the rejected ones.
    """

    def compute_objective(network: networks.Networks, batch: Batch, counter: StepCounter, key: Array) -> StepResult:
        keep = batch.advice["keep"]
        weak_key, strong_key, choice_key, box_key = jax.random.split(key, 4)
        weak_view = parts.preprocessing.make_weak_view(weak_key, batch.images)
        view = parts.preprocessing.training_view(weak_key, batch.images)
        zero_outputs = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: network.forward_no_grad(0, weak_view)))
        num_classes = zero_outputs.logits.shape[1]

        def make_unmixed_batch() -> tuple[Array, Array, Outputs]:
            return view, jax.nn.one_hot(batch.labels, num_classes), zero_outputs

        def make_cutmix_batch() -> tuple[Array, Array, Outputs]:
            weak = network.forward_no_grad(0, weak_view)
            strong = network.forward_no_grad(0, parts.preprocessing.make_strong_view(strong_key, batch.images))
            pseudo_labels = (jax.nn.softmax(weak.logits) + jax.nn.softmax(strong.logits)).argmax(1)
            targets = jax.nn.one_hot(jnp.where(keep, batch.labels, pseudo_labels), num_classes)
            return *apply_cutmix(box_key, view, targets), weak

        use_cutmix = jax.random.bernoulli(choice_key, cutmix_probability)
        inputs, targets, weak_outputs = jax.lax.cond(use_cutmix, make_cutmix_batch, make_unmixed_batch)
        outputs = network.train(0, inputs)
        weight = jnp.where(use_cutmix, 0, penalty * penalty_growth**counter.epoch)
        losses = optax.softmax_cross_entropy(outputs.logits, targets) + weight * compute_sparse_penalty(outputs.logits)
        # The selector needs the outputs of unmixed examples.
        unmixed_outputs = jax.tree.map(lambda a, b: jnp.where(use_cutmix, a, b), weak_outputs, outputs)
        return StepResult(unmixed_outputs, batch_mean(losses, batch.valid & (keep | use_cutmix)))

    return networks.build(parts, compute_objective, average_decay=average_decay, predictors=("averages",))
