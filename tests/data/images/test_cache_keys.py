"""Cache keys are hashes of `repr` values. If these change, every user's cache is computed again."""

import pytest

from ec_jax.audit.problems import thumbnails
from ec_jax.data.images.decoding import CropSpec
from ec_jax.data.images.records import Keys


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (CropSpec((224, 224, 3), 0.875), "Framing(shape=(224, 224, 3), min_area=0.875)"),
        (thumbnails._CACHE_KEY, "('miniatures', Framing(shape=(16, 16, 3), min_area=1.0))"),
        (Keys("image", "label", "id"), "Keys(image='image', label='label', name='id')"),
    ],
)
def test_cache_key_matches_stored_caches(key, expected):
    assert ascii(key) == expected
