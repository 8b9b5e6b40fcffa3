"""Start-up time, host memory and per-example state of Early Cutting, up to ImageNet's number of files.

Every size is a directory of 1,000 classes, filled with hard links to small JPEGs. A new process runs
configs/imagenet.py with the small CNN until its first batch is on the device. That is done twice, because the first
start checks every file. The process then selects once, with the scoring pass replaced by zeros, and the live
per-example arrays are counted.
"""

import argparse
import contextlib
import gc
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from PIL import Image

from benchmarks.timing import describe_hardware, print_header, print_row
from ec_jax.main import run_training_command
from ec_jax.training import stage_loop
from ec_jax.training.epoch_loop import Trainer
from ec_jax.training.scoring import Scorer
from ec_jax.training.state import StageResult

_NUM_CLASSES = 1000


def write_dataset(root: Path, size: int) -> None:
    """Writes `size` files in ImageNet's layout. The files of a class are hard links to one JPEG."""
    for label in range(_NUM_CLASSES):
        directory = root / "train" / f"n{label:08}"
        directory.mkdir(parents=True)
        first_path = directory / f"{directory.name}_0.JPEG"
        Image.new("RGB", (32, 32), (label % 256, label // 4, 0)).save(first_path, "JPEG")
        for index in range(1, len(range(label, size, _NUM_CLASSES))):
            os.link(first_path, directory / f"{directory.name}_{index}.JPEG")


def _measure_state_megabytes(trainer: Trainer) -> float:
    """Returns the size of the live per-example arrays on the devices, plus those that training keeps on the host."""
    context = trainer.context
    run = trainer.run
    host_arrays = [context.loader.labels, context.validation, trainer.indices, run.removed_in, run.get_mark("cut")]
    gc.collect()
    padded_size = context.devices.pad_length(context.num_examples)
    device_arrays = [array for array in jax.live_arrays() if array.shape[:1] == (padded_size,)]
    later_round_bytes = 8 * context.num_examples  # Later rounds hold two more 32-bit columns.
    return (sum(array.nbytes for array in host_arrays + device_arrays) + later_round_bytes) / 1e6


def measure_run(data_directory: str, launch_time: float) -> None:
    """Prints the measurements as JSON and exits. It needs a new process, started at `launch_time`."""
    measurements: dict[str, float] = {}
    trainers: list[Trainer] = []
    scores: dict[str, Any] = {}
    apply_selection = stage_loop._apply_selection

    def load_first_batch(trainer: Trainer, _resumed: object) -> StageResult:
        trainers.append(trainer)
        state = trainer.create_state()
        with (
            mock.patch.object(trainer.context.progress, "add_examples", side_effect=InterruptedError),
            mock.patch.object(trainer.steps, "train_chunk", side_effect=lambda train_state, *_: train_state),
            contextlib.suppress(InterruptedError),
        ):
            trainer.train_epoch(state)
        measurements["seconds"] = time.time() - launch_time
        measurements["training"] = _measure_state_megabytes(trainer)
        return StageResult(state.best, state.selector, state.position._replace(epoch=1), ())

    def allocate_scores(scorer: Scorer, _weights: object, loader: Any, _indices: object, names: Any, **_: Any) -> Any:
        scores.update(scorer.allocate_signals(len(loader.labels), names))  # The reference keeps them alive.
        return scores

    def measure_selection(*arguments: Any) -> None:
        measurements["selection"] = _measure_state_megabytes(trainers[0])
        apply_selection(*arguments)
        print(json.dumps(measurements | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3}))
        sys.exit()

    with (
        tempfile.TemporaryDirectory() as workdir,
        mock.patch.object(Trainer, Trainer.fit.__name__, load_first_batch),
        mock.patch.object(Scorer, Scorer.score_examples.__name__, allocate_scores),
        mock.patch.object(stage_loop, apply_selection.__name__, measure_selection),
    ):
        overrides = f"--config.data.path={data_directory}", "--config.model.name=small_cnn"
        run_training_command(["--config=imagenet", f"--workdir={workdir}", *overrides])


def _measure_in_subprocess(directory: str) -> dict[str, float]:
    program = f"from benchmarks.scale import measure_run; measure_run({directory!r}, {time.time()})"
    environment = os.environ | {"EC_JAX_CACHE": f"{directory}/cache"}
    return json.loads(subprocess.check_output([sys.executable, "-c", program], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[12_812, 128_117, 1_281_167])
    args = parser.parse_args()
    print_header("Files", "First start", "Later starts", "Peak memory", "State in training", "State in selection")
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as directory:
            write_dataset(Path(directory), size)
            cold = _measure_in_subprocess(directory)
            warm = _measure_in_subprocess(directory)
        print_row(
            f"{size:,}",
            f"{cold['seconds']:.0f} s",
            f"{warm['seconds']:.0f} s",
            f"{max(cold['peak'], warm['peak']):,.0f} MB",
            f"{warm['training']:.1f} MB",
            f"{warm['selection']:.1f} MB",
        )
    print(describe_hardware())
