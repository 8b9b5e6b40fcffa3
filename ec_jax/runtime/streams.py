"""Named NumPy random streams, which are independent of each other and of the number of devices."""

import zlib

import numpy as np


def create_rng(seed: int, name: str, *position: int) -> np.random.RandomState:
    """Returns the generator for `name` and `position`, such as `create_rng(seed, "order", stage, epoch)`.

    NumPy guarantees that `RandomState`, unlike `Generator`, draws the same numbers in every release. So upgrading
    NumPy never changes the label noise or the validation split of a resumed run.
    """
    entropy = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(name.encode()), *position))
    return np.random.RandomState(np.random.MT19937(entropy))


def draw_key_data(rng: np.random.RandomState) -> np.ndarray:
    """Draws `uint32[2]`, the raw data of a JAX PRNG key, from `rng`."""
    return rng.randint(2**32, size=2, dtype=np.uint32)
