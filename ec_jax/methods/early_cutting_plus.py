"""Early Cutting+ (Yuan et al. 2025, Table 6): the final stage is MixMatch, with the removed examples unlabelled.

The paper gives no settings for it. These are MixMatch's for CIFAR-10, with the run's optimiser, and with two networks
and their EMAs as in Early Cutting. `recipes/mixmatch.py` lists the other departures.
"""

import jax.numpy as jnp

from ec_jax.checks import between
from ec_jax.methods import early_cutting
from ec_jax.recipes import mixmatch
from ec_jax.stages import Selector, Settings, Setup, Stage


def defaults() -> Settings:
    return early_cutting.defaults() | {"mix_alpha": 0.75, "sharpening": 0.5, "unlabelled_weight": 75.0}


def build(setup: Setup) -> list[Stage]:
    *rounds, final = early_cutting.build(setup)
    weight = between(setup.config, "method.unlabelled_weight", 0)
    recipe = mixmatch.build(
        setup.parts,
        **mixmatch.read_options(setup.config),
        schedule=lambda counter: mixmatch.LossOptions(True, weight * counter.progress),
        average_decay=setup.config.method.average_decay,
        predictors=("params", "averages"),
    )
    split = Selector(advise=lambda _, context: {"trust": jnp.stack([context.keep] * 2, axis=1, dtype=jnp.float32)})
    continues = final.continues and setup.config.method.networks == 2
    return [*rounds, Stage("final", recipe, final.epochs, split, continues=continues, sees_removed=True)]
