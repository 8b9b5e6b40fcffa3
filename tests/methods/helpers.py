"""Builds a method's stages, runs single training steps, and computes expected values in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from ec_jax.data.preprocessing import Preprocessing
from ec_jax.recipes import StepCounter
from ec_jax.runtime.sharding import fetch_arrays
from ec_jax.training.build import build_stages
from tests import reference, toy

LABELS = reference.LABELS[:8]
WEIGHTS = np.random.default_rng(0).random(103).astype(np.float32)
KEEP = np.arange(103) % 3 > 0


def build_method_stages(method):
    return build_stages(toy.make_config("", method), Preprocessing((8, 8, 1), (0.0,), (1.0,)), 2, 0.3, "cpu")


class StepRunner:
    """Runs a method's step on the first 8 examples, always from the initial state, in a stage of 5 epochs of 4 steps.

    `params`, `logits` and `features` hold each network's initial values, from the NumPy reference.
    """

    def __init__(self, method, **overrides):
        self.steps, self.loader, self.state = reference.build_training_steps(method, **overrides)
        self.params = reference.fetch_float64(self.state.learner.weights["params"])
        outputs = [reference.forward_small_cnn(params, reference.INPUTS[:8]) for params in self.params]
        self.logits, self.features = zip(*outputs, strict=True)

    def run_step(self, step, **advice):
        counter = self.steps.devices.put_arrays(StepCounter(*np.int32([step, 4, 5])))
        state = self.state._replace(advice=self.steps.devices.put_examples(advice), clock=counter)
        state = jax.tree.map(jnp.copy, state)  # The step donates its state.
        return fetch_arrays(reference.train_on_rows(self.steps, self.loader, state, np.arange(8)))

    def compute_loss(self, step, **advice):
        return self.run_step(step, **advice).loss_sum / 8


def assert_removed_labels_are_ignored(method, advice):
    """Checks that the last stage of `method` trains to the same state when the labels outside `KEEP` change."""
    steps, loader, state = reference.build_training_steps(method, stage=-1)
    state = state._replace(advice=steps.devices.put_examples(advice))
    learners = []
    for labels in reference.LABELS, np.where(KEEP, reference.LABELS, (reference.LABELS + 1) % 4):
        loader.labels = labels
        trained = reference.train_on_rows(steps, loader, jax.tree.map(jnp.copy, state), np.arange(24))
        learners.append(fetch_arrays(trained.learner))
    jax.tree.map(np.testing.assert_array_equal, *learners)


def compute_self_filtering_penalties(logits, labels, threshold):
    """Returns the warm-up and main penalties, computed from probabilities one example at a time."""
    warmup_penalties = []
    main_penalties = []
    for probs, label in zip(softmax(logits, 1), labels, strict=True):
        *_, second, first = sorted(probs)
        warmup_penalties.append(-0.5 * max(0, threshold - second / first) * np.log(second))
        terms = [-max(0, threshold - prob / probs[label]) * np.log(prob) for prob in np.delete(probs, label)]
        main_penalties.append(0.1 * np.mean(terms))
    return np.array(warmup_penalties), np.array(main_penalties)
