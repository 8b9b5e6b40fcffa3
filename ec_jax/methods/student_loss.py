"""Student Loss (Zhang et al. 2024): each class's features follow a Student's t, with wrong labels in its tail.

Departures: the base loss is cross-entropy, one of several in the reference code, and gradients are not clipped.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from ec_jax.checks import between
from ec_jax.data.batch import Batch
from ec_jax.losses import cross_entropy
from ec_jax.models import Outputs, with_head
from ec_jax.recipes import StepCounter, supervised
from ec_jax.stages import Settings, Setup, Stage


def defaults() -> Settings:
    return {"margin": 0.1, "pull": 0.05}


def _normalize_rows(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(1, keepdims=True) + 1e-12)


def compute_logits(distances: Array, df: Array, width: int) -> Array:
    """Returns L2-normalised t densities in ln(`width`) dimensions, with `df` degrees of freedom.

    `distances` are half the squared Euclidean distances to the class centres.
    """
    dimensions = math.log(width)
    power = (df + dimensions) / 2
    log_normalizer = gammaln(power) - gammaln(df / 2) - dimensions / 2 * jnp.log(df)
    return _normalize_rows(jax.nn.softmax(log_normalizer - power * jnp.log1p(distances / df)))


class _StudentHead(nn.Module):
    """Replaces a model's last layer."""

    num_classes: int

    @nn.compact
    def __call__(self, outputs: Outputs) -> Outputs:
        features = outputs.features
        centres = self.param("head_centres", nn.initializers.xavier_uniform(), (self.num_classes, features.shape[1]))
        df = jnp.square(self.param("head_freedom", nn.initializers.xavier_uniform(), (1, self.num_classes))) + 0.1
        distances = jnp.maximum(1 - _normalize_rows(features) @ _normalize_rows(centres).T, 0)
        details = distances, jnp.broadcast_to(df, distances.shape)
        return Outputs(compute_logits(*details, features.shape[1]), features, details)


def build(setup: Setup) -> list[Stage]:
    margin = between(setup.config, "method.margin", 0)
    centre_weight = between(setup.config, "method.pull", 0)

    def compute_loss(outputs: Outputs, batch: Batch, counter: StepCounter) -> Array:
        distances, df = outputs.details
        one_hot = jax.nn.one_hot(batch.labels, setup.num_classes)
        margin_logits = compute_logits(distances * (1 + margin * one_hot), df, outputs.features.shape[1])
        return cross_entropy(margin_logits, batch.labels) + centre_weight * (distances * one_hot).sum(1)

    parts = setup.parts.with_model(with_head(setup.parts.model, _StudentHead(setup.num_classes)))
    return [Stage("training", supervised.build(parts, compute_loss), setup.config.train.epochs)]
