"""Builds data sets, tasks and loaders for the tests of `ec_jax.data`."""

import sys

import numpy as np
import pytest

from ec_jax import config_files
from ec_jax.data import readers
from ec_jax.data.batch import plan_batches
from ec_jax.data.device_loader import BatchSchedule, DeviceLoader
from ec_jax.data.task import prepare_task
from ec_jax.runtime.sharding import Devices
from tests import toy

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="Other systems decode on threads.")

IMAGES = np.random.default_rng(0).integers(256, size=(24, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(24) % 10
STREAMED = {"data__name": "image_folder", "data__image_size": 8, "augment__min_area": 0.3, "augment__shift": 0}


def read_dataset(name, path, **settings):
    config = config_files.load_config("npz")
    config.data.update(name=name, path=str(path), **settings)
    return readers.read_dataset(config.data)


def prepare_image_task(root, *overrides):
    settings = f"data.path={root}", "data.image_size=16", *overrides
    return prepare_task(config_files.load_config("image_folder", [f"--config.{setting}" for setting in settings]))


def make_streaming_loader(path, num_devices=1, **changes):
    split = prepare_task(toy.make_config(path, noise__kind="none", **STREAMED | changes)).train
    return DeviceLoader(split.inputs, split.labels, Devices.create_mesh(num_devices))


def make_schedule(rows, batch_size):
    return BatchSchedule(plan_batches(rows, batch_size))
