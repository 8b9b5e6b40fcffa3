"""Compares the accelerator's results with the CPU's. Without an accelerator, its code path runs on the CPU."""

import argparse
from collections.abc import Callable, Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from benchmarks import workloads
from benchmarks.gpu_sections.section import TINY_SETTINGS, Measurement, load_config, make_tiny_images
from ec_jax import selection
from ec_jax.models import attention, fused
from ec_jax.runtime.sharding import Devices, fetch_arrays


def _compute_losses(devices: Devices, precision: str, *, tiny: bool) -> np.ndarray:
    """Returns the losses `[steps, batch]` of one Early Cutting epoch, in training order."""
    config = load_config("cifar10", *TINY_SETTINGS, tiny=tiny)
    config.train.update(precision=precision, steps_per_dispatch=1 if tiny else 4)
    with jax.default_matmul_precision("highest" if precision == "float32" else None):
        trainer = workloads.create_trainer(config, make_tiny_images(), devices)
        order = trainer.plan_epoch(trainer.run.position).plan.rows
        state = trainer.train_epoch(trainer.create_state())
        return fetch_arrays(state.train.evidence["loss"])[order]


def _compute_stem_error(accelerator: Devices, cpu: Devices) -> float:
    """Returns the maximum relative error in the output and gradients of the fused ImageNet stem, in float32."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in ((2, 16, 16, 3), (7, 7, 3, 8))]

    def apply_fused_stem(x: Array, kernel: Array) -> Array:
        return jnp.square(fused.apply_max_pool(fused.convolve_aligned(x, kernel, 2))).sum()

    def apply_standard_stem(x: Array, kernel: Array) -> Array:
        return jnp.square(nn.max_pool(fused.convolve_with_xla(x, kernel, 2), (3, 3), (2, 2), [(1, 1)] * 2)).sum()

    def compute_gradients(stem: Callable[[Array, Array], Array], devices: Devices) -> list[np.ndarray]:
        with jax.default_matmul_precision("highest"):
            return jax.tree.leaves(fetch_arrays(jax.jit(jax.value_and_grad(stem, (0, 1)))(*devices.put_arrays(arrays))))

    pairs = zip(
        compute_gradients(apply_fused_stem, accelerator), compute_gradients(apply_standard_stem, cpu), strict=True
    )
    return max(np.abs(actual - expected).max() / np.abs(expected).max() for actual, expected in pairs)


def _select_labels(devices: Devices) -> np.ndarray:
    features, labels = devices.put_arrays(workloads.make_clusters(4000, 10)[:2])
    return fetch_arrays(selection.knockoffs_spr(features, labels, 10, key=jax.random.key(0)).keep)


def _check_attention(devices: Devices) -> Measurement:
    """Reports whether cuDNN's kernel passes the check of `select_attention`, at the shape of DINOv2-small."""
    is_portable = attention.select_attention((8, 257, 6, 64), devices.by_example) is attention.compute_attention
    return Measurement("cuDNN attention", "unsupported or inaccurate, so unused" if is_portable else "agrees")


def measure_agreement(args: argparse.Namespace) -> Iterator[Measurement]:
    cpu = Devices(Mesh(np.array(jax.devices("cpu")[:1]), ("data",)), "cpu")
    accelerator = Devices(Devices.create_mesh(1).mesh, "gpu")
    expected = _compute_losses(cpu, "float32", tiny=args.tiny)
    float32_errors = np.abs(_compute_losses(accelerator, "float32", tiny=args.tiny) - expected)
    bfloat16_errors = np.abs(_compute_losses(accelerator, "bfloat16", tiny=args.tiny) - expected)
    selection_error = np.mean(_select_labels(accelerator) != _select_labels(cpu))
    checks = [
        ("maximum loss difference, float32", float32_errors.max(), 0.01),
        # Later steps amplify the rounding errors of bfloat16.
        ("mean loss difference in two steps, bfloat16", bfloat16_errors[:2].mean(), 0.05),
        ("maximum relative error of the fused stem", _compute_stem_error(accelerator, cpu), 0.001),
        ("fraction of Knockoffs-SPR's decisions that differ", selection_error, 0.01),
    ]
    for label, error, tolerance in checks:
        yield Measurement(label, f"{error:.2g}", f"Tolerance {tolerance}")
    yield _check_attention(accelerator)
    for label, error, tolerance in checks:
        if not error < tolerance:
            raise AssertionError(f"The {label} must be < {tolerance}, got {error:.2g}.")
