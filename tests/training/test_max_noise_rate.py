import numpy as np
import pytest

from ec_jax.training.noise_rate import estimate_max_noise_rate


@pytest.mark.parametrize(("num_classes", "size", "separation"), [(10, 1350, 1.8), (100, 10_000, 2.2), (2, 2000, 1.5)])
def test_estimate_max_noise_rate_ignores_model_errors_and_covers_label_noise(num_classes, size, separation):
    rng = np.random.default_rng(0)
    true_labels = rng.integers(num_classes, size=size)
    logit_noise = rng.standard_normal((size, num_classes))
    weak_logits = logit_noise + separation * np.eye(num_classes)[true_labels]
    strong_logits = logit_noise + 5 * np.eye(num_classes)[true_labels]
    assert np.mean(weak_logits.argmax(1) != true_labels) > 0.1
    assert estimate_max_noise_rate(weak_logits, true_labels, held_out=True) < 0.04
    labels = np.where(rng.random(size) < 0.2, (true_labels + 1) % num_classes, true_labels)
    for held_out in False, True:
        assert estimate_max_noise_rate(strong_logits, labels, held_out=held_out) > 0.2
