"""SFT+ (Wei et al. 2022): Self-Filtering, with the filtered examples as MixMatch's unlabelled set.

The reference code has no training loop for it, only DivideMix's loss with λᵤ = 25 and a ramp of 16 epochs in 100.
So the rest of MixMatch also follows DivideMix, but with one network, as in Self-Filtering.

Departures: the warm-up is at least as long as the window, and small classes are protected, as in `dividemix.py`.
See also `self_filtering.py` and `recipes/mixmatch.py`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from ec_jax.checks import between
from ec_jax.data.batch import Batch
from ec_jax.methods import dividemix, self_filtering
from ec_jax.recipes import Signals, StepCounter, mixmatch
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict

_RAMP_FRACTION = 16 / 100


def defaults() -> Settings:
    return self_filtering.defaults() | {"mix_alpha": 4.0, "sharpening": 0.5, "unlabelled_weight": 25.0}


class _State(NamedTuple):
    recent: Array
    """`[n, window]`, the argument of `self_filtering.compute_stability`."""
    labelled: Array


def build(setup: Setup) -> list[Stage]:
    window = between(setup.config, "method.window", 2)
    warmup_epochs = setup.get_epoch_count("method.warmup_fraction", minimum=window)
    threshold = between(setup.config, "method.threshold", 0, 1)
    weight = between(setup.config, "method.unlabelled_weight", 0)

    def compute_labelled_loss(logits: Array, targets: Array, batch: Batch, counter: StepCounter) -> Array:
        penalties = self_filtering.compute_penalties(logits, batch.labels, threshold)
        return optax.softmax_cross_entropy(logits, targets) + jnp.where(counter.epoch < warmup_epochs, *penalties)

    def init_state(num_examples: int) -> _State:
        return _State(jnp.zeros((num_examples, window)), jnp.ones(num_examples, bool))

    def update_state(old: _State, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[_State, Verdict]:
        recent = self_filtering.advance_window(old.recent, evidence)
        losses = evidence["loss"]
        labelled = context.keep & ((self_filtering.compute_stability(recent) > 0.5) | (epoch < warmup_epochs))
        labelled |= dividemix.find_protected_labels(labelled, losses, context.labels, context.keep, setup.num_classes)
        return _State(recent, labelled), Verdict(metrics={"num_kept": labelled.sum()})

    def get_step_inputs(state: _State, context: SelectorContext) -> Signals:
        return {"trust": state.labelled.astype(jnp.float32)[:, None]}

    def select_examples(state: _State, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        return Selection(state.labelled, (-self_filtering.compute_stability(state.recent),))

    recipe = mixmatch.build(
        setup.parts,
        **mixmatch.read_options(setup.config),
        schedule=lambda counter: mixmatch.compute_ramped_options(counter, warmup_epochs, weight, _RAMP_FRACTION),
        count=1,
        labelled_loss=compute_labelled_loss,
    )._replace(measure=self_filtering.measure_agreeing_logit)
    selector = Selector(init_state, update_state, get_step_inputs, select_examples, ("agreeing_logit",))
    return [Stage("training", recipe, setup.config.train.epochs, selector)]
