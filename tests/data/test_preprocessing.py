"""The shift and flip augmentation of `Preprocessing`."""

import jax
import numpy as np

from ec_jax.data.preprocessing import Preprocessing


def test_make_weak_view_generates_exactly_the_shifts_and_flips():
    image = np.arange(1, 13, dtype=np.uint8).reshape(3, 4, 1)
    preprocessing = Preprocessing(image.shape, (2.0,), (4.0,), shift=1, flip=True)
    views = jax.jit(preprocessing.make_weak_view)(jax.random.key(0), np.stack([image] * 400))
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    expected = {padded[i : i + 3, j : j + 4][:, ::s].tobytes() for i in range(3) for j in range(3) for s in (1, -1)}
    assert {view.tobytes() for view in np.asarray(views * 4 + 2).astype(np.uint8)} == expected
