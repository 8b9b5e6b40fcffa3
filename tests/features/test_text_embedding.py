"""Tests of the sentence model."""

import numpy as np
from scipy.special import erf, softmax

from ec_jax.features import text_embedding
from tests import audits


def test_embed_texts_matches_numpy_and_uses_the_cache(tmp_path, monkeypatch):
    model_directory = audits.save_bert_model(tmp_path / "bert")
    rng = np.random.default_rng(2)
    weights = audits.make_bert_weights()

    def apply_layer(name, x):
        weight = weights[f"{name}.weight"]
        bias = weights[f"{name}.bias"]
        if weight.ndim == 2:
            return x @ weight.T + bias
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * weight + bias

    def embed_with_numpy(ids):
        word, position, kind = (
            weights[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
        )
        x = apply_layer("embeddings.LayerNorm", word[ids] + position[: len(ids)] + kind[0])
        for prefix in "encoder.layer.0", "encoder.layer.1":
            q, k, v = (
                apply_layer(f"{prefix}.attention.self.{name}", x).reshape(-1, 2, 8)
                for name in ("query", "key", "value")
            )
            attended = np.einsum("hij,jhd->ihd", softmax(np.einsum("ihd,jhd->hij", q, k) / 8**0.5, axis=2), v)
            x = x + apply_layer(f"{prefix}.attention.output.dense", attended.reshape(-1, 16))
            x = apply_layer(f"{prefix}.attention.output.LayerNorm", x)
            hidden = apply_layer(f"{prefix}.intermediate.dense", x)
            x = x + apply_layer(f"{prefix}.output.dense", hidden * (1 + erf(hidden / 2**0.5)) / 2)
            x = apply_layer(f"{prefix}.output.LayerNorm", x)
        return x.mean(0) / np.linalg.norm(x.mean(0))

    tokens = [rng.integers(2, 12, size) for size in [*range(1, 70), 100]]
    texts = [" ".join(audits.WORDS[k] for k in ids) for ids in tokens]
    result = text_embedding.embed_texts(texts, model_directory)
    np.testing.assert_allclose(result, [embed_with_numpy(ids[:80]) for ids in tokens], atol=1e-5)
    monkeypatch.setattr(text_embedding, "_pool_states", None)
    np.testing.assert_array_equal(text_embedding.embed_texts(texts[::-1], model_directory), result[::-1])
