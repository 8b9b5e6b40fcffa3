"""Compiles the training programs ahead of time for NVIDIA GPUs, without a GPU, and prints their memory use.

It needs '.[cuda]', JAX_PLATFORMS=cpu, and XLA's description of a GPU, as from `prepare h100`. Nothing is executed, so
kernels are not autotuned and speed is not measured.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding
from ml_collections import ConfigDict

import ec_jax
from benchmarks.timing import print_header, print_row
from ec_jax import selection
from ec_jax.data.device_loader import BatchChunk
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.recipes.optimizer import StepCounter
from ec_jax.runtime.sharding import Devices, PyTree, to_abstract_arrays
from ec_jax.stages import Selector, SelectorContext
from ec_jax.training.build import build_stages
from ec_jax.training.scoring import FORWARD
from ec_jax.training.step import CompiledSteps, choose_batching

Program = tuple[jax.stages.Wrapped, tuple[Any, ...]]
"""A jitted function, and its abstract arguments."""


class DatasetSpec(NamedTuple):
    num_examples: int
    side: int
    num_classes: int
    resident: bool


CIFAR = DatasetSpec(50_000, 32, 10, resident=True)
IMAGENET = DatasetSpec(1_281_167, 224, 1000, resident=False)
_NO_AUTOTUNING: Any = {"xla_gpu_autotune_level": 0}


def _make_abstract_array(shape: tuple[int, ...], dtype: Any, sharding: NamedSharding) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def _build_selection_program(
    selector: Selector, evidence: PyTree, scores: PyTree, num_examples: int, devices: Devices
) -> Program:
    def select_examples(state: PyTree, evidence: PyTree, context: SelectorContext, scores: PyTree) -> PyTree:
        assert selector.observe is not None
        assert selector.select is not None
        state, verdict = selector.observe(state, evidence, context, jax.numpy.int32(9))
        return selector.select(state, context, 9, lambda *_: scores).keep, verdict

    size = devices.pad_length(num_examples)
    state = to_abstract_arrays(jax.eval_shape(lambda: selector.init(size)), devices.by_example)
    vectors = [_make_abstract_array((size,), dtype, devices.by_example) for dtype in (np.int32, bool, bool)]
    scalars = jax.eval_shape(lambda: (np.float32(0), jax.random.key(0), np.float32(0), 1))
    context = SelectorContext._make([*vectors, *to_abstract_arrays(scalars, devices.replicated), vectors[-1]])
    return jax.jit(select_examples), (state, evidence, context, to_abstract_arrays(scores, devices.by_example))


def build_round_programs(config: ConfigDict, spec: DatasetSpec, devices: Devices) -> dict[str, Program]:
    """Returns the programs of an Early Cutting round, without allocating any array."""
    image_shape = spec.side, spec.side, 3
    replicated = devices.replicated
    preprocessing = Preprocessing(image_shape, (120.0,) * 3, (60.0,) * 3, config.augment.shift, config.augment.flip)
    stage = build_stages(config, preprocessing, spec.num_classes, 0.4, devices.platform)[0]
    batching = choose_batching(config, devices, resident=spec.resident)
    steps = CompiledSteps(stage.recipe, preprocessing, devices, batching)

    count = _make_abstract_array((), np.int32, replicated)
    key = _make_abstract_array((2,), np.uint32, replicated)
    state = steps.init_state.jitted.eval_shape(spec.num_examples, stage.signals, key, StepCounter(count, count, count))
    evidence = to_abstract_arrays(state.evidence, devices.by_example)
    state = to_abstract_arrays(state, replicated)._replace(evidence=evidence)

    chunk_shape = steps.sizes.steps_per_dispatch, steps.sizes.train
    resident = _make_abstract_array((spec.num_examples, *image_shape), np.uint8, replicated) if spec.resident else None
    images = None if spec.resident else _make_abstract_array(chunk_shape + image_shape, np.uint8, replicated)
    labels, rows, valid = (_make_abstract_array(chunk_shape, dtype, replicated) for dtype in (np.int32, np.int32, bool))
    chunk = to_abstract_arrays(BatchChunk(labels, rows, valid, images), devices.by_example_in_steps)
    batch = to_abstract_arrays(jax.eval_shape(BatchChunk.get_first_batch, chunk, resident), devices.by_example)
    signal_names = "prediction", "confidence", "loss", "grad_norm"
    scores = steps.scorer.allocate_signals.eval_shape(spec.num_examples, signal_names)
    return {
        "train": (steps.train_chunk.jitted, (state, resident, chunk)),
        "score": (steps.scorer.score_batch.jitted, (FORWARD, state.learner.weights, batch, None)),
        "gradients": (steps.scorer.score_batch.jitted, ("grad_norm", state.learner.weights, batch, None)),
        "select": _build_selection_program(stage.selector, evidence, scores, spec.num_examples, devices),
    }


def _generate_programs(devices: Devices) -> Iterator[tuple[str, Program]]:
    for config_name, spec in ("cifar10", CIFAR), ("cifar10_fast", CIFAR), ("imagenet", IMAGENET):
        for name, program in build_round_programs(ec_jax.load_config(config_name), spec, devices).items():
            yield f"{config_name}: {name}", program
    size = devices.pad_length(IMAGENET.num_examples)
    features = _make_abstract_array((size, 384), np.float32, devices.by_example)
    labels = _make_abstract_array((size,), np.int32, devices.by_example)
    function = jax.jit(lambda x, y: selection.knockoffs_spr(x, y, IMAGENET.num_classes, key=jax.random.key(0)))
    yield "knockoffs_spr", (function, (features, labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("description", type=Path)
    parser.add_argument("--cards", type=int, default=1, help="the number of GPUs, all in one host")
    args = parser.parse_args()
    topology = {"target_config": args.description.read_text(), "topology": f"1x1x{args.cards}"}
    gpus: Any = topologies.get_topology_desc(platform="cuda", **topology).devices
    print(f"{len(gpus)} x {gpus[0].device_kind}; jax {jax.__version__}")
    print_header("Program", "GB per GPU")
    for name, (function, arguments) in _generate_programs(Devices(Mesh(np.array(gpus), ("data",)), "gpu")):
        with mock.patch.object(jax, "default_backend", return_value="gpu"):
            memory: Any = function.lower(*arguments).compile(_NO_AUTOTUNING).memory_analysis()
        io_bytes = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
        print_row(name, f"{(io_bytes + memory.temp_size_in_bytes) / 1e9:.2f}")
