"""Calls of keras.ops, and Python operators, between the layers of a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from haoline_analysis.formats.builder import Known, by_op, reshaped
from haoline_analysis.formats.keras.layers import KerasLayer
from haoline_analysis.formats.pytorch.aten import dtype_named
from haoline_analysis.graph import Function, Kind, NodeFacts

Config = Mapping[str, Any]

_FUNCTIONS = by_op(
    {
        Function.ADD: "Add",
        Function.SUB: "Subtract",
        Function.MUL: "Multiply",
        Function.DIV: "Divide TrueDivide",
        Function.POW: "Power Square",
        Function.SQRT: "Sqrt Rsqrt",
        Function.RECIPROCAL: "Reciprocal",
        Function.NEG: "Negative",
        Function.EXP: "Exp Expm1",
        Function.MAX: "Maximum Relu",
        Function.MIN: "Minimum",
        Function.CLIP: "Clip Relu6 HardTanh",
        Function.WHERE: "Where",
        Function.ORDERING: "Less LessEqual Greater GreaterEqual",
        Function.ERF: "Erf",
        Function.TANH: "Tanh",
        Function.SIGMOID: "Sigmoid",
        Function.HARD_SIGMOID: "HardSigmoid",
        Function.SOFTPLUS: "Softplus",
        Function.REDUCE_MEAN: "Mean",
        Function.REDUCE_SUM: "Sum",
        Function.REDUCE_MAX: "Max Amax",
        Function.RESHAPE: "Reshape",
        Function.TRANSPOSE: "Transpose",
        Function.TRIANGLE: "Tril Triu",
    }
)


def _broadcast(config: Config, *xs: Known) -> Known:
    dtype = next((x.dtype for x in xs if x.dtype not in (None, "bool")), xs[0].dtype)
    return Known(dtype, np.broadcast_shapes(*(tuple(x.shape) for x in xs)))


def _compared(config: Config, *xs: Known) -> Known:
    return _broadcast(config, *xs)._replace(dtype="bool")


def _reduced(config: Config, x: Known) -> Known:
    axes = np.arange(len(x.shape))
    if config["axis"] is not None:
        axes = np.atleast_1d(axes[config["axis"]])
    if config["keepdims"]:
        return Known(x.dtype, [1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return Known(x.dtype, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _transposed(config: Config, x: Known) -> Known:
    order = config["axes"] or reversed(range(len(x.shape)))
    return Known(x.dtype, [x.shape[axis] for axis in order])


def _multiplied(config: Config, x: Known, y: Known) -> Known:
    if x.shape[-1] != y.shape[-2]:
        raise ValueError(f"its inner sizes are {x.shape[-1]} and {y.shape[-2]}")
    return Known(x.dtype, (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]))


_TABLE: list[tuple[str, Kind, Callable[..., Known]]] = [
    (
        """Add Subtract Multiply Divide TrueDivide Power Square Sqrt Rsqrt Reciprocal Negative Exp Expm1 Log Log1p Abs
        Absolute Sign Sin Cos Floor Ceil Round Erf Maximum Minimum Where Tril Triu""",
        Kind.ELEMENTWISE,
        _broadcast,
    ),
    ("Less LessEqual Greater GreaterEqual Equal NotEqual LogicalAnd LogicalOr LogicalNot", Kind.ELEMENTWISE, _compared),
    (
        "Clip Relu Relu6 LeakyRelu Elu Selu Gelu Silu Sigmoid Tanh Softplus HardSigmoid HardSilu HardTanh",
        Kind.ACTIVATION,
        _broadcast,
    ),
    ("Softmax LogSoftmax", Kind.SOFTMAX, _broadcast),
    ("Mean Sum Max Amax Min Amin Prod", Kind.REDUCE, _reduced),
    ("Matmul", Kind.MATMUL, _multiplied),
    ("Cast", Kind.CAST, lambda config, x: Known(dtype_named(config["dtype"]), x.shape)),
    ("Reshape", Kind.VIEW, lambda config, x: Known(x.dtype, reshaped(x.shape, config["newshape"]))),
    ("Transpose", Kind.MOVEMENT, _transposed),
]
OPERATIONS = {op: (kind, rule) for names, kind, rule in _TABLE for op in names.split()}


def _constant(argument: Any) -> Any:
    """Return the number or nested list that an argument spells out, or None if it is a tensor of the graph."""
    if isinstance(argument, dict) and argument.get("class_name") in ("__tensor__", "__numpy__"):
        return argument["config"]["value"]
    return argument if isinstance(argument, int | float) else None


def _scalar(op: str, constants: Sequence[Any]) -> float | None:
    if op == "Square":
        return 2
    candidates = constants[1:] if op == "Power" else constants
    return max((value for value in candidates if isinstance(value, int | float)), key=abs, default=None)


def add_operation(call: KerasLayer, arguments: Sequence[Any]) -> int:
    """Add the node for one of OPERATIONS, and return its result. Constants are among the `arguments`."""
    kind, rule = OPERATIONS[call.op]
    constants = [_constant(argument) for argument in arguments]
    arrays = [Known(None, np.shape(value)) for value in constants if isinstance(value, list)]
    if arrays and kind is not Kind.ELEMENTWISE:
        return call.whole(Kind.OPAQUE, None)
    name = "/".join(call.scope)
    return call.builder.node(
        name,
        call.op,
        kind,
        call.inputs,
        [call.builder.tensor(name)],
        lambda *xs: [rule(call.config, *xs, *arrays)],
        scope=call.scope,
        function=_FUNCTIONS.get(call.op, Function.OTHER),
        roles={"x": 0, "weight": 1},
        facts=NodeFacts(scalar=_scalar(call.op, constants)),
        attributes=call.attributes,
    )
