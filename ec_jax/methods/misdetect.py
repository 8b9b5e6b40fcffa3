"""MisDetect (Deng et al. 2024), simplified: each of four short rounds removes the largest early losses.

The last round keeps its least influential suspects. Departures: the number of wrong labels comes from the assumed
noise rate, not from the true labels; influence is computed with the round's model; and the paper's stopping rule and
final classifier, which its code lacks, are omitted.
"""

import jax.numpy as jnp
from jax import Array

from ec_jax import selection
from ec_jax.recipes import Signals
from ec_jax.selection.ranking import fraction_to_count
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict

_ROUNDS = (1, 1 / 4), (1, 1 / 4), (1, 1 / 4), (3, 1 / 5)
"""For each round: its epochs, and the number of examples that it removes, as a fraction of the wrong labels."""


def defaults() -> Settings:
    return {}


def _add_losses(total: Array, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[Array, Verdict]:
    return total + evidence["loss"], Verdict()


def _build_selector(fraction: float) -> Selector:
    """If w labels are assumed to be wrong, the selector suspects w / 4 examples and removes `fraction` * w."""

    def select_examples(early_loss: Array, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        suspect_count = fraction_to_count(context.noise_rate / 4, context.pool)
        removed = selection.smallest([-early_loss], suspect_count, among=context.keep)
        if fraction < 1 / 4:
            influence = score(removed, ("weight_grad_norm",))["weight_grad_norm"]
            removed_count = fraction_to_count(context.noise_rate * fraction, context.pool)
            removed = selection.smallest([-influence], removed_count, among=removed)
        return Selection(context.keep & ~removed, (early_loss,), {"early_loss": early_loss})

    return Selector(jnp.zeros, _add_losses, select=select_examples)


def build(setup: Setup) -> list[Stage]:
    final = setup.build_supervised_stage("final")
    rounds = [
        Stage(f"round {i + 1}", final.recipe, epochs, _build_selector(fraction), continues=i > 0, needs_noise=True)
        for i, (epochs, fraction) in enumerate(_ROUNDS)
    ]
    return [*setup.finding_noise_rate(), *rounds, final]
