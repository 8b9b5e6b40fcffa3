"""Loss-based selection (Yuan et al. 2025, Table 1, after Han et al. 2018): keeps the smallest losses, then retrains.

The paper does not specify the losses. These are the best-validation model's, and training follows Early Cutting.
"""

from ec_jax import selection
from ec_jax.methods import late_stopping
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage


def defaults() -> Settings:
    return late_stopping.get_round_defaults() | {"rounds": 1}


def build(setup: Setup) -> list[Stage]:
    def select_examples(state: None, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        loss = score(context.keep, ("loss",))["loss"]
        keep = selection.small_loss(loss, late_stopping.compute_keep_fraction(setup, context), among=context.keep)
        return Selection(keep, (loss,), {"loss": loss})

    return late_stopping.build_rounds(setup, Selector(select=select_examples))
