"""The values that are constant throughout a run's training."""

import functools

import jax
import numpy as np
from ml_collections import ConfigDict

from ec_jax.data.device_loader import DeviceLoader
from ec_jax.data.task import Task
from ec_jax.runtime.progress import Progress
from ec_jax.runtime.sharding import Devices
from ec_jax.stages import Stage
from ec_jax.training.outputs.store import NullStore, RunStore
from ec_jax.training.step import CompiledSelector, CompiledSteps, choose_batching


class TrainingContext:
    """Everything that the training loop can access. It holds neither the true labels nor a test split."""

    def __init__(
        self,
        config: ConfigDict,
        task: Task,
        stages: list[Stage],
        store: RunStore | NullStore,
        devices: Devices,
        progress: Progress,
    ) -> None:
        self.seed: int = config.seed
        self.key = jax.random.wrap_key_data(devices.put_arrays(np.array([0, config.seed], np.uint32)))
        self.settings: ConfigDict = config.train
        self.stages = stages
        self.store = store
        self.devices = devices
        self.progress = progress
        self.validation = task.validation
        self.num_examples = len(task.validation)
        self.num_classes = task.num_classes
        self.loader = DeviceLoader(task.train.inputs, task.train.labels, devices)
        self._preprocessing = task.preprocessing
        self._sizes = choose_batching(config, devices, resident=self.loader.resident is not None)
        self._create_steps = functools.cache(CompiledSteps)
        self._create_selector = functools.cache(CompiledSelector)

    def get_compiled_steps(self, stage: Stage) -> CompiledSteps:
        """Returns a stage's compiled steps. Stages with the same recipe and batch size share them."""
        sizes = self._sizes._replace(train=stage.batch_size or self._sizes.train)
        return self._create_steps(stage.recipe, self._preprocessing, self.devices, sizes)

    def get_compiled_selector(self, stage: Stage) -> CompiledSelector:
        return self._create_selector(stage.selector, self.devices)
