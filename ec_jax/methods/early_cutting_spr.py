"""Early Cutting with SPR, instead of learning times, as the base selection."""

from ec_jax import selection
from ec_jax.methods import early_cutting, late_stopping
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage


def defaults() -> Settings:
    return late_stopping.get_round_defaults() | {"cut": early_cutting.defaults()["cut"]}


def build(setup: Setup) -> list[Stage]:
    def select_examples(state: None, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        features = score(context.keep, ("sketch",))["sketch"]
        fraction = late_stopping.compute_keep_fraction(setup, context)
        keep, entry, _ = selection.spr(
            features, context.labels, setup.num_classes, key=context.key, keep_fraction=fraction, among=context.keep
        )
        return Selection(keep, (entry,), {"entry": entry})

    return late_stopping.build_rounds(setup, early_cutting.add_cut(setup, Selector(select=select_examples)))
