"""Images per second from 500 x 375 JPEGs, against a PyTorch DataLoader. Both have one worker per core.

PyTorch's workers decode with Pillow, take a random resized crop, flip and normalise. ec_jax's deliver uint8 batches to
the device, which flips and normalises them; here that device is a CPU, and its work is timed too. The images are crops
of scikit-learn's two sample images, unless --directory gives class directories.
"""

import argparse
import random
import tempfile
from pathlib import Path

import jax
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks import workloads
from benchmarks.timing import describe_hardware, time_interleaved
from ec_jax import load_config, runtime
from ec_jax.data import convert, readers
from ec_jax.data.device_loader import DeviceLoader
from ec_jax.data.images.decoding import CropSpec
from ec_jax.data.images.workers import IMAGES_FOR_PROCESSES, acquire_pool, resolve_worker_count
from ec_jax.data.task import Task, prepare_task
from ec_jax.runtime.sharding import Devices

_BATCH_SIZE = 64


class PillowImages(Dataset):
    """Makes the same calls as torchvision's standard training transform."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self.crop_spec = CropSpec((224, 224, 3), 0.08)
        self.mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
        self.std = torch.tensor([0.229, 0.224, 0.225])[:, None, None]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        image = Image.open(self.paths[index]).convert("RGB")
        top, bottom, left, right = self.crop_spec.compute_box(image.height, image.width, random.getrandbits(32))
        image = image.crop((left, top, right, bottom)).resize((224, 224), Image.Resampling.BILINEAR)
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
        return pixels.float().div(255).sub_(self.mean).div_(self.std)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=4096)
    parser.add_argument("--directory", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    runtime.configure()
    devices = Devices.create_mesh(1)
    num_workers = resolve_worker_count(-1)

    # Both loaders keep their worker processes between epochs, as they do in training.
    with tempfile.TemporaryDirectory() as temporary_directory, acquire_pool(-1, IMAGES_FOR_PROCESSES):
        directory = args.directory or Path(temporary_directory, "files")
        if not args.directory:
            workloads.write_photographs(directory, args.images)
        config = load_config("imagenet", ["--config.data.name=image_folder", f"--config.data.path={directory}"])
        file_task = prepare_task(config)
        record_directory = convert.resolve_output_directory(temporary_directory, "images")
        convert.convert_dataset(readers.read_dataset(config.data), record_directory)
        config.data.update(name="tfds:images", path=temporary_directory)
        record_task = prepare_task(config)
        size = len(file_task.validation)
        augment_images = jax.jit(lambda images: file_task.preprocessing.make_weak_view(jax.random.key(0), images[0]))

        def load_epoch(task: Task, *, normalise: bool) -> None:
            schedule = workloads.make_crop_schedule(np.random.permutation(size), _BATCH_SIZE)
            for chunk in DeviceLoader(task.train.inputs, task.train.labels, devices).iterate_chunks(schedule):
                jax.block_until_ready(augment_images(chunk.images) if normalise else chunk.images)

        images = PillowImages([directory / name for name in file_task.train.ids])
        torch_loader = DataLoader(
            images, _BATCH_SIZE, True, num_workers=num_workers, persistent_workers=True, multiprocessing_context="spawn"
        )
        functions = {
            "ec_jax, files": lambda: load_epoch(file_task, normalise=False),
            "ec_jax, ArrayRecord": lambda: load_epoch(record_task, normalise=False),
            "ec_jax, files, normalised": lambda: load_epoch(file_task, normalise=True),
            "PyTorch": lambda: sum(len(batch) for batch in torch_loader),
        }
        timings = time_interleaved(functions, args.repeats)

    print(f"{describe_hardware()}; {size:,} images, {num_workers} workers")
    for name, timing in timings.items():
        speedup = timings["PyTorch"].median / timing.median
        print(f"{name:26} {timing}; {size / timing.median / num_workers:.0f} images/s per core, {speedup:.2f}x")
