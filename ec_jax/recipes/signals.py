"""Signals: per-example values, such as the loss, and the sharded arrays that collect them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ec_jax.data.batch import Batch
from ec_jax.losses import cross_entropy
from ec_jax.models import Outputs
from ec_jax.runtime.streams import create_rng

Signals = dict[str, Array]
"""Arrays `[num_examples, ...]`, by signal name."""

EVIDENCE = ("prediction", "confidence", "loss", "margin")
"""The signals that every selector receives after each epoch, in addition to those that it requests."""
_SKETCH_WIDTH = 512


def _project_features(features: Array) -> Array:
    """Applies a fixed random projection to wide features, which approximately preserves distances in less memory."""
    if features.shape[1] <= _SKETCH_WIDTH:
        return features
    signs = create_rng(0, "sketch").choice(np.array([-1, 1], np.float32), (features.shape[1], _SKETCH_WIDTH))
    return features @ signs * _SKETCH_WIDTH**-0.5


def compute_standard_signals(outputs: Outputs, labels: Array) -> Signals:
    """Returns the signals that need only a batch's `outputs`. XLA eliminates the unused ones.

    `margin` is the label's logit minus the largest other logit, `rank` is the number of logits above the label's, and
    `sketch` is the features, randomly projected to at most 512 dimensions.
    """
    logits = outputs.logits
    label_logits = jnp.take_along_axis(logits, labels[:, None], axis=1)
    is_label = jax.nn.one_hot(labels, logits.shape[1], dtype=bool)
    return {
        "prediction": logits.argmax(1),
        "confidence": jax.nn.softmax(logits).max(1),
        "loss": cross_entropy(logits, labels),
        "margin": label_logits[:, 0] - jnp.where(is_label, -jnp.inf, logits).max(1),
        "rank": (logits > label_logits).sum(1),
        "logits": logits,
        "features": outputs.features,
        "sketch": _project_features(outputs.features),
    }


def record_signals(tables: Signals, batch: Batch, values: Signals) -> Signals:
    """Writes a batch's `values` into `tables`. Padding gets an out-of-bounds index, so its writes are dropped."""
    return {
        name: table.at[jnp.where(batch.valid, batch.rows, len(table))].set(values[name], mode="drop")
        for name, table in tables.items()
    }
