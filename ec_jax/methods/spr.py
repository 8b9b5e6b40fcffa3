"""SPR (Wang et al. 2022): after every epoch, keeps the half of each class that a linear model fits best."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ec_jax import selection
from ec_jax.checks import between
from ec_jax.recipes import Signals, simsiam, sparse
from ec_jax.recipes.optimizer import Schedule
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict


def get_training_defaults() -> Settings:
    """Returns the settings that `build_stages` reads."""
    recipe = {"penalty": 1.2, "penalty_growth": 1.02, "cutmix_probability": 0.5, "average_decay": 0.0}
    pretrain = {"epochs": 0, "batch_size": 512, "learning_rate": 0.06, "width": 2048}
    return {"trust_fraction": 0.3, **recipe, "pretrain": pretrain}


def defaults() -> Settings:
    return get_training_defaults() | {"keep_fraction": 0.5}


class EpochSelection(NamedTuple):
    keep: Array
    entry: Array
    """Z: the largest penalty at which the example's mean-shift is nonzero. Higher means more probably mislabelled."""


class _State(NamedTuple):
    judgement: EpochSelection
    trusted: Array
    """The labels that the next epoch trains on."""


SelectFunction = Callable[[Array, SelectorContext, Array], tuple[EpochSelection, Signals]]
"""`select_labels(features, context, key)` returns a selection among all examples, and metrics to log."""


def _build_selector(setup: Setup, select_labels: SelectFunction) -> Selector:
    """Builds a selector that selects among all examples after each epoch, so a rejected one can be selected again."""
    # Early features are poor, and an example that is rejected early rarely returns, so the first epochs use all labels.
    warmup_epochs = setup.get_epoch_count("method.trust_fraction")

    def init_state(num_examples: int) -> _State:
        keep = jnp.ones(num_examples, bool)
        return _State(EpochSelection(keep, jnp.zeros(num_examples)), keep)

    def update_state(_: _State, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[_State, Verdict]:
        selected, metrics = select_labels(evidence["sketch"], context, jax.random.fold_in(context.key, epoch))
        keep = jnp.where(epoch >= warmup_epochs, selected.keep, context.keep)
        return _State(selected, keep), Verdict(metrics=metrics | {"num_kept": keep.sum()})

    def select_examples(state: _State, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        keep, entry = state.judgement
        return Selection(keep, (entry,), {"entry": entry})

    return Selector(init_state, update_state, lambda state, _: {"keep": state.trusted}, select_examples, ("sketch",))


def build_stages(setup: Setup, select_labels: SelectFunction) -> list[Stage]:
    """Builds optional SimSiam pre-training, and one training stage that calls `select_labels` after every epoch."""
    config = setup.config
    recipe = sparse.build(
        setup.parts,
        penalty=between(config, "method.penalty", 0),
        penalty_growth=between(config, "method.penalty_growth", 0, open_low=True),
        cutmix_probability=between(config, "method.cutmix_probability", 0, 1),
        average_decay=between(config, "method.average_decay", 0, 1, open_high=True),
    )
    training = Stage("training", recipe, config.train.epochs, _build_selector(setup, select_labels))
    pretrain_epochs = between(config, "method.pretrain.epochs", 0)
    if not pretrain_epochs:
        return [training]
    learning_rate = between(config, "method.pretrain.learning_rate", 0, open_low=True)
    schedule = Schedule("cosine", learning_rate, config.train.final_learning_rate)
    pretraining = simsiam.build(setup.parts, schedule=schedule, width=between(config, "method.pretrain.width", 4))
    batch_size = between(config, "method.pretrain.batch_size", 2)
    return [Stage("pretraining", pretraining, pretrain_epochs, batch_size=batch_size, pretrains=True), training]


def build(setup: Setup) -> list[Stage]:
    fraction = between(setup.config, "method.keep_fraction", 0, 1, open_low=True)

    def select_labels(features: Array, context: SelectorContext, key: Array) -> tuple[EpochSelection, Signals]:
        result = selection.spr(
            features, context.labels, setup.num_classes, key=key, keep_fraction=fraction, among=context.keep
        )
        return EpochSelection(result.keep, result.entry), {"converged": result.converged}

    return build_stages(setup, select_labels)
