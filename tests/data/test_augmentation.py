import functools

import jax
import numpy as np
import pytest

from ec_jax.data import augmentation
from tests import photos


def test_apply_cutmix_weights_targets_by_pixel_fraction():
    inputs = np.broadcast_to(np.eye(4, dtype=np.float32)[:, None, None], (4, 9, 7, 4))
    keys = jax.random.split(jax.random.key(0), 50)
    mixed, targets = jax.jit(jax.vmap(lambda key: augmentation.apply_cutmix(key, inputs, inputs[:, 0, 0])))(keys)
    np.testing.assert_allclose(mixed.mean((2, 3)), targets, atol=1e-6)
    assert 0.4 < targets[:, 0, 0].min() < 0.7


@pytest.mark.parametrize(
    "augment",
    [augmentation.apply_strong_augmentation, functools.partial(augmentation.apply_contrastive_augmentation, flip=True)],
)
def test_strong_augmentations_vary_stay_in_range_and_preserve_dominant_colour(augment):
    image = np.asarray(photos.make_image(photos.COLOURS["red"], (12, 10)))
    results = np.array(jax.jit(augment)(jax.random.key(0), np.stack([image] * 200)))
    assert -1e-3 <= results.min() < results.max() <= 255.001
    assert len(np.unique(results.round(), axis=0)) > 190
    assert np.mean(results.mean((1, 2)).argmax(1) == 0) > 0.65
