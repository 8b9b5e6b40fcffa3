"""Me-Momentum (Bai and Liu 2021): alternately trains and selects the examples whose label the model predicts.

Departures: the number and length of the steps are fixed, where the reference code ends them when validation accuracy
plateaus, and the last step's best model is the result. Predictions are made on unaugmented images.
"""

from ec_jax.checks import between
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage


def defaults() -> Settings:
    return {"restarts": 3, "steps": 2, "step_fraction": 1 / 3}


def select_predicted_labels(state: None, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
    """Selects among all training examples, so a removed example can be selected again."""
    scores = score(context.pool, ("prediction", "loss"))
    return Selection(context.pool & (scores["prediction"] == context.labels), (scores["loss"],))


def build(setup: Setup) -> list[Stage]:
    final = setup.build_supervised_stage("final")
    epochs = setup.get_epoch_count("method.step_fraction")
    selector = Selector(select=select_predicted_labels)
    stages = [
        Stage(f"network {i + 1}, step {j + 1}", final.recipe, epochs, selector, continues=j > 0)
        for i in range(between(setup.config, "method.restarts", 1))
        for j in range(between(setup.config, "method.steps", 1))
    ]
    return [*stages, final._replace(continues=True)]
