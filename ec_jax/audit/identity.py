"""Content hashes that identify an example, so that a decision still matches it after rows are added or files moved."""

import hashlib
import zlib
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

    from ec_jax.data.images.collection import EncodedImages

BY_ID = "id"
BY_ID_AND_CONTENT = "id and content"


def hash_repr(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Applies the SplitMix64 finalizer to `uint64` values."""
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> 31


def hash_array_rows(features: np.ndarray) -> np.ndarray:
    """Returns a `uint64` hash of each row of `features`, rounded to float32."""
    width = max(1, features[:1].size)
    weights = _mix_bits(np.arange(1, width + 1, dtype=np.uint64)) | 1
    step = 1 + 2**18 // width
    blocks = (features[start : start + step].reshape(-1, width) for start in range(0, len(features), step))
    with np.errstate(over="ignore"):  # Adding zero turns -0.0 into 0.0.
        return _mix_bits(np.concatenate([(block.astype(np.float32) + 0).view(np.uint32) @ weights for block in blocks]))


def hash_frame_rows(frame: "pd.DataFrame") -> np.ndarray:
    """Returns a `uint64` hash of each row of `frame` that is independent of column order and numeric dtypes."""
    total = np.zeros(len(frame), np.uint64)
    for name, column in frame.items():
        if column.dtype.kind in "biuf":
            numbers = column.to_numpy(float, na_value=np.nan) + 0
            bits = numbers.view(np.uint64)  # Saving a table again may change the last digits of non-integers.
            cells = np.where(numbers == np.round(numbers), bits, (bits + 2**15) >> 16 << 16)
        else:
            values = column.to_numpy(object, na_value="").tolist()
            texts = [cell.tobytes().hex() if isinstance(cell, np.ndarray) else str(cell).strip() for cell in values]
            hashes = {text: _hash_text(text) for text in set(texts)}
            cells = np.array([hashes[text] for text in texts], np.uint64)
        total += _mix_bits(np.where(column.isna(), 0, cells) ^ np.uint64(_hash_text(ascii(name))))
    return total


def hash_images(images: "EncodedImages") -> np.ndarray:
    """Returns a `uint64` hash of each image's file checksum and size in pixels."""
    height, width = images.metadata.sizes[images.indices].astype(np.uint64).T
    return _mix_bits(images.fingerprint.astype(np.uint64) << 32 ^ height << 16 ^ width)


def make_keys(hashes: np.ndarray, ids: np.ndarray, labels: np.ndarray, *, has_images: bool) -> tuple[list[str], str]:
    """Returns a unique key for each example, and the `basis`: the rule for matching by id when a key has changed.

    A table row keeps its identity when its cells are edited, but an image file does not when it is replaced. Ids that
    are row numbers are valid only while the sequence of `labels` is unchanged, so their basis is a hash of `labels`.
    """
    names = ids.tolist()
    first_id = int(names[0]) if names[0].isdecimal() else 0
    ids_are_row_numbers = all(name == str(number) for number, name in enumerate(names, first_id))
    keys = [f"{value:012x}" for value in (hashes >> 16).tolist()]
    _, groups, sizes = np.unique(hashes >> 16, return_inverse=True, return_counts=True)
    num_seen = np.zeros(len(sizes), int)
    # A deleted duplicate's key must not pass to another duplicate, or its `remove` decision would apply to that one.
    for row in np.flatnonzero(sizes[groups] > 1).tolist():
        group = groups[row]
        num_seen[group] += 1
        suffix = f"{num_seen[group]}of{sizes[group]}" if ids_are_row_numbers else zlib.crc32(ascii(names[row]).encode())
        keys[row] += f"-{suffix}"
    if ids_are_row_numbers:
        return keys, hash_repr(labels.tolist())
    return keys, BY_ID_AND_CONTENT if has_images else BY_ID


def hash_sampling_keys(keys: list[str], seed: int) -> np.ndarray:
    """Returns a pseudorandom `uint64` for each of `keys` that depends only on that key and `seed`."""
    return np.fromiter((_hash_text(f"{seed} {key}") for key in keys), np.uint64, len(keys))
