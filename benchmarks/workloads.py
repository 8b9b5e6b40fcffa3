"""Synthetic inputs, input file readers and training-loop drivers that several benchmarks use."""

import io
import random
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from ec_jax.data.batch import plan_batches
from ec_jax.data.device_loader import BatchSchedule
from ec_jax.data.images import decoding
from ec_jax.data.task import prepare_task
from ec_jax.runtime.progress import Progress
from ec_jax.runtime.sharding import Devices
from ec_jax.runtime.streams import create_rng
from ec_jax.training.build import build_stages
from ec_jax.training.context import TrainingContext
from ec_jax.training.epoch_loop import Trainer
from ec_jax.training.outputs.store import NullStore
from ec_jax.training.state import RunState

PACKED_CIFAR10 = "the directory that `python -m benchmarks prepare cifar10` writes"
_NOISE_RATE = 0.4
_DISTINCT_PHOTOGRAPHS = 1024


def make_clusters(size: int, num_classes: int, width: int = 384) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns Gaussian features `[size, width]`, labels with 40% symmetric noise, and the true labels."""
    rng = np.random.default_rng(0)
    true_labels = rng.integers(num_classes, size=size)
    centres = 0.4 * rng.standard_normal((num_classes, width))
    # Aligned to 64 bytes, so that jax does not copy the array and peak memory counts it once.
    buffer = np.empty(size * width + 16, np.float32)
    offset = -buffer.ctypes.data % 64 // 4
    features = buffer[offset : offset + size * width].reshape(size, width)
    for indices in np.array_split(np.arange(size), 200):
        features[indices] = centres[true_labels[indices]] + rng.standard_normal((len(indices), width), np.float32)
    is_wrong = rng.random(size) < _NOISE_RATE
    wrong_labels = (true_labels + rng.integers(1, num_classes, size)) % num_classes
    return features, np.where(is_wrong, wrong_labels, true_labels), true_labels


def make_images(size: int, side: int = 32, channels: int = 3, num_classes: int = 10) -> dict[str, np.ndarray]:
    """Returns noise images whose brightness grows with the label. Step time does not depend on image content."""
    labels = np.arange(size) % num_classes
    noise = np.random.default_rng(0).integers(128, size=(size, side, side, channels), dtype=np.uint8)
    brightness = (labels * 127 // num_classes).astype(np.uint8)
    return {"images": noise + brightness[:, None, None, None], "labels": labels}


def write_photographs(directory: Path, count: int) -> None:
    """Writes class directories of 500 x 375 crops of scikit-learn's two sample images; at most 1,024 are distinct."""
    from sklearn.datasets import load_sample_images

    originals = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    rng = random.Random(0)
    for index in range(count):
        path = directory / f"{index % 2}/{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if index < _DISTINCT_PHOTOGRAPHS:
            left = rng.randrange(140)
            top = rng.randrange(52)
            originals[index % 2].crop((left, top, left + 500, top + 375)).save(path, quality=90)
        else:
            shutil.copyfile(path.with_stem(str(index % _DISTINCT_PHOTOGRAPHS)), path)


def create_trainer(
    config: ConfigDict, arrays: dict[str, np.ndarray] | None, devices: Devices, stage_index: int = 0
) -> Trainer:
    """Returns the product's `Trainer` at the start of a stage, on `arrays` or, if that is None, on `config.data`."""
    task = prepare_task(config, arrays)
    stages = build_stages(config, task.preprocessing, task.num_classes, _NOISE_RATE, devices.platform)
    context = TrainingContext(config, task, [stages[stage_index]], NullStore(), devices, Progress(quiet=True))
    return Trainer(context, RunState.create_initial(len(task.validation), _NOISE_RATE))


def make_epoch_runner(trainer: Trainer, *, validate: bool = True) -> Callable[[], object]:
    """Returns a function that trains the next epoch and, if `validate`, runs validation and the selector."""
    state = trainer.create_state()

    def run_epoch() -> object:
        nonlocal state
        state = trainer.train_epoch(state)
        if validate:
            state = trainer.validate_epoch(state)[0]
        return state

    return run_epoch


def make_crop_schedule(indices: np.ndarray, batch_size: int) -> BatchSchedule:
    """Returns a schedule that loads random crops of the examples `indices`, in that order."""
    return BatchSchedule(plan_batches(indices, batch_size)).with_crop_seeds(create_rng(0, "crops"))


def encode_jpeg(image: Image.Image, quality: int = 90) -> bytes:
    """Returns `image` as the content of an RGB JPEG file."""
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def read_packed_jpegs(path: Path) -> list[bytes]:
    """Reads an .npz file in which JPEG `i` is `data[offsets[i]:offsets[i + 1]]`."""
    with np.load(path) as saved:
        return [content.tobytes() for content in np.split(saved["data"], saved["offsets"][1:-1])]


def write_class_directories(directory: Path, jpegs: Iterable[bytes], labels: Iterable[object]) -> None:
    """Writes `directory/LABEL/INDEX.jpg` for the first `len(labels)` of `jpegs`."""
    for index, (content, label) in enumerate(zip(jpegs, labels, strict=False)):
        path = directory / f"{label}/{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def read_cifar10n(directory: Path) -> dict[str, np.ndarray]:
    """Returns the arrays of a `PACKED_CIFAR10` directory, with CIFAR-10N's worst human labels."""

    def decode_split(split: str) -> np.ndarray:
        jpegs = read_packed_jpegs(directory / f"cifar10_{split}_jpeg.npz")
        return np.stack([decoding.decode_image(content, decoding.CropSpec((32, 32, 3))) for content in jpegs])

    label_sets = np.load(directory / "cifar10_labels.npz")
    return {
        "images": decode_split("train"),
        "labels": label_sets["human_worst"],
        "true_labels": label_sets["true"],
        "test_images": decode_split("test"),
        "test_labels": np.load(directory / "cifar10_test_jpeg.npz")["labels"],
    }
