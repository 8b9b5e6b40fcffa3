"""Embeds texts with a pretrained sentence model, through the feature cache."""

import collections
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ec_jax.data.images.sources import get_file_stamp
from ec_jax.features import feature_cache
from ec_jax.models import hub, minilm
from ec_jax.runtime.errors import UserError

_CACHE_VERSION = 1
_OPTION = "--text-model"
_SHORT_TOKENS = 64
_MAX_TOKENS = 256
_MAX_CHARACTERS = 16 * _MAX_TOKENS
_BLOCK_SIZE = 4096


def _load_tokenizer(model: str, max_tokens: int) -> Any:
    from tokenizers import Tokenizer

    truncation = {"max_length": max_tokens, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    description = hub.read_json(model, "tokenizer.json", _OPTION) | {"truncation": truncation, "padding": None}
    try:
        tokenizer: Any = Tokenizer.from_str(json.dumps(description))
    except Exception as error:  # The library raises nothing more specific.
        raise UserError(f"The tokenizer.json of {_OPTION}={model} is damaged ({error}). Fetch it again.") from error
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # Version 1 added this step.


def _pack_sentences(lengths: dict[int, int], size: int) -> Iterator[list[int]]:
    """Packs the keys of `lengths` into rows of `size` tokens: the longest remaining first, then the shortest."""
    queue = collections.deque(sorted(lengths, key=lengths.__getitem__))
    while queue:
        row = []
        capacity = size
        for end, pop_sentence in (-1, queue.pop), (0, queue.popleft):
            while queue and lengths[queue[end]] <= capacity:
                row.append(pop_sentence())
                capacity -= lengths[row[-1]]
        yield row


def _pool_states(encoder: Callable[..., Any], tokens: list[list[int]], width: int, batch_tokens: int) -> np.ndarray:
    """Returns the mean of `encoder`'s hidden states over every sentence in `tokens`."""
    means = np.empty((len(tokens), width), np.float32)
    for low, size in (0, _SHORT_TOKENS), (_SHORT_TOKENS, _MAX_TOKENS):
        rows = _pack_sentences({i: len(ids) for i, ids in enumerate(tokens) if low < len(ids) <= size}, size)
        while batch := list(itertools.islice(rows, batch_tokens // size)):
            inputs = np.zeros((3, batch_tokens), np.int32)  # Token ids, positions and segment ids.
            spans = {}
            for row_index, row in enumerate(batch):
                start = row_index * size
                for i in row:
                    length = len(tokens[i])
                    spans[i] = slice(start, start + length)
                    inputs[:, spans[i]] = [tokens[i], range(length), [i + 1] * length]
                    start += length
            states = np.asarray(encoder(*inputs.reshape(3, -1, size)))
            for i, span in spans.items():
                means[i] = states[span].mean(0)
    return means


def embed_texts(texts: Sequence[str], model: str) -> np.ndarray:
    """Returns embeddings of unit length, `float32[n, width]`, of the first 256 tokens of `texts`.

    `model` is a BERT model trained for mean pooling, as a name on huggingface.co or a directory.
    """
    config = hub.read_json(model, "config.json", _OPTION)
    if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu") or "hidden_size" not in config:
        raise UserError(
            f"{_OPTION}={model} is not a BERT model in Transformers' format. For another model, save its features "
            "as .npy and audit those."
        )
    weights_file = hub.locate_file(model, "model.safetensors", _OPTION)
    texts = [text[:_MAX_CHARACTERS].encode(errors="replace").decode() for text in texts]

    def embed_rows(rows: np.ndarray) -> Iterator[np.ndarray]:
        # On a CPU a batch should fit into the cache.
        batch_tokens = 2**10 if jax.default_backend() == "cpu" else 2**14
        try:
            tokenizer = _load_tokenizer(model, min(_MAX_TOKENS, config["max_position_embeddings"]))
            encoder = minilm.build_encoder(config, hub.read_safetensors(weights_file))
            for block in np.split(rows, range(_BLOCK_SIZE, len(rows), _BLOCK_SIZE)):
                tokens = [item.ids or [0] for item in tokenizer.encode_batch([texts[row] for row in block.tolist()])]
                yield _pool_states(encoder, tokens, config["hidden_size"], batch_tokens)
        except KeyError as error:
            raise UserError(f"{weights_file} or its config.json lacks {error}. Fetch both again.") from error

    model_key = _CACHE_VERSION, weights_file.resolve(), get_file_stamp(weights_file), config
    features = feature_cache.load_or_compute_features(model_key, texts, config["hidden_size"], embed_rows, "texts")
    feature_cache.normalise_rows_in_place(features)
    return features
