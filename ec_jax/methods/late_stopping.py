"""Late Stopping (Yuan et al. 2023): each round keeps the examples that newly initialised networks learn first.

This is Early Cutting without the cut: it uses that paper's training, not the schedule of Late Stopping's paper.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ec_jax import selection
from ec_jax.checks import between, check_choice
from ec_jax.methods import relabel
from ec_jax.recipes import Recipe, Signals, mutual, supervised
from ec_jax.selection.ranking import fraction_to_count
from ec_jax.stages import Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict


def get_round_defaults() -> Settings:
    """Returns the settings that `build_rounds` reads."""
    training = {"networks": 2, "distillation_weight": 0.5, "temperature": 2.0, "average_decay": 0.999}
    rounds = {"rounds": 3, "round_fraction": 1.0, "patience_fraction": 0.0, "warm_start": False, "final": "plain"}
    return training | rounds


def defaults() -> Settings:
    return get_round_defaults() | {"streak": 3, "ignore_fraction": 7 / 300, "class_floor": 0.5}


def compute_keep_fraction(setup: Setup, context: SelectorContext) -> Array:
    """Returns the fraction of its examples that each round keeps, so that 1 - `noise_rate` remain after the last."""
    return (1 - context.noise_rate) ** (1 / setup.config.method.rounds)


class _State(NamedTuple):
    learning: selection.LearningState
    margin_sum: Array


def build_selector(setup: Setup) -> Selector:
    """Builds a selector that ends a round once its keep fraction is learned, and keeps exactly that fraction.

    While the noise rate is unknown, the fraction is 1, so the round runs all its epochs.
    """
    streak = between(setup.config, "method.streak", 1)
    ignore_fraction = between(setup.config, "method.ignore_fraction", 0, 1, open_high=True)
    class_floor = between(setup.config, "method.class_floor", 0, 1)
    ignored_epochs = round(ignore_fraction * setup.get_epoch_count("method.round_fraction"))

    def init_state(num_examples: int) -> _State:
        return _State(selection.init_learning(num_examples), jnp.zeros(num_examples))

    def update_state(old: _State, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[_State, Verdict]:
        agrees = context.keep & (evidence["prediction"] == context.labels) & (epoch > ignored_epochs)
        learning = selection.update_learning(old.learning, agrees, epoch, streak=streak)
        learned_count = jnp.count_nonzero(learning.learned_at)
        target_count = fraction_to_count(compute_keep_fraction(setup, context), context.keep)
        verdict = Verdict(learned_count >= target_count, {"num_learned": learned_count, "num_to_learn": target_count})
        return _State(learning, old.margin_sum + evidence["margin"]), verdict

    @setup.jit_select_function
    def select_earliest(state: _State, context: SelectorContext, epochs: Array) -> Selection:
        times = state.learning.times(epochs)
        margin = state.margin_sum / epochs
        target_count = fraction_to_count(compute_keep_fraction(setup, context), context.keep)
        # Rare and hard classes are learned last, so a single global ranking would remove them entirely.
        sizes = jax.ops.segment_sum(context.pool.astype(jnp.int32), context.labels, setup.num_classes)
        min_counts = jnp.ceil(class_floor * target_count / sizes.sum() * sizes)
        reserved = selection.smallest((times, -margin), min_counts, among=context.keep, groups=context.labels)
        count = jnp.maximum(target_count, reserved.sum())
        keep = selection.early_learned(times, margin, count, among=context.keep, reserved=reserved)
        return Selection(keep, (times, -margin), {"learning_time": times, "mean_margin": margin})

    return Selector(
        init_state, update_state, select=lambda state, context, epochs, _: select_earliest(state, context, epochs)
    )


def _build_recipe(setup: Setup) -> Recipe:
    decay = between(setup.config, "method.average_decay", 0, 1, open_high=True)
    if between(setup.config, "method.networks", 1, 2) == 1:
        return supervised.build(setup.parts, average_decay=decay, predictors=("params", "averages"))
    weight = between(setup.config, "method.distillation_weight", 0)
    temperature = between(setup.config, "method.temperature", 0, open_low=True)
    return mutual.build(setup.parts, distillation_weight=weight, temperature=temperature, average_decay=decay)


def build_rounds(setup: Setup, selector: Selector) -> list[Stage]:
    """Builds Algorithm 1 of the Early Cutting paper: rounds that end in `selector`, then a final training."""
    config = setup.config
    recipe = _build_recipe(setup)
    epochs = setup.get_epoch_count("method.round_fraction")
    patience = math.ceil(between(config, "method.patience_fraction", 0, 1) * epochs)
    first = Stage("round 1", recipe, epochs, selector, needs_noise=True, estimates_noise=True, patience=patience)
    later = first._replace(continues=config.method.warm_start)
    rounds = [first, *(later._replace(name=f"round {i + 1}") for i in range(1, between(config, "method.rounds", 1)))]
    if check_choice(config, "method.final", ("plain", "relabel")) == "relabel":
        return [*rounds, relabel.build_stage(setup, "final", relabel.AFTER_SELECTION)]
    return [*rounds, Stage("final", recipe, config.train.epochs, continues=config.method.warm_start)]


def build(setup: Setup) -> list[Stage]:
    return build_rounds(setup, build_selector(setup))
