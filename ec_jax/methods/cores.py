"""CORES²* (Cheng et al. 2021): a confidence-regularised sample sieve, followed by consistency training.

The first stage minimises CE - β E[CE of a random label], which rewards confident predictions. Its sieve keeps an
example whose loss is at most the mean loss over all classes. The second stage trains a new network with cross-entropy
on the kept examples, and with consistency between strong and weak views (UDA) on the others.

Departures: the loss is divided by 1 + β, where the reference code divides the learning rate. The label prior is a
running count of the kept labels, not the last epoch's count, and β is capped for imbalanced classes. Labelled and
unlabelled examples share a batch in proportion, and only the unlabelled get the strong view, which is RandAugment.
"""

import jax
import jax.numpy as jnp
from jax import Array

from ec_jax.checks import between
from ec_jax.data.batch import Batch
from ec_jax.losses import compute_distillation_loss, compute_subset_mean, cross_entropy
from ec_jax.recipes import Recipe, Signals, StepCounter, StepResult, networks
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict

_RAMP_START_FRACTION = 10 / 40
_SIEVE_START_FRACTION = 30 / 40
"""Both are fractions of the first stage."""
_COUNT_DECAY = 0.99


def defaults() -> Settings:
    return {"confidence_weight": 2.0, "sieve_fraction": 0.4, "unlabelled_weight": 0.4}


def _compute_class_losses(logits: Array) -> Array:
    """Returns the loss for every class as the label. The epsilon bounds the reward for confidence."""
    return -jnp.log(jax.nn.softmax(logits) + 1e-8)


def _compute_excess_loss(logits: Array, labels: Array) -> Array:
    return cross_entropy(logits, labels) - _compute_class_losses(logits).mean(1)


def compute_regularized_loss(logits: Array, labels: Array, prior: Array, beta: Array) -> Array:
    """Returns the first stage's per-example loss. `prior[classes]` is the distribution of the labels.

    The loss is minimised by predicting the class k with the largest P(k | x) - β prior[k]. Without a cap on β, a
    small class would therefore be predicted for all examples of a much larger one.
    """
    beta = jnp.minimum(beta, 0.5 / (jnp.ptp(prior) + 1e-6))
    return (cross_entropy(logits, labels) - beta * _compute_class_losses(logits) @ prior) / (1 + beta)


def _build_sieve_recipe(setup: Setup, sieve_epochs: int) -> Recipe:
    weight = between(setup.config, "method.confidence_weight", 0)

    def compute_objective(network: networks.Networks, batch: Batch, counter: StepCounter, key: Array) -> StepResult:
        outputs = network.train(0, setup.parts.preprocessing.training_view(key, batch.images))
        progress = counter.progress * counter.epochs / sieve_epochs
        keep = (_compute_excess_loss(outputs.logits, batch.labels) <= 0) | (progress < _SIEVE_START_FRACTION)
        network.memory = (_COUNT_DECAY * network.memory).at[batch.labels].add(keep & batch.valid)
        beta = weight * jnp.clip((progress - _RAMP_START_FRACTION) / (1 - _RAMP_START_FRACTION), 0, 1)
        losses = compute_regularized_loss(outputs.logits, batch.labels, network.memory / network.memory.sum(), beta)
        return StepResult(outputs, compute_subset_mean(losses, keep, batch.valid))

    recipe = networks.build(setup.parts, compute_objective, memory=lambda: jnp.ones(setup.num_classes))
    return recipe._replace(measure=lambda outputs, y: {"excess_loss": _compute_excess_loss(outputs.logits, y)})


def _build_consistency_recipe(setup: Setup) -> Recipe:
    preprocessing = setup.parts.preprocessing
    weight = between(setup.config, "method.unlabelled_weight", 0)

    def compute_objective(network: networks.Networks, batch: Batch, counter: StepCounter, key: Array) -> StepResult:
        keep = batch.advice["keep"]
        view_key, strong_key = jax.random.split(key)
        teacher = network.forward_no_grad(0, preprocessing.make_weak_view(view_key, batch.images))
        view = preprocessing.training_view(view_key, batch.images)
        strong_view = preprocessing.make_strong_view(strong_key, batch.images)
        logits = network.train(0, jnp.where(jnp.expand_dims(keep, range(1, view.ndim)), view, strong_view)).logits
        labelled = compute_subset_mean(cross_entropy(logits, batch.labels), keep, batch.valid)
        unlabelled = compute_subset_mean(compute_distillation_loss(logits, [teacher.logits], 1), ~keep, batch.valid)
        return StepResult(teacher, labelled + weight * unlabelled)

    return networks.build(setup.parts, compute_objective)


def build(setup: Setup) -> list[Stage]:
    epochs = setup.config.train.epochs
    sieve_epochs = setup.get_epoch_count("method.sieve_fraction")

    def update_state(_: Array, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[Array, Verdict]:
        # As in the reference code, the stage stops partway through a full schedule, at a high learning rate.
        return evidence["excess_loss"], Verdict(epoch >= sieve_epochs)

    def select_examples(excess: Array, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        return Selection(context.keep & (excess <= 0), (excess,), {"excess_loss": excess})

    sieve = Selector(jnp.zeros, update_state, select=select_examples, signals=("excess_loss",))
    split = Selector(advise=lambda _, context: {"keep": context.keep})
    return [
        Stage("sieve", _build_sieve_recipe(setup, sieve_epochs), epochs, sieve),
        Stage("final", _build_consistency_recipe(setup), epochs, split, sees_removed=True),
    ]
