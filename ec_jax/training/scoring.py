"""Running a recipe's model over examples, in inference mode, and collecting signals."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ec_jax.data import batch_inference
from ec_jax.data.batch import Batch
from ec_jax.data.device_loader import DeviceLoader
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.models import Outputs
from ec_jax.recipes import Recipe, gradients, signals
from ec_jax.recipes.signals import Signals
from ec_jax.runtime.compiling import AsyncCompiledFunction, get_fast_compile_options
from ec_jax.runtime.sharding import Devices, PyTree, to_abstract_arrays
from ec_jax.runtime.streams import draw_key_data

FORWARD = "forward"
"""The pass that computes all signals except those of `gradients.SIGNALS`, which need one pass each."""


class Scorer:
    """Computes signals for any examples of any split.

    The programs that contain the model depend on the batch shape and not on the split, so they compile only once.
    """

    def __init__(
        self, recipe: Recipe, preprocessing: Preprocessing, devices: Devices, train_size: int, evaluation_size: int
    ) -> None:
        self._recipe = recipe
        self._preprocessing = preprocessing
        self._devices = devices
        self._train_size = train_size
        self._evaluation_size = evaluation_size
        jit = functools.partial(jax.jit, out_shardings=devices.by_example)
        fast_jit = functools.partial(jit, compiler_options=get_fast_compile_options(devices.platform))
        self.allocate_signals = fast_jit(self.create_zero_signals, static_argnums=(0, 1))
        self._record_signals = fast_jit(signals.record_signals, donate_argnums=0)
        self.score_batch, self._score_batch_unoptimised = (
            AsyncCompiledFunction(transform(self._score_batch, static_argnums=0), 1, lambda _, *inputs: inputs)
            for transform in (jit, fast_jit)
        )

    @functools.cached_property
    def weight_shapes(self) -> PyTree:
        return self._recipe.infer_weight_shapes()

    def compute_signals(self, outputs: Outputs, labels: Array) -> Signals:
        """Computes the standard signals and the recipe's from the `outputs` of a batch."""
        return signals.compute_standard_signals(outputs, labels) | self._recipe.measure(outputs, labels)

    @functools.cached_property
    def _signal_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        shape = self._preprocessing.shape

        def score_one_example(weights: PyTree) -> Signals:
            outputs = self._recipe.predict(weights, jnp.zeros((1, *shape)))
            return self.compute_signals(outputs, jnp.zeros(1, int)) | gradients.create_zero_signals(shape)

        return jax.eval_shape(score_one_example, self.weight_shapes)

    def create_zero_signals(self, num_examples: int, names: tuple[str, ...]) -> Signals:
        """Returns all-zero signals for a split. `allocate_signals` is the compiled, sharded version."""
        size = self._devices.pad_length(num_examples)
        shapes = self._signal_shapes
        return {name: jnp.zeros((size, *shapes[name].shape[1:]), shapes[name].dtype) for name in names}

    def _score_batch(self, kind: str, weights: PyTree, batch: Batch, view_key: Array | None) -> Signals:
        if view_key is None:
            inputs = self._preprocessing.normalise_inputs(batch.images)
        else:
            key = jax.random.fold_in(jax.random.wrap_key_data(view_key), batch.rows[0])
            inputs = self._preprocessing.make_weak_view(key, batch.images)
        if kind == FORWARD:
            return self.compute_signals(self._recipe.predict(weights, inputs), batch.labels)
        return {kind: gradients.SIGNALS[kind](self._recipe.predict, weights, inputs, batch.labels)}

    def _plan_passes(self, names: Iterable[str], use_views: bool) -> tuple[int, list[str]]:
        """Returns the batch size and the kinds of pass that compute the signals `names`."""
        kinds = sorted({name if name in gradients.SIGNALS else FORWARD for name in names})
        # Gradients need as much memory as training. Views depend on the batches, and train.eval_batch_size must not
        # change a result.
        return self._evaluation_size if kinds == [FORWARD] and not use_views else self._train_size, kinds

    def _get_program(self, kind: str, fast_compile: bool) -> AsyncCompiledFunction:
        return self._score_batch_unoptimised if fast_compile and kind != FORWARD else self.score_batch

    def start_compiling(self, names: Iterable[str], *, fast_compile: bool = False) -> None:
        """Starts compiling, in the background, the programs that `score_examples` needs for `names`."""
        size, kinds = self._plan_passes(names, use_views=False)
        weights = to_abstract_arrays(self.weight_shapes, self._devices.replicated)
        fields = (self._preprocessing.shape, self._preprocessing.dtype), ((), np.int32), ((), np.int32), ((), np.bool)
        batch = Batch._make([*(jax.ShapeDtypeStruct((size, *shape), dtype) for shape, dtype in fields), {}])
        batch = to_abstract_arrays(batch, self._devices.by_example)
        for kind in kinds:
            self._get_program(kind, fast_compile).start_compiling(kind, weights, batch, None)

    def score_examples(
        self,
        weights: PyTree,
        loader: DeviceLoader,
        indices: np.ndarray,
        names: tuple[str, ...],
        view_rng: np.random.RandomState | None = None,
        *,
        fast_compile: bool = False,
    ) -> Signals:
        """Runs the model with `weights` once on each example in `indices`, `int[m]`, of the split in `loader`.

        `names` are standard signals, the recipe's, or those of `gradients.SIGNALS`. With `view_rng`, training views
        are scored in place of the plain images. `fast_compile` skips optimising gradient programs, which does not pay
        if they seldom run. Returns arrays over the whole split, sharded by example, with zeros outside `indices`.
        """
        size, kinds = self._plan_passes(names, use_views=view_rng is not None)
        view_key = None if view_rng is None else self._devices.put_arrays(draw_key_data(view_rng))
        scores = self.allocate_signals(len(loader.labels), names)

        def record_batch(batch: Batch) -> Signals:
            batch_signals: Signals = {}
            for kind in kinds:
                batch_signals |= self._get_program(kind, fast_compile)(kind, weights, batch, view_key)
            return self._record_signals(scores, batch, batch_signals)

        for updated in batch_inference.map_batches(record_batch, loader, indices, size, view_rng):
            scores = updated
        return scores
