"""The model interface of the training loop, and its implementation for Linen modules."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
from jax import Array

from ec_jax.runtime.trees import Arrays

PyTree = Any

_OTHER_COLLECTIONS = "_collections"


class Outputs(NamedTuple):
    """The outputs of a model for one batch."""

    logits: Array
    """`float32[batch, classes]`."""
    features: Array
    """`float32[batch, width]`, the input of the last layer."""
    details: Any = None
    """Auxiliary arrays, read only by the recipe that built the model."""


class Model(NamedTuple):
    """A network as two pure functions, independent of the library that defines it.

    The optimiser updates `params`. `state`, such as the running statistics of batch normalisation, is opaque to the
    training loop, which stores it and passes it back. Both are pytrees of arrays.

    >>> import jax
    >>> def init(key, inputs):
    ...     return {"kernel": 0.01 * jax.random.normal(key, (inputs.shape[1], 10))}, {}
    >>> def apply(params, state, inputs, *, train, key):
    ...     return inputs @ params["kernel"], state
    >>> linear = Model(init, apply)
    """

    init: Callable[[Array, Array], tuple[PyTree, PyTree]]
    """`init(key, inputs)` returns the `params` and `state` of a new network. `inputs` is a batch of one."""
    apply: Callable[..., tuple[Any, PyTree]]
    """`apply(params, state, inputs, train=, key=)` returns the outputs and the new state.

    The outputs are logits `[batch, classes]`, or logits and features `[batch, width]`. With `train=False`, `key` is
    None and no example may affect another.
    """


class PretrainedSpec(NamedTuple):
    """The format and input normalisation of an architecture's pretrained weights."""

    convert_weights: Callable[[Arrays], Arrays]
    """Converts safetensors arrays to parameters keyed by dotted name, such as `stem.kernel`, omitting the head."""
    requirements: str
    """The config values that the weights require, as a sentence for error messages."""
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    """With `std`, the per-channel input normalisation on a scale of 0 to 255. The defaults are ImageNet's."""
    std: tuple[float, ...] = (58.395, 57.12, 57.375)


def wrap_linen_module(module: nn.Module) -> Model:
    """Wraps a Linen `module` that is called as `module(inputs, train)`."""

    def extract_state(variables: Any) -> PyTree:
        # The checkpoint format has the batch statistics at the top level.
        others = {name: tree for name, tree in variables.items() if name not in ("params", "batch_stats")}
        return dict(variables.get("batch_stats", {})) | ({_OTHER_COLLECTIONS: others} if others else {})

    def init(key: Array, inputs: Array) -> tuple[PyTree, PyTree]:
        variables = module.init(key, inputs, False)
        return variables.get("params", {}), extract_state(variables)

    def apply(params: PyTree, state: PyTree, inputs: Array, *, train: bool, key: Array | None) -> tuple[Any, PyTree]:
        statistics = dict(state)
        collections = statistics.pop(_OTHER_COLLECTIONS, {}) | {"batch_stats": statistics}
        variables = {"params": params} | collections
        if key is None:
            return module.apply(variables, inputs, train), state
        outputs, updated = module.apply(variables, inputs, train, mutable=list(collections), rngs={"dropout": key})
        return outputs, extract_state(updated)

    return Model(init, apply)


def with_head(model: Model, head: nn.Module) -> Model:
    """Appends `head`, a Linen module from `Outputs` to `Outputs`, to `model`.

    The parameters of `head` are merged with those of `model`. Their names must start with `head`, so that loading
    pretrained weights skips them.
    """

    def init(key: Array, inputs: Array) -> tuple[PyTree, PyTree]:
        params, state = model.init(key, inputs)
        outputs, _ = model.apply(params, state, inputs, train=False, key=None)
        return params | head.init(key, outputs)["params"], state

    def apply(params: PyTree, state: PyTree, inputs: Array, **kwargs: Any) -> tuple[Any, PyTree]:
        outputs, state = model.apply(params, state, inputs, **kwargs)
        return head.apply({"params": params}, outputs), state

    return Model(init, apply)
