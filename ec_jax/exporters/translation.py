"""Translates a batched function from jax primitives to ONNX operators."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn

from ec_jax.exporters.graph import Graph, Tensor
from ec_jax.runtime.errors import UserError

_TRACE_BATCH_SIZE = 100_003
"""A prime, so that its multiples identify the dynamic dimensions. jax's symbolic sizes fail where models call `len`."""
_CALL_PRIMITIVES = "jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"
_IDENTITY_PRIMITIVES = "copy", "copy_p", "name", "optimization_barrier", "sharding_constraint", "stop_gradient"
_ELEMENTWISE_OPS = {
    "abs": "Abs", "add": "Add", "and": "And", "cos": "Cos", "div": "Div", "eq": "Equal", "erf": "Erf", "exp": "Exp",
    "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less",
    "max": "Max", "min": "Min", "mul": "Mul", "neg": "Neg", "not": "Not", "or": "Or", "pow": "Pow", "sign": "Sign",
    "sin": "Sin", "sqrt": "Sqrt", "sub": "Sub", "tanh": "Tanh",
}  # fmt: skip


class _Node(NamedTuple):
    """One equation of a jaxpr, with its parameters as attributes. An input is a `Tensor` or a constant array."""

    graph: Graph
    batch_size: Tensor
    """`int64[1]`."""
    inputs: list[Any]
    equation: JaxprEqn

    @property
    def x(self) -> Tensor:
        return self.graph.to_tensor(self.inputs[0])

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        return [variable.aval.shape for variable in self.equation.invars]  # type: ignore[attr-defined]

    @property
    def output(self) -> Any:
        return self.equation.outvars[0].aval

    def __getattr__(self, name: str) -> Any:
        return self.equation.params[name]

    def resolve_sizes(self, sizes: Sequence[int]) -> Any:
        """Converts traced `sizes` to those for the batch size at run time."""
        if not any(map(_is_dynamic, sizes)):
            return list(sizes)
        factors = [size // _TRACE_BATCH_SIZE if _is_dynamic(size) else 0 for size in sizes]
        return self.batch_size * factors + [0 if _is_dynamic(size) else size for size in sizes]

    def require_support(self, is_supported: bool) -> None:
        if not is_supported:
            raise UserError(
                f"The model uses jax's operation {self.equation.primitive.name!r} in a way that cannot be exported to "
                "ONNX. Build it from dense, convolution, normalisation, pooling and attention layers."
            )


def _is_dynamic(size: int) -> bool:
    return size > 0 and size % _TRACE_BATCH_SIZE == 0


def _reshape_operand(x: Any, shape: Sequence[int]) -> Any:
    if isinstance(x, np.ndarray):
        return x.reshape(shape)
    return x.apply_op("Reshape", [-1 if _is_dynamic(size) else size for size in shape])


def _transpose_operand(x: Any, order: Sequence[int]) -> Any:
    if list(order) == sorted(order):
        return x
    return x.transpose(order) if isinstance(x, np.ndarray) else x.apply_op("Transpose", perm=list(map(int, order)))


def _flatten_padding(pairs: Sequence[Sequence[int]]) -> list[int]:
    return [int(pair[end]) for end in (0, 1) for pair in pairs]


def _translate_reshape(node: _Node) -> Tensor:
    node.require_support(node.equation.params.get("dimensions") is None)
    return _reshape_operand(node.x, node.output.shape)


def _translate_broadcast(node: _Node) -> Tensor:
    sizes = dict(zip(node.broadcast_dimensions, node.input_shapes[0], strict=True))
    shape = tuple(sizes.get(axis, 1) for axis in range(node.output.ndim))
    x = _reshape_operand(node.inputs[0], shape)
    return x if shape == node.output.shape else node.graph.add_node("Expand", x, node.resolve_sizes(node.output.shape))


def _translate_slice(node: _Node) -> Tensor:
    axes = list(range(len(node.start_indices)))
    starts, ends = map(node.resolve_sizes, (node.start_indices, node.limit_indices))
    return node.x.apply_op("Slice", starts, ends, axes, node.strides or [1] * len(axes))


def _translate_reverse(node: _Node) -> Tensor:
    count = len(node.dimensions)
    return node.x.apply_op("Slice", [-1] * count, [np.iinfo(np.int64).min] * count, list(node.dimensions), [-1] * count)


def _split_operand(node: _Node, sizes: Sequence[int]) -> list[Tensor]:
    edges = [node.resolve_sizes([edge]) for edge in np.cumsum([0, *sizes]).tolist()]
    return [node.x.apply_op("Slice", start, end, [node.axis]) for start, end in itertools.pairwise(edges)]


def _translate_pad(node: _Node) -> Tensor:
    node.require_support(not any(interior for *_, interior in node.padding_config))
    return node.x.apply_op("Pad", _flatten_padding(node.padding_config), node.inputs[1])


def _translate_dot(node: _Node) -> Tensor:
    """Translates `dot_general` to a product of `[*batch, rows, contracted]` and `[*batch, contracted, columns]`."""
    operands = []
    for i, (contracted, batch) in enumerate(zip(*node.dimension_numbers, strict=True)):
        shape = node.input_shapes[i]
        free = [axis for axis in range(len(shape)) if axis not in (*contracted, *batch)]
        groups = [*([axis] for axis in batch), *((free, contracted) if i == 0 else (contracted, free))]
        x = _transpose_operand(node.inputs[i], [axis for group in groups for axis in group])
        operands.append(_reshape_operand(x, [math.prod(shape[axis] for axis in group) for group in groups]))
    return _reshape_operand(node.graph.add_node("MatMul", *operands), node.output.shape)


def _translate_conv(node: _Node) -> Tensor:
    node.require_support(set(node.lhs_dilation) == {1} and node.batch_group_count == 1)
    *input_orders, output_order = node.dimension_numbers
    operands = map(_transpose_operand, node.inputs, input_orders)
    window = {"strides": node.window_strides, "pads": _flatten_padding(node.padding), "dilations": node.rhs_dilation}
    y = node.graph.add_node("Conv", *operands, group=node.feature_group_count, **window)
    return _transpose_operand(y, np.argsort(output_order).tolist())


def _translate_pool(node: _Node, op_type: str, **attributes: Any) -> Tensor:
    """Translates a windowed reduction of an array whose first axis is the batch and whose last is the channels."""
    window = node.window_dimensions
    strides = node.window_strides
    node.require_support(len(window) > 2 and {*node.base_dilation, *node.window_dilation} == {1})
    node.require_support(all(window[axis] == strides[axis] == 1 and not any(node.padding[axis]) for axis in (0, -1)))
    order = [0, len(window) - 1, *range(1, len(window) - 1)]
    attributes.update(kernel_shape=window[1:-1], strides=strides[1:-1], pads=_flatten_padding(node.padding[1:-1]))
    y = _transpose_operand(node.x, order).apply_op(op_type, **attributes)
    return _transpose_operand(y, np.argsort(order).tolist())


def _translate_reduce(node: _Node, op_type: str) -> Tensor:
    return node.x.apply_op(op_type, list(node.axes), keepdims=0, noop_with_empty_axes=1)


def _translate_select(node: _Node) -> Tensor:
    node.require_support(len(node.inputs) == 3)
    return node.x.astype(bool).apply_op("Where", node.inputs[2], node.inputs[1])


def _translate_log_gamma(node: _Node) -> Tensor:
    """Evaluates Stirling's series at z = x + 8, then applies Γ(x + 1) = x Γ(x) eight times. Requires x > 0."""
    x = node.x.astype(np.float64)
    z = x + 8
    series = ((z * z * -30).apply_op("Reciprocal") + 1) / (z * 12)
    log_gamma_z = (z - 0.5) * z.apply_op("Log") - z + math.log(2 * math.pi) / 2 + series
    rising_factorial = math.prod((x + i for i in range(1, 8)), start=x)
    return (log_gamma_z - rising_factorial.apply_op("Log")).astype(node.x.dtype)


_RULES: dict[str, Callable[[_Node], Tensor | list[Tensor]]] = {
    "broadcast_in_dim": _translate_broadcast,
    "clamp": lambda node: node.x.apply_op("Max", node.inputs[1]).apply_op("Min", node.inputs[2]),
    "concatenate": lambda node: node.graph.add_node("Concat", *node.inputs, axis=node.dimension),
    "conv_general_dilated": _translate_conv,
    "convert_element_type": lambda node: node.x.astype(node.output.dtype),
    "dot_general": _translate_dot,
    "erfc": lambda node: node.x.apply_op("Erf") * -1 + 1,
    "expm1": lambda node: node.x.apply_op("Exp") - 1,
    "integer_pow": lambda node: node.x.apply_op("Pow", node.y),
    "lgamma": _translate_log_gamma,
    "log1p": lambda node: (node.x + 1).apply_op("Log"),
    "ne": lambda node: node.graph.add_node("Equal", *node.inputs).apply_op("Not"),
    "pad": _translate_pad,
    "reduce_max": functools.partial(_translate_reduce, op_type="ReduceMax"),
    "reduce_min": functools.partial(_translate_reduce, op_type="ReduceMin"),
    "reduce_sum": functools.partial(_translate_reduce, op_type="ReduceSum"),
    "reduce_window_max": functools.partial(_translate_pool, op_type="MaxPool"),
    "reduce_window_sum": lambda node: (
        _translate_pool(node, "AveragePool", count_include_pad=1) * math.prod(node.window_dimensions)
    ),
    "reshape": _translate_reshape,
    "rev": _translate_reverse,
    "rsqrt": lambda node: node.x.apply_op("Sqrt").apply_op("Reciprocal"),
    "select_n": _translate_select,
    "slice": _translate_slice,
    "split": lambda node: _split_operand(node, node.sizes),
    "square": lambda node: node.x * node.x,
    "squeeze": lambda node: _reshape_operand(node.x, node.output.shape),
    "stack": lambda node: node.graph.add_node(
        "Concat", *(node.graph.add_node("Unsqueeze", x, [node.axis]) for x in node.inputs), axis=node.axis
    ),
    "tile": lambda node: node.x.apply_op("Tile", node.resolve_sizes(node.reps)),
    "transpose": lambda node: _transpose_operand(node.x, node.permutation),
    "unstack": lambda node: [
        x.apply_op("Squeeze", [node.axis]) for x in _split_operand(node, [1] * node.input_shapes[0][node.axis])
    ],
}


def _to_numpy(array: Any) -> Any:
    """Leaves PRNG keys unchanged: NumPy cannot represent them, and a model may create them without using them."""
    return array if jax.dtypes.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key) else np.asarray(array)


