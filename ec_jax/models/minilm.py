"""A BERT encoder, such as that of all-MiniLM-L6-v2, for embedding sentences.

Sentences are packed into rows of tokens and separated by an attention mask. This minimises padding, and one compiled
program handles all sentence lengths.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ec_jax.models.layers import compute_gelu
from ec_jax.runtime.trees import Arrays

_Weights = Mapping[str, Array]


def _apply_dense(weights: _Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"][None]


def _apply_layer_norm(weights: _Weights, name: str, x: Array, epsilon: float) -> Array:
    x = x - x.mean(1, keepdims=True)
    x *= jax.lax.rsqrt(jnp.square(x).mean(1, keepdims=True) + epsilon)
    return x * weights[f"{name}.weight"][None] + weights[f"{name}.bias"][None]


@functools.partial(jax.jit, static_argnums=3)
def _embed_tokens(weights: _Weights, ids: Array, positions: Array, epsilon: float) -> Array:
    x = weights["word_embeddings.weight"][ids.ravel()] + weights["position_embeddings.weight"][positions.ravel()]
    return _apply_layer_norm(weights, "LayerNorm", x + weights["token_type_embeddings.weight"][:1], epsilon)


@functools.partial(jax.jit, static_argnums=(3, 4), donate_argnums=1)
def _apply_encoder_layer(weights: _Weights, x: Array, sentences: Array, heads: int, epsilon: float) -> Array:
    q, k, v = (
        _apply_dense(weights, f"attention.self.{name}", x).reshape(*sentences.shape, heads, -1)
        for name in ("query", "key", "value")
    )
    same_sentence = sentences[:, None, :, None] == sentences[:, None, None, :]
    attended = jax.nn.dot_product_attention(q, k, v, mask=same_sentence).reshape(x.shape)
    x += _apply_dense(weights, "attention.output.dense", attended)
    x = _apply_layer_norm(weights, "attention.output.LayerNorm", x, epsilon)
    hidden = compute_gelu(_apply_dense(weights, "intermediate.dense", x))
    return _apply_layer_norm(weights, "output.LayerNorm", x + _apply_dense(weights, "output.dense", hidden), epsilon)


def build_encoder(config: Mapping[str, Any], pretrained: Arrays) -> Callable[..., Array]:
    """Builds the encoder from a Transformers `config` and its `pretrained` weights.

    The encoder takes three arrays `int[rows, length]`: token ids, positions within the sentence and sentence indices.
    It returns the hidden states, `[rows * length, width]`.
    """

    def extract_weights(prefix: str) -> dict[str, Array]:
        return {
            name.partition(prefix)[2]: jnp.asarray(array if "embeddings" in prefix else array.T, jnp.float32)
            for name, array in pretrained.items()
            if prefix in name
        }

    embeddings = extract_weights("embeddings.")
    layers = [extract_weights(f"encoder.layer.{i}.") for i in range(config["num_hidden_layers"])]

    def apply(ids: np.ndarray, positions: np.ndarray, sentences: np.ndarray) -> Array:
        x = _embed_tokens(embeddings, ids, positions, config["layer_norm_eps"])
        for weights in layers:
            x = _apply_encoder_layer(weights, x, sentences, config["num_attention_heads"], config["layer_norm_eps"])
        return x

    return apply
