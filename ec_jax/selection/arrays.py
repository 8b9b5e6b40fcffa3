"""Argument conversion and validation, matmul precision and sharding for the selectors."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, get_origin

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

P = ParamSpec("P")
T = TypeVar("T")


def _convert_to_array(value: Any) -> np.ndarray | jax.Array:
    if isinstance(value, jax.Array):
        return value
    if hasattr(value, "detach"):  # NumPy rejects a tensor that requires gradients, is on a GPU or is bfloat16.
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    try:
        array = np.asarray(value)
    except (TypeError, RuntimeError):
        if not isinstance(value, Sequence):
            raise
        return jnp.asarray([_convert_to_array(item) for item in value])  # The items are such tensors, or tracers.
    if array.dtype == object:  # pandas returns this dtype for columns of mixed types.
        array = np.array(array.tolist())
    if not (array.dtype == bool or jnp.issubdtype(array.dtype, jnp.number)):
        raise ValueError("it contains text or missing values")
    return array


def _convert_argument(name: str, value: Any) -> Any:
    """Converts `value`, except for jax arrays, which keep their sharding, and scalars, strings and named tuples."""
    if isinstance(value, jax.Array | np.generic | int | float | str | None) or hasattr(type(value), "_fields"):
        return value
    try:
        array = _convert_to_array(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be read as an array of numbers: {str(error).rstrip('.')}.") from error
    return array if array.ndim else array.item()  # A scalar may be a static argument.


def convert_array_arguments(function: Callable[P, T]) -> Callable[P, T]:
    """Converts array-like arguments, such as lists and PyTorch tensors. A `Sequence` is converted item by item."""
    parameters = inspect.signature(function).parameters
    sequence_names = {name for name, spec in parameters.items() if get_origin(spec.annotation) is Sequence}

    def convert_value(name: str, value: Any) -> Any:
        if name in sequence_names:
            return [_convert_argument(name, item) for item in value]
        return _convert_argument(name, value)

    @functools.wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> T:
        converted = *map(convert_value, parameters, args), *args[len(parameters) :]
        return function(*converted, **{name: convert_value(name, value) for name, value in kwargs.items()})

    return call_function


def use_highest_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Runs `function` with full float32 matrix products. By default TPUs round inputs to 8 bits, and GPUs to 11."""

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return call_function


def jit_with_auto_axes(num_static: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Jits a function of `num_static` static arguments and then arrays, with `use_highest_precision`.

    The compiler chooses the shardings, even if the mesh of the first array has explicit axes. `jax.make_mesh` creates
    those by default, and JAX cannot sort or gather along them. On such a mesh, the results are replicated.
    """

    def jit_function(function: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(function)
        def call_function(*args: Any) -> T:
            bound_function = functools.partial(function, *args[:num_static])
            mesh = jax.typeof(args[num_static]).sharding.mesh
            if AxisType.Explicit not in mesh.axis_types:
                return function(*args)
            with jax.sharding.use_abstract_mesh(mesh):
                return jax.sharding.auto_axes(bound_function, out_sharding=PartitionSpec())(*args[num_static:])

        return jax.jit(use_highest_precision(call_function), static_argnums=range(num_static))

    return jit_function


def shard_first_axis(array: Array, like: Array) -> Array:
    """Shards the first axis of `array` over the mesh of `like`, if its length is a multiple of the mesh size."""
    mesh = jax.typeof(like).sharding.mesh
    if mesh.size <= 1 or len(array) % mesh.size:
        return array
    return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, PartitionSpec(mesh.axis_names)))


def plan_blocks(num_items: int, cpu_block_size: int, like: Array) -> tuple[int, int]:
    """Returns the number and size of equal blocks that cover `num_items` and divide evenly over the mesh of `like`.

    A CPU device gets at most `cpu_block_size` items per block, to fit its cache. An accelerator gets 8 times as many,
    to amortise the fixed overhead of a block.
    """
    num_devices = max(1, jax.typeof(like).sharding.mesh.size)
    items_per_device = cpu_block_size if jax.default_backend() == "cpu" else 8 * cpu_block_size
    num_blocks = math.ceil(num_items / (items_per_device * num_devices))
    return num_blocks, math.ceil(num_items / (num_blocks * num_devices)) * num_devices


@jax.jit
def _find_invalid_rows(features: Array, labels: Array, num_classes: int) -> tuple[Array, Array]:
    return ~jnp.isfinite(features).all(-1), ~((labels >= 0) & (labels < num_classes) & (labels == labels // 1))


def validate_inputs(features: ArrayLike, labels: ArrayLike, num_classes: int) -> tuple[Array, Array]:
    """Returns `features` as `float32[..., n, d]` and `labels` as `int32[..., n]`, or raises ValueError.

    Shapes are always checked. Values (finite features, labels in range) can be checked only outside `jax.jit`.
    """
    features = jnp.asarray(features, jnp.float32)
    labels = jnp.asarray(labels)
    if features.ndim < 2 or features.shape[:-1] != labels.shape or not features.size:
        raise ValueError(f"Expected features [n, d] and labels [n], got {features.shape} and {labels.shape}.")
    if num_classes < 2:
        raise ValueError(f"num_classes must be >= 2, got {num_classes}.")
    messages = "features are NaN or infinite", f"labels are not integers from 0 to {num_classes - 1}"
    masks = _find_invalid_rows(features, labels.astype(jnp.float32), num_classes)
    for message, invalid in zip(messages, masks, strict=True):
        if not isinstance(invalid, jax.core.Tracer) and invalid.is_fully_addressable and invalid.any():
            indices = np.argwhere(np.asarray(invalid))[:10]
            raise ValueError(f"{message} in rows {(indices[:, 0] if invalid.ndim == 1 else indices).tolist()}.")
    return features, labels.astype(jnp.int32)