def _translate_node(node: _Node) -> Any:
    primitive = node.equation.primitive
    params = node.equation.params
    if primitive.name in _IDENTITY_PRIMITIVES:
        return node.inputs
    if primitive.name in _CALL_PRIMITIVES:
        return _translate_jaxpr(params["jaxpr" if "jaxpr" in params else "call_jaxpr"], node.inputs, node.batch_size)
    sizes = [math.prod(getattr(variable.aval, "shape", ())) for variable in node.equation.outvars]
    if not any(isinstance(x, Tensor) for x in node.inputs) and not any(map(_is_dynamic, sizes)):
        return jax.tree.map(_to_numpy, primitive.bind(*node.inputs, **params))  # Constant folding.
    if primitive.name in _ELEMENTWISE_OPS:
        return node.graph.add_node(_ELEMENTWISE_OPS[primitive.name], *node.inputs)
    node.require_support(primitive.name in _RULES)
    return _RULES[primitive.name](node)


def _translate_jaxpr(closed_jaxpr: Any, inputs: Sequence[Any], batch_size: Tensor) -> list[Any]:
    jaxpr: Jaxpr = getattr(closed_jaxpr, "jaxpr", closed_jaxpr)
    env = dict(zip(jaxpr.constvars, map(_to_numpy, getattr(closed_jaxpr, "consts", ())), strict=True))
    env.update(zip(jaxpr.invars, inputs, strict=True))

    def read_variables(variables: Sequence[Any]) -> list[Any]:
        return [np.asarray(var.val, var.aval.dtype) if hasattr(var, "val") else env[var] for var in variables]

    for equation in jaxpr.eqns:
        outputs = _translate_node(_Node(batch_size.graph, batch_size, read_variables(equation.invars), equation))
        env.update(zip(equation.outvars, outputs if isinstance(outputs, list | tuple) else [outputs], strict=True))
    return read_variables(jaxpr.outvars)


def translate_function(function: Callable[[Array], Array], inputs: Tensor, shape: Sequence[int]) -> Tensor:
    """Adds `function(inputs)` to the graph of `inputs`, for any batch size. `shape` is that of one example."""
    closed_jaxpr = jax.make_jaxpr(function)(jax.ShapeDtypeStruct((_TRACE_BATCH_SIZE, *shape), inputs.dtype))
    (output,) = _translate_jaxpr(closed_jaxpr, [inputs], inputs.apply_op("Shape", end=1))
    return inputs.graph.to_tensor(output)
