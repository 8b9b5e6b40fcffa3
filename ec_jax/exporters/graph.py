"""Builds an ONNX graph from Python expressions."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

_OPSET = 18
_MAX_BYTES = 2**31 - 2**27
"""An ONNX file must stay under 2 GiB, including the nodes."""
_OUTPUT_DTYPES = dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), "bool")
_OUTPUT_DTYPES["Shape"] = "int64"


def _get_element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A symbolic array in a graph. A Python scalar operand takes the tensor's dtype."""

    graph: "Graph"
    name: str
    dtype: np.dtype

    def apply_op(self, op_type: str, *others: Any, **attributes: Any) -> "Tensor":
        operands = (np.array(other, self.dtype) if isinstance(other, int | float) else other for other in others)
        return self.graph.add_node(op_type, self, *operands, **attributes)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        if dtype == self.dtype:
            return self
        return dataclasses.replace(self.apply_op("Cast", to=_get_element_type(dtype)), dtype=np.dtype(dtype))

    __add__ = functools.partialmethod(apply_op, "Add")
    __sub__ = functools.partialmethod(apply_op, "Sub")
    __mul__ = functools.partialmethod(apply_op, "Mul")
    __truediv__ = functools.partialmethod(apply_op, "Div")

    def __floordiv__(self, other: "Tensor | float") -> "Tensor":
        return (self / other).apply_op("Floor")


class Graph:
    """A graph with one input and one output. A string in their shapes names a dynamic dimension."""

    def __init__(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> None:
        self.input = Tensor(self, name, np.dtype(dtype))
        self._input_info = helper.make_tensor_value_info(name, _get_element_type(dtype), shape)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}

    def to_tensor(self, value: Any) -> Tensor:
        """Adds `value` as a constant, unless it is a `Tensor`. A list or tuple becomes int64."""
        if isinstance(value, Tensor):
            return value
        array = np.array(value, np.int64) if isinstance(value, list | tuple) else np.asarray(value)
        name = f"array{len(self._constants)}"
        self._constants[name] = array
        return Tensor(self, name, array.dtype)

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> Tensor:
        tensors = [self.to_tensor(value) for value in inputs]
        name = f"{op_type}{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, [tensor.name for tensor in tensors], [name], name, **attributes))
        return Tensor(self, name, np.dtype(_OUTPUT_DTYPES.get(op_type, tensors[1 if op_type == "Where" else 0].dtype)))

    def save_model(self, path: Path, output: Tensor, name: str, shape: Sequence[int | str], **metadata: str) -> None:
        """Writes the model. Weights that exceed the size limit go into a second file, with the suffix `.data`."""
        nodes = [*self._nodes, helper.make_node("Identity", [output.name], [name])]
        output_info = helper.make_tensor_value_info(name, _get_element_type(output.dtype), shape)
        graph = helper.make_graph(nodes, "ec_jax", [self._input_info], [output_info])
        opset = helper.make_opsetid("", _OPSET)
        model = helper.make_model_gen_version(graph, opset_imports=[opset], producer_name="ec_jax")
        helper.set_model_props(model, metadata)
        for constant_name, array in self._constants.items():
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, constant_name))
        is_large = sum(array.nbytes for array in self._constants.values()) > _MAX_BYTES
        onnx.save_model(model, path, save_as_external_data=is_large, location=f"{path.name}.data")
