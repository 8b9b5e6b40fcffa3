"""Generalised cross-entropy (Zhang and Sabuncu 2018): a bounded loss that down-weights improbable labels.

Departure: the truncated variant, which also prunes examples late in training, is not implemented.
"""

import jax.numpy as jnp
from jax import Array

from ec_jax.checks import between
from ec_jax.losses import cross_entropy
from ec_jax.recipes import supervised
from ec_jax.stages import Settings, Setup, Stage


def defaults() -> Settings:
    return {"q": 0.7}


def compute_loss(logits: Array, labels: Array, q: float) -> Array:
    """Returns (1 - p^q) / q per example, where p is the label's probability."""
    return -jnp.expm1(-q * cross_entropy(logits, labels)) / q


def build(setup: Setup) -> list[Stage]:
    q = between(setup.config, "method.q", 0, 1, open_low=True)
    recipe = supervised.build(setup.parts, lambda outputs, batch, _: compute_loss(outputs.logits, batch.labels, q))
    return [Stage("training", recipe, setup.config.train.epochs)]
