"""A float64 NumPy implementation of the small CNN, and helpers that compare compiled training steps with it."""

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from ec_jax.data import batch
from ec_jax.data.device_loader import BatchSchedule, DeviceLoader
from ec_jax.data.inputs import InMemoryInputs
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.recipes import signals
from ec_jax.recipes.optimizer import StepCounter
from ec_jax.runtime.sharding import Devices, fetch_arrays
from ec_jax.training.build import build_stages
from ec_jax.training.step import Batching, CompiledSteps
from tests import toy

IMAGES, LABELS = toy.make_images(103)
IMAGES = IMAGES[..., None]
LABELS = LABELS.astype(np.int32)
INPUTS = (IMAGES - 90.0) / 70.0
LEARNING_RATE = 0.03
WEIGHT_DECAY = 0.01
TOTAL_STEPS = 4


def build_training_steps(
    method="early_cutting", num_devices=1, steps_per_dispatch=1, labels=LABELS, augment=False, stage=0, **overrides
):
    overrides |= {"method__networks": 2} if method == "early_cutting" else {}
    devices = Devices.create_mesh(num_devices)
    config = toy.make_config("", method, train__weight_decay=WEIGHT_DECAY, **overrides)
    preprocessing = Preprocessing((8, 8, 1), (90.0,), (70.0,), shift=int(augment), flip=augment)
    recipe = build_stages(config, preprocessing, 4, 0.3, "cpu")[stage].recipe
    steps = CompiledSteps(recipe, preprocessing, devices, Batching(8, 8, steps_per_dispatch))
    counter = StepCounter(*np.array([0, TOTAL_STEPS, 1], np.int32))
    state = steps.init_state(103, signals.EVIDENCE, *devices.put_arrays((np.uint32([1, 2]), counter)))
    return steps, DeviceLoader(InMemoryInputs(IMAGES), labels, devices), state


def train_on_rows(steps, loader, state, rows):
    for chunk in loader.iterate_chunks(BatchSchedule(batch.plan_batches(rows, 8), steps.sizes.steps_per_dispatch)):
        state = steps.train_chunk(state, loader.resident, chunk)
    return state


def fetch_float64(tree):
    return jax.tree.map(np.float64, fetch_arrays(tree))


def forward_small_cnn(params, x, stats=None):
    """Returns the logits and features. If `stats` is None, normalises with batch statistics, as in training."""
    for name, stride in ("conv1", 1), ("conv2", 1), ("conv3", 2), ("hidden", 1):
        kernel = params[name]["kernel"]
        norm = params[name]["norm"]
        x = x.reshape(len(x), 1, 1, -1) if name == "hidden" else np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:2], (1, 2))[:, ::stride, ::stride]
        x = np.einsum("nhwcij,ijcd->nhwd", windows, kernel)
        moments = stats[name]["norm"] if stats else {"mean": x.mean((0, 1, 2)), "var": x.var((0, 1, 2))}
        x = np.maximum(0, (x - moments["mean"]) / np.sqrt(moments["var"] + 1e-5) * norm["scale"] + norm["bias"])
    return x[:, 0, 0] @ params["head"]["kernel"] + params["head"]["bias"], x[:, 0, 0]


def compute_cross_entropy(logits, labels):
    return -log_softmax(logits, 1)[np.arange(len(labels)), labels]


def assert_sgd_step(objective, before, after, velocity, step):
    """Recovers the gradient from an update, and checks it along a random direction in every parameter."""
    rate = 1e-5 + (LEARNING_RATE - 1e-5) * (1 + np.cos(np.pi * step / TOTAL_STEPS)) / 2
    leaves, structure = jax.tree.flatten(before)
    rng = np.random.default_rng(0)
    for i, (old, new, trace) in enumerate(zip(leaves, jax.tree.leaves(after), jax.tree.leaves(velocity), strict=True)):
        gradient = (old - new) / rate - 0.9 * trace - WEIGHT_DECAY * old
        direction = rng.standard_normal(old.shape)
        plus, minus = (
            objective(structure.unflatten([*leaves[:i], old + epsilon * direction, *leaves[i + 1 :]]))
            for epsilon in (1e-7, -1e-7)
        )
        assert (gradient * direction).sum() == pytest.approx((plus - minus) / 2e-7, rel=2e-3, abs=2e-4)
