"""The compiled programs that initialise and train a recipe."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from ec_jax.data.batch import Batch
from ec_jax.data.device_loader import BatchChunk
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.recipes import Learner, Recipe, gradients, signals
from ec_jax.recipes.optimizer import StepCounter
from ec_jax.recipes.signals import Signals
from ec_jax.runtime.compiling import AsyncCompiledFunction, get_fast_compile_options
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.sharding import Devices, PyTree
from ec_jax.runtime.trees import Arrays, unflatten_tree
from ec_jax.stages import Selector, SelectorContext, Verdict
from ec_jax.training.scoring import Scorer

_SATURATING_BATCH_SIZE = 256
"""With this many examples on each device, a step takes longer than the host needs to dispatch it."""


class Batching(NamedTuple):
    """The sizes of batches, over all devices, and the number of steps in each compiled call."""

    train: int
    evaluation: int
    steps_per_dispatch: int


def check_batch_size(size: int, name: str, devices: Devices) -> None:
    """Raises `UserError` unless `size`, the value of `name`, is a multiple of the device count."""
    if size % devices.count:
        raise UserError(
            f"{name}={size} cannot be split over {devices.count} devices. "
            f"Use a multiple of {devices.count}, such as {devices.pad_length(size)}."
        )


def choose_batching(config: ConfigDict, devices: Devices, *, resident: bool) -> Batching:
    """Returns the config's sizes, with those that are 0 chosen for the hardware."""
    train = config.train
    # Several steps in one call help only an accelerator with small batches of resident data. Anywhere else the loop
    # is one more program to compile. XLA also runs loops slowly on a CPU, and streamed batches would wait in memory.
    min_size = _SATURATING_BATCH_SIZE * devices.count if resident and devices.platform != "cpu" else 0
    evaluation = train.eval_batch_size or max(train.batch_size, min_size)
    steps_per_dispatch = train.steps_per_dispatch or (16 if train.batch_size < min_size else 1)
    return Batching(train.batch_size, devices.pad_length(evaluation), steps_per_dispatch)


class TrainState(NamedTuple):
    """The state that a train step updates."""

    learner: Learner
    evidence: Signals
    """The signals of each example, from the last step that saw it."""
    advice: Signals
    """Per-example inputs from the selector, for `Batch.advice`."""
    key: Array
    """Raw key data, fixed for the stage. Each step folds its number in."""
    clock: StepCounter
    loss_sum: Array
    """The sum over this epoch's examples so far."""


class CompiledSteps:
    """A recipe, compiled for a mesh. No shape in it depends on how many examples are kept."""

    def __init__(self, recipe: Recipe, preprocessing: Preprocessing, devices: Devices, sizes: Batching) -> None:
        self.recipe = recipe
        self.devices = devices
        self.sizes = sizes
        self.scorer = Scorer(recipe, preprocessing, devices, sizes.train, sizes.evaluation)
        sharding = TrainState._make([devices.replicated] * len(TrainState._fields))
        sharding = sharding._replace(evidence=devices.by_example, advice=devices.by_example)  # type: ignore[arg-type]
        options = get_fast_compile_options(devices.platform)
        init = jax.jit(self._init_state, static_argnums=(0, 1), out_shardings=sharding, compiler_options=options)
        self.init_state = AsyncCompiledFunction(init, num_static=2)
        self.train_chunk = AsyncCompiledFunction(
            jax.jit(self._train_chunk, donate_argnums=0, out_shardings=sharding),
            varying=lambda state, resident, chunk: (state.evidence, state.advice, resident, chunk),
        )
        self.copy_weights = jax.jit(functools.partial(jax.tree.map, jnp.copy), out_shardings=devices.replicated)

    def _init_state(self, num_examples: int, names: tuple[str, ...], key: Array, clock: StepCounter) -> TrainState:
        init_key, step_key = jax.random.split(jax.random.wrap_key_data(key))
        names = tuple(name for name in names if name not in gradients.SIGNALS)
        evidence = self.scorer.create_zero_signals(num_examples, names)
        return TrainState(self.recipe.init(init_key), evidence, {}, jax.random.key_data(step_key), clock, jnp.zeros(()))

    def load_weights(self, arrays: Arrays) -> PyTree:
        """Transfers saved weights to the devices."""
        return self.devices.put_arrays(unflatten_tree(arrays, self.scorer.weight_shapes))

    def _train_chunk(self, state: TrainState, resident: Array, chunk: BatchChunk) -> TrainState:
        if len(chunk.rows) == 1:
            return self._train_step(state, chunk.get_first_batch(resident))
        state, _ = jax.lax.scan(lambda state, x: (self._train_step(state, x.to_batch(resident)), None), state, chunk)
        return state

    def _train_step(self, state: TrainState, batch: Batch) -> TrainState:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.clock.step)
        advice = {name: values[batch.rows] for name, values in state.advice.items()}
        learner, result = self.recipe.step(state.learner, batch._replace(advice=advice), state.clock, key)
        batch_signals = self.scorer.compute_signals(result.outputs, batch.labels)
        return state._replace(
            learner=learner,
            evidence=signals.record_signals(state.evidence, batch, batch_signals),
            clock=state.clock._replace(step=state.clock.step + 1),
            loss_sum=state.loss_sum + result.loss * len(batch.rows),
        )


class CompiledSelector:
    """The functions of a selector that run in every epoch, compiled for a mesh."""

    def __init__(self, selector: Selector, devices: Devices) -> None:
        def compute_advice(state: PyTree, context: SelectorContext) -> Signals:
            # Train steps donate these arrays, so they must not alias the selector's state.
            return jax.tree.map(jnp.copy, selector.advise(state, context))

        def update_state(*arguments: PyTree) -> tuple[PyTree, Verdict]:
            assert selector.observe is not None
            return selector.observe(*arguments)

        options = get_fast_compile_options(devices.platform)
        self.init = jax.jit(selector.init, static_argnums=0, out_shardings=devices.by_example, compiler_options=options)
        self.observe = jax.jit(update_state, donate_argnums=0, out_shardings=(devices.by_example, devices.replicated))
        self.advise = jax.jit(compute_advice, out_shardings=devices.by_example)
