"""Self-Filtering (Wei et al. 2022): trains on the examples whose recent predictions match the label and are stable.

Departures: the warm-up penalty is per example, not a product of batch means, and applies to every noise type, which a
method does not know. Filtered examples still contribute to the batch statistics.
"""

import jax
import jax.numpy as jnp
from jax import Array

from ec_jax.checks import between
from ec_jax.data.batch import Batch
from ec_jax.losses import cross_entropy
from ec_jax.models import Outputs
from ec_jax.recipes import Signals, StepCounter, supervised
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict


def defaults() -> Settings:
    return {"window": 2, "threshold": 0.2, "warmup_fraction": 0.1}


def compute_stability(recent: Array) -> Array:
    """Returns a score per example, which is kept if its score exceeds ½.

    `recent[n, window]` holds the last epochs, oldest first: the label's logit if the label was predicted, or else 0.
    """
    fluctuates = (recent[:, -2] > 0) & (recent[:, -1] == 0)
    return (recent.sum(1) + ~fluctuates) / (recent.shape[1] + 1)


def compute_penalties(logits: Array, labels: Array, threshold: float) -> tuple[Array, Array]:
    """Returns two per-example overconfidence penalties: that of the warm-up, and that of the main phase."""
    log_probs = jax.nn.log_softmax(logits)
    first, second = jax.lax.top_k(log_probs, 2)[0].T
    ratios = jnp.exp(jnp.minimum(log_probs - jnp.take_along_axis(log_probs, labels[:, None], axis=1), 0))
    main_penalty = 0.1 / (logits.shape[1] - 1) * (jax.nn.relu(threshold - ratios) * -log_probs).sum(1)
    return 0.5 * jax.nn.relu(threshold - jnp.exp(second - first)) * -second, main_penalty


def measure_agreeing_logit(outputs: Outputs, labels: Array) -> Signals:
    return {"agreeing_logit": jnp.where(outputs.logits.argmax(1) == labels, outputs.logits.max(1), 0)}


def advance_window(recent: Array, evidence: Signals) -> Array:
    """Appends the epoch's `agreeing_logit` to `recent`, and drops the oldest epoch."""
    return jnp.concatenate([recent[:, 1:], evidence["agreeing_logit"][:, None]], axis=1)


def _mask_stable_examples(recent: Array, context: SelectorContext) -> Array:
    return context.keep & (compute_stability(recent) > 0.5)


def _update_state(recent: Array, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[Array, Verdict]:
    recent = advance_window(recent, evidence)
    return recent, Verdict(metrics={"num_kept": _mask_stable_examples(recent, context).sum()})


def _select_examples(recent: Array, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
    return Selection(_mask_stable_examples(recent, context), (-compute_stability(recent),))


def build(setup: Setup) -> list[Stage]:
    window = between(setup.config, "method.window", 2)
    threshold = between(setup.config, "method.threshold", 0, 1)
    warmup_epochs = setup.get_epoch_count("method.warmup_fraction")

    def compute_loss(outputs: Outputs, batch: Batch, counter: StepCounter) -> Array:
        losses = cross_entropy(outputs.logits, batch.labels)
        warmup_penalty, main_penalty = compute_penalties(outputs.logits, batch.labels, threshold)
        main_losses = jnp.where(batch.advice["keep"], losses + main_penalty, 0)
        return jnp.where(counter.epoch < warmup_epochs, losses + warmup_penalty, main_losses)

    selector = Selector(
        init=lambda num_examples: jnp.zeros((num_examples, window)),
        observe=_update_state,
        advise=lambda recent, context: {"keep": _mask_stable_examples(recent, context)},
        select=_select_examples,
        signals=("agreeing_logit",),
    )
    recipe = supervised.build(setup.parts, compute_loss)._replace(measure=measure_agreeing_logit)
    return [Stage("training", recipe, setup.config.train.epochs, selector)]
