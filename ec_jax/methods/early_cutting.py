"""Early Cutting (Yuan et al. 2025): keeps early-learned examples, except those a later model confidently rejects."""

from jax import Array

from ec_jax import selection
from ec_jax.checks import between
from ec_jax.methods import late_stopping
from ec_jax.recipes import Signals
from ec_jax.runtime.sharding import PyTree
from ec_jax.selection.ranking import fraction_to_count
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage


def defaults() -> Settings:
    cut = {"rate": 1.5, "loss": 0.1, "confidence": 0.2, "grad_norm": 0.2, "disagreement": True, "nested": True}
    return late_stopping.defaults() | {"cut": cut}


def add_cut(setup: Setup, base: Selector) -> Selector:
    """Returns `base` followed by the cut, which removes mislabelled easy examples from its selection."""
    between(setup.config, "method.cut.rate", 1)
    for criterion in "loss", "confidence", "grad_norm":
        between(setup.config, f"method.cut.{criterion}", 0, 1)
    settings = setup.config.method.cut

    @setup.jit_select_function
    def select_candidates(selected: Selection) -> Array:
        count = fraction_to_count(1 / settings.rate, selected.keep)
        return selection.smallest(selected.order, count, among=selected.keep)

    @setup.jit_select_function
    def select_suspects(candidates: Array, loss: Array) -> Array:
        """Returns the examples whose gradients `mee_mask` needs: by default the 10% of candidates with most loss."""
        return selection.small_loss(-loss, settings.loss, among=candidates) if settings.nested else candidates

    @setup.jit_select_function
    def apply_cut(selected: Selection, candidates: Array, scores: Signals, labels: Array) -> Selection:
        cut = selection.mee_mask(
            scores["loss"],
            scores["confidence"],
            scores["grad_norm"],
            disagrees=(scores["prediction"] != labels) | (not settings.disagreement),
            candidates=candidates,
            loss_fraction=settings.loss,
            confidence_fraction=settings.confidence,
            grad_norm_fraction=settings.grad_norm,
            nested=settings.nested,
        )
        return selected._replace(keep=selected.keep & ~cut, marks={"cut": cut})

    def select_examples(state: PyTree, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        assert base.select is not None
        selected = base.select(state, context, epochs, score)
        candidates = select_candidates(selected)
        scores = score(candidates, ("prediction", "confidence", "loss"))
        scores |= score(select_suspects(candidates, scores["loss"]), ("grad_norm",))
        return apply_cut(selected, candidates, scores, context.labels)

    return base._replace(select=select_examples, scored=("grad_norm",))


def build(setup: Setup) -> list[Stage]:
    return late_stopping.build_rounds(setup, add_cut(setup, late_stopping.build_selector(setup)))
