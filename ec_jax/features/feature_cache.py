"""Caches embeddings on disk, so that an audit computes only those of new or changed examples."""

import contextlib
import hashlib
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from ec_jax.runtime import progress
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import open_atomic
from ec_jax.runtime.process import get_cache_directory


def _load_cached_features(directory: Path, keys: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Fills `features` from the cache, and returns the indices of the misses. `keys` are sorted and distinct."""
    missing = np.ones(len(keys), bool)
    for path in sorted(directory.glob("*.npz")):
        with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as shard:
            cached_keys = shard["keys"]
            rows = np.searchsorted(keys, cached_keys).clip(max=len(keys) - 1)
            hits = (keys[rows] == cached_keys) & missing[rows]
            if hits.any():
                features[rows[hits]] = shard["features"][hits]
                missing[rows[hits]] = False
    return np.flatnonzero(missing)


def load_or_compute_features(
    model: object, examples: Iterable[str], width: int, compute: Callable[[np.ndarray], Iterator[np.ndarray]], unit: str
) -> np.ndarray:
    """Returns the embeddings, `float32[n, width]`.

    Args:
        model: a value whose `repr` changes whenever the embeddings would.
        examples: one identifying string per example. Duplicates are computed once.
        width: the number of features.
        compute: takes the indices of the examples to embed, and yields their embeddings in order, in blocks.
        unit: the unit of the progress bar.
    """
    directory = get_cache_directory("features") / hashlib.sha256(ascii(model).encode()).hexdigest()[:16]
    digests = (hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest() for key in examples)
    keys, first, inverse = np.unique(np.frombuffer(b"".join(digests), "<u8"), return_index=True, return_inverse=True)
    features = np.empty((len(keys), width), np.float32)
    missing = _load_cached_features(directory, keys, features)
    missing = missing[np.argsort(first[missing])]  # Input order makes disk reads sequential.
    if not len(missing):
        return features[inverse]
    with progress.create_progress_bar("Embedding", total=len(missing)) as bar:
        bar.unit = f" {unit}"
        for block in compute(first[missing]):
            rows, missing = np.split(missing, [len(block)])
            features[rows] = block
            with contextlib.suppress(OSError, UserError):  # Without a cache the next audit is only slower.
                directory.mkdir(parents=True, exist_ok=True)
                with open_atomic(directory / f"{uuid.uuid4().hex}.npz", binary=True) as file:
                    np.savez(file, keys=keys[rows], features=features[rows])
            bar.update(len(rows))
    return features[inverse]


def normalise_rows_in_place(features: np.ndarray) -> np.ndarray:
    """Scales each row of `features` to length 1, in place. Returns the original lengths, `[n, 1]`."""
    lengths = np.sqrt(np.einsum("ij,ij->i", features, features))[:, None]
    features /= lengths
    return lengths
