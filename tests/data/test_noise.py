import numpy as np
import pytest

from ec_jax.data import noise
from ec_jax.data.task import prepare_task
from ec_jax.runtime.errors import UserError
from tests import toy

LABELS = np.arange(40_000, dtype=np.int32) % 10
IMAGES = np.random.default_rng(0).integers(256, size=(40_000, 2, 2, 1), dtype=np.uint8)
SIMILAR_CLASSES = {9: 1, 2: 0, 4: 7, 3: 5, 5: 3}


def corrupt_labels(kind, rate=0.4, images=IMAGES, similar_classes=SIMILAR_CLASSES):
    return noise.corrupt_labels(
        LABELS, kind, rate, num_classes=10, seed=0, similar_classes=similar_classes, images=images
    )


@pytest.mark.parametrize("kind", noise.KINDS)
@pytest.mark.parametrize("rate", [0, 0.05, 0.4])
def test_compute_expected_rate_matches_the_observed_rate(kind, rate):
    expected = noise.compute_expected_rate(kind, rate, 10, SIMILAR_CLASSES)
    assert np.mean(corrupt_labels(kind, rate) != LABELS) == pytest.approx(expected, abs=0.008)


@pytest.mark.parametrize(
    ("kind", "flip_matrix"),
    [
        ("symmetric", (1 - np.eye(10)) / 9),
        ("pairflip", np.roll(np.eye(10), 1, axis=1)),
        ("asymmetric", np.eye(10)[[0, 1, 0, 5, 7, 3, 6, 7, 8, 1]]),
    ],
)
def test_corrupt_labels_follows_the_transition_matrix(kind, flip_matrix):
    observed = np.bincount(10 * LABELS + corrupt_labels(kind), minlength=100).reshape(10, 10) / 4000
    np.testing.assert_allclose(observed, 0.6 * np.eye(10) + 0.4 * flip_matrix, atol=0.025)


def test_instance_noise_depends_on_the_pixels():
    def count_noisy_classes(pixels):
        noisy = corrupt_labels("instance", images=np.broadcast_to(np.uint8(pixels).reshape(2, 2, 1), IMAGES.shape))
        return [np.bincount(noisy[(k == LABELS) & (noisy != k)]) for k in range(10)]

    first = count_noisy_classes([255, 0, 0, 0])
    second = count_noisy_classes([0, 0, 0, 255])
    assert all(counts.max() > 0.5 * counts.sum() for counts in first)
    assert sum(a.argmax() != b.argmax() for a, b in zip(first, second, strict=True)) >= 5


def test_noise_depends_on_the_seed_and_on_no_other_setting(toy_file):
    def prepare_labels(**changes):
        return prepare_task(toy.make_config(toy_file, noise__kind="instance", **changes)).train.labels

    np.testing.assert_array_equal(prepare_labels(), prepare_labels(data__validation_fraction=0.3, train__batch_size=8))
    assert (prepare_labels() != prepare_labels(seed=1)).any()


def test_asymmetric_noise_requires_similar_classes():
    with pytest.raises(UserError, match="pairflip"):
        corrupt_labels("asymmetric", similar_classes={})
