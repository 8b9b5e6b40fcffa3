"""The setup of one stage: its examples, compiled programs, initial state and batch order."""

import math
from typing import Any

import numpy as np
from jax import Array

from ec_jax.data.batch import count_batches, plan_batches
from ec_jax.data.device_loader import BatchSchedule
from ec_jax.recipes.optimizer import StepCounter
from ec_jax.recipes.signals import Signals
from ec_jax.runtime.sharding import PyTree, fetch_arrays, to_abstract_arrays
from ec_jax.runtime.streams import create_rng, draw_key_data
from ec_jax.stages import SelectorContext
from ec_jax.training.backbone import insert_backbone
from ec_jax.training.context import TrainingContext
from ec_jax.training.scoring import FORWARD
from ec_jax.training.state import Position, RunState, StageState


class StageContext:
    """The values that are constant during stage `run.position.stage`, and those derived from them."""

    def __init__(self, context: TrainingContext, run: RunState) -> None:
        self.context = context
        self.run = run
        self.stage = context.stages[run.position.stage]
        self.steps = context.get_compiled_steps(self.stage)
        self.selector = context.get_compiled_selector(self.stage)
        is_train = ~context.validation
        keep = is_train & (run.removed_in == 0)
        self.indices = np.flatnonzero(is_train if self.stage.sees_removed else keep).astype(np.int32)
        self.steps_per_epoch = count_batches(len(self.indices), self.steps.sizes.train)
        self._is_small = math.prod(context.loader.inputs.shape) < 2**20
        *per_example, held_out = context.devices.put_examples((context.loader.labels, is_train, keep, ~is_train))
        scalars = np.float32(run.noise_rate or 0), np.float32(0), context.validation.sum()
        noise_rate, *validation = context.devices.put_arrays(scalars)
        self.selector_context = SelectorContext._make([*per_example, noise_rate, context.key, *validation, held_out])

    def create_epoch_rng(self, name: str, position: Position) -> np.random.RandomState:
        return create_rng(self.context.seed, name, position.stage, position.epoch)

    def _get_init_arguments(self) -> tuple[Any, ...]:
        counter = StepCounter(*np.array([0, self.steps_per_epoch, self.stage.epochs], np.int32))
        key = draw_key_data(create_rng(self.context.seed, "weights", self.run.position.stage))
        return self.context.num_examples, self.stage.signals, *self.context.devices.put_arrays((key, counter))

    def start_compiling(self) -> None:
        """Starts compiling the stage's large programs, so that one compiles while the next is traced."""
        devices = self.context.devices
        arguments = self._get_init_arguments()
        selector_state = self.selector.init.eval_shape(devices.pad_length(self.context.num_examples))
        advice = self.selector.advise.eval_shape(selector_state, self.selector_context)
        state = to_abstract_arrays(self.steps.init_state.jitted.eval_shape(*arguments), devices.replicated)
        state = state._replace(**to_abstract_arrays({"evidence": state.evidence, "advice": advice}, devices.by_example))
        for chunk in self.context.loader.get_abstract_chunks(self.plan_epoch(self.run.position)):
            self.steps.train_chunk.start_compiling(state, self.context.loader.resident, chunk)
        self.steps.init_state.start_compiling(*arguments)
        if not self.stage.pretrains:
            self.steps.scorer.start_compiling([FORWARD])
            self.steps.scorer.start_compiling(self.stage.selector.scored, fast_compile=self._is_small)

    def create_state(self) -> StageState:
        """Initialises the networks, the optimiser and the selector."""
        devices = self.context.devices
        train = self.steps.init_state(*self._get_init_arguments())
        weights = train.learner.weights
        selector_state = self.selector.init(devices.pad_length(self.context.num_examples))
        if self.stage.continues and self.run.model:
            weights = self.steps.copy_weights(self.steps.load_weights(self.run.model))
        elif self.run.backbone:
            pretrained = insert_backbone(self.run.backbone, fetch_arrays(weights))
            weights = self.steps.copy_weights(devices.put_arrays(pretrained))
        advice = self.selector.advise(selector_state, self.selector_context)
        train = train._replace(learner=train.learner._replace(weights=weights), advice=advice)
        state = StageState(train, self.steps.copy_weights(weights), selector_state, self.run.position, self.run.metrics)
        return devices.synchronize_cpu_devices(state)

    def plan_epoch(self, position: Position) -> BatchSchedule:
        """Returns the batches from `position` to the end of its epoch."""
        order = self.create_epoch_rng("order", position).permutation(self.indices)
        plan = plan_batches(order, self.steps.sizes.train)
        schedule = BatchSchedule(plan, self.steps.sizes.steps_per_dispatch, position.step)
        if self.context.loader.resident is not None:
            return schedule
        settings = self.context.settings
        is_early = position.epoch + 1 <= settings.early_fraction * self.stage.epochs
        schedule = schedule.with_crop_seeds(self.create_epoch_rng("crops", position))
        return schedule._replace(image_size=settings.early_image_size if is_early else 0)

    def prefetch_batches(self, position: Position) -> None:
        """Queues this epoch, its validation and the next epoch for loading, so that none begins with a wait."""
        loader = self.context.loader
        loader.prefetch_schedule(self.plan_epoch(position))
        if not self.stage.pretrains:
            plan = plan_batches(np.flatnonzero(self.context.validation), self.steps.sizes.evaluation)
            loader.prefetch_schedule(BatchSchedule(plan))
        if position.epoch + 1 < self.stage.epochs:
            loader.prefetch_schedule(self.plan_epoch(position._replace(epoch=position.epoch + 1, step=0)))

    def score_examples(self, weights: PyTree, mask: Array, names: tuple[str, ...]) -> Signals:
        """Computes the signals `names` of the examples in `mask`, for the selector at the end of the stage."""
        fast_compile = self._is_small and set(names) <= set(self.stage.selector.scored)
        indices = np.flatnonzero(fetch_arrays(mask))
        return self.steps.scorer.score_examples(weights, self.context.loader, indices, names, fast_compile=fast_compile)
