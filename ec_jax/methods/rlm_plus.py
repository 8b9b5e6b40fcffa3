"""RLM+ (Li et al. 2024): RLM as a warm-up, then MixMatch on the labels that the network and its EMA both predict.

By default the reference code's warm-up takes every epoch. Ours takes 35%, the only other value in that code.

Departures: MixUp's alpha is always 0.75, where the reference code starts with 4. The class weight is that of an
example's label, not of each class in its mixed target. The network and its EMA predict together, and RLM uses the loss
of that prediction. Small classes are protected, as in `dividemix.py`. See also `rlm.py` and `recipes/mixmatch.py`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from ec_jax.checks import between
from ec_jax.data.batch import Batch
from ec_jax.methods import dividemix, rlm
from ec_jax.models import Outputs
from ec_jax.recipes import Signals, StepCounter, mixmatch
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict

_RAMP_FRACTION = 16 / 100
_MAX_CLASS_WEIGHT = 3


def defaults() -> Settings:
    mixing = {"mix_alpha": 0.75, "sharpening": 0.5, "unlabelled_weight": 15.0}
    return rlm.defaults() | mixing | {"warmup_fraction": 0.35, "average_decay": 0.999}


class _State(NamedTuple):
    labelled: Array
    weight: Array
    loss: Array


def compute_class_weights(labels: Array, labelled: Array, num_classes: int) -> Array:
    """Returns, per example, the mean class size divided by its class's size, both among the `labelled`; at most 3."""
    sizes = jnp.zeros(num_classes).at[labels].add(labelled)
    return jnp.minimum(sizes.sum() / jnp.maximum((sizes > 0).sum() * sizes, 1), _MAX_CLASS_WEIGHT)[labels]


def _measure_agreement(outputs: Outputs, labels: Array) -> Signals:
    return {"agreed": (outputs.details.argmax(2) == labels[:, None]).all(1)}


def _compute_weighted_loss(logits: Array, targets: Array, batch: Batch, counter: StepCounter) -> Array:
    return batch.advice["weight"] * optax.softmax_cross_entropy(logits, targets)


def build(setup: Setup) -> list[Stage]:
    warmup_epochs = setup.get_epoch_count("method.warmup_fraction")
    weight = between(setup.config, "method.unlabelled_weight", 0)
    compute_rlm_weights = rlm.build_weight_function(setup)

    def init_state(num_examples: int) -> _State:
        return _State(jnp.ones(num_examples, bool), jnp.ones(num_examples), jnp.zeros(num_examples))

    def update_state(_: _State, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[_State, Verdict]:
        losses = evidence["loss"]
        labelled = context.keep & (evidence["agreed"] | (epoch < warmup_epochs))
        labelled |= dividemix.find_protected_labels(labelled, losses, context.labels, context.keep, setup.num_classes)
        class_weights = compute_class_weights(context.labels, labelled, setup.num_classes)
        weights = jnp.where(epoch < warmup_epochs, compute_rlm_weights(losses, context, epoch), class_weights)
        return _State(labelled, weights, losses), Verdict(metrics={"num_kept": labelled.sum()})

    def get_step_inputs(state: _State, context: SelectorContext) -> Signals:
        return {"trust": state.labelled.astype(jnp.float32)[:, None], "weight": state.weight}

    def select_examples(state: _State, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        return Selection(state.labelled, (state.loss,))

    def get_loss_options(counter: StepCounter) -> mixmatch.LossOptions:
        options = mixmatch.compute_ramped_options(counter, warmup_epochs, weight, _RAMP_FRACTION)
        return options._replace(balance_weight=0.0)

    recipe = mixmatch.build(
        setup.parts,
        **mixmatch.read_options(setup.config),
        schedule=get_loss_options,
        count=1,
        labelled_loss=_compute_weighted_loss,
        reports_averages=True,
        average_decay=between(setup.config, "method.average_decay", 0, 1, open_high=True),
        predictors=("params", "averages"),
    )
    selector = Selector(init_state, update_state, get_step_inputs, select_examples, ("agreed",))
    return [Stage("training", recipe._replace(measure=_measure_agreement), setup.config.train.epochs, selector)]
