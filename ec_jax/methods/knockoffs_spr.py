"""Knockoffs-SPR (Wang et al. 2023): after every epoch, keeps as many labels as the false-selection rate `q` allows."""

import jax.numpy as jnp
from jax import Array

from ec_jax.checks import between, check_choice
from ec_jax.methods import spr
from ec_jax.recipes import Signals
from ec_jax.selection.knockoffs import select_and_score
from ec_jax.stages import SelectorContext, Settings, Setup, Stage


def defaults() -> Settings:
    training = {"penalty": 0.0, "cutmix_probability": 1.0, "average_decay": 0.999}
    return spr.get_training_defaults() | training | {"q": 0.05, "knockoff": "confident"}


def build(setup: Setup) -> list[Stage]:
    q = between(setup.config, "method.q", 0, 1, open_low=True)
    knockoff = check_choice(setup.config, "method.knockoff", ("confident", "random"))

    def select_labels(features: Array, context: SelectorContext, key: Array) -> tuple[spr.EpochSelection, Signals]:
        result, entry = select_and_score(setup.num_classes, knockoff, features, context.labels, context.keep, key, q)
        # The network would forget a class in which no example passes, so that class keeps SPR's first-stage half.
        class_passed = jnp.bincount(context.labels, result.passed.astype(jnp.int32), length=setup.num_classes) > 0
        keep = jnp.where(class_passed[context.labels], result.passed, result.first_stage)
        metrics = {"converged": result.converged, "num_uncontrolled": (keep & ~result.passed).sum()}
        return spr.EpochSelection(keep, entry), metrics

    return spr.build_stages(setup, select_labels)
