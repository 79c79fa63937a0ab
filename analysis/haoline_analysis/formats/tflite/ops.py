"""TFLite operators in format-neutral terms."""

from __future__ import annotations

import re
from typing import Any

import tflite

from haoline_analysis.formats.builder import by_op
from haoline_analysis.graph import Function, Kind

NAMES = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}
_KINDS = [
    (r"TRANSPOSE_CONV", Kind.DECONV),
    (r"(DEPTHWISE_)?CONV_\dD", Kind.CONV),
    (r"FULLY_CONNECTED|BATCH_MATMUL", Kind.MATMUL),
    (r"(\w+_SEQUENCE_)?(LSTM|RNN)", Kind.RECURRENT),
    (r"\w+_POOL_2D", Kind.POOL),
    (r"(LOG_)?SOFTMAX", Kind.SOFTMAX),
    (r"\w+_NORMALIZATION", Kind.NORM),
    (r"RELU\w*|LEAKY_RELU|PRELU|LOGISTIC|TANH|ELU|GELU|HARD_SWISH", Kind.ACTIVATION),
    (r"MEAN|SUM|REDUCE_\w+|ARG_M..|TOPK_V2", Kind.REDUCE),
    (r"RESIZE_\w+", Kind.RESAMPLE),
    (r"GATHER\w*|(STRIDED_)?SLICE|EMBEDDING_LOOKUP", Kind.LOOKUP),
    (r"RESHAPE|SQUEEZE|EXPAND_DIMS", Kind.VIEW),
    (
        r"CONCATENATION|(UN)?PACK|SPLIT\w*|TRANSPOSE|\w*PAD\w*|TILE|FILL|RANGE"
        r"|BROADCAST_TO|REVERSE_V2|(SPACE|BATCH|DEPTH)_TO_\w+",
        Kind.MOVEMENT,
    ),
    (r"(DE)?QUANTIZE", Kind.QUANTIZE),
    (r"CAST", Kind.CAST),
    (r"SHAPE|RANK|ZEROS_LIKE", Kind.SHAPE),
    (
        r"ADD\w*|SUB|MUL|DIV|POW|R?SQRT|SQUARE\w*|EXP|LOG|NEG|ABS|SIN|COS|FLOOR\w*"
        r"|CEIL|ROUND|M..IMUM|\w*EQUAL|LESS|GREATER|LOGICAL_\w+|SELECT\w*|CUMSUM",
        Kind.ELEMENTWISE,
    ),
]
FUNCTIONS = by_op(
    {
        Function.ADD: "ADD ADD_N",
        Function.SUB: "SUB",
        Function.MUL: "MUL",
        Function.DIV: "DIV",
        Function.POW: "POW SQUARE",
        Function.SQUARED_DIFFERENCE: "SQUARED_DIFFERENCE",
        Function.SQRT: "SQRT RSQRT",
        Function.NEG: "NEG",
        Function.EXP: "EXP",
        Function.MAX: "MAXIMUM RELU",
        Function.MIN: "MINIMUM",
        Function.CLIP: "RELU6 RELU_N1_TO_1 RELU_0_TO_1",
        Function.WHERE: "SELECT SELECT_V2",
        Function.ORDERING: "LESS LESS_EQUAL GREATER GREATER_EQUAL",
        Function.TANH: "TANH",
        Function.SIGMOID: "LOGISTIC",
        Function.REDUCE_MEAN: "MEAN",
        Function.REDUCE_SUM: "SUM",
        Function.REDUCE_MAX: "REDUCE_MAX",
        Function.CONCAT: "CONCATENATION",
        Function.RESHAPE: "RESHAPE",
        Function.TRANSPOSE: "TRANSPOSE",
        Function.SLICE: "SLICE STRIDED_SLICE",
        Function.SPLIT: "SPLIT SPLIT_V UNPACK",
        Function.EXPAND: "BROADCAST_TO",
        Function.RANGE: "RANGE",
        Function.DEQUANTIZE: "DEQUANTIZE",
        Function.RANDOM: "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
        Function.DATA_SIZED: "WHERE UNIQUE",
        Function.UNREAD_CONTROL: "IF WHILE",
    }
)
_OPTIONS = {
    "CONV_2D": (tflite.Conv2DOptions, "DilationHFactor DilationWFactor StrideH StrideW FusedActivationFunction"),
    "DEPTHWISE_CONV_2D": (
        tflite.DepthwiseConv2DOptions,
        "DilationHFactor DilationWFactor StrideH StrideW FusedActivationFunction",
    ),
    "AVERAGE_POOL_2D": (tflite.Pool2DOptions, "FilterHeight FilterWidth FusedActivationFunction"),
    "MAX_POOL_2D": (tflite.Pool2DOptions, "FilterHeight FilterWidth FusedActivationFunction"),
    "CONCATENATION": (tflite.ConcatenationOptions, "Axis FusedActivationFunction"),
    "BATCH_MATMUL": (tflite.BatchMatMulOptions, "AdjX AdjY"),
}
# The ops that the converter fuses an activation into, and the function of each of its codes.
_FUSING = {
    "CONV_2D": tflite.Conv2DOptions,
    "DEPTHWISE_CONV_2D": tflite.DepthwiseConv2DOptions,
    "TRANSPOSE_CONV": tflite.TransposeConvOptions,
    "FULLY_CONNECTED": tflite.FullyConnectedOptions,
    "ADD": tflite.AddOptions,
    "SUB": tflite.SubOptions,
    "MUL": tflite.MulOptions,
    "DIV": tflite.DivOptions,
}
_FUSED = {1: Function.MAX, 2: Function.CLIP, 3: Function.CLIP, 4: Function.TANH}


def kind_of(op: str) -> Kind:
    return next((kind for pattern, kind in _KINDS if re.fullmatch(pattern, op)), Kind.OPAQUE)


def settings_of(op: str, operator: Any) -> dict[str, int]:
    """Read the options that costs and the Edge TPU's rules need."""
    if op not in _OPTIONS:
        return {}
    options_class, fields = _OPTIONS[op]
    options = _parsed(operator, options_class)
    return {field: int(getattr(options, field)()) for field in fields.split()} if options else {}


def _parsed(operator: Any, options_class: Any) -> Any:
    """An operator's options, or None if it has none."""
    table = operator.BuiltinOptions()
    if not table:
        return None
    options = options_class()
    options.Init(table.Bytes, table.Pos)
    return options


def fused_activation(op: str, operator: Any) -> Function | None:
    """Read the activation that was fused into an operator."""
    options = _parsed(operator, _FUSING[op]) if op in _FUSING else None
    return _FUSED.get(options.FusedActivationFunction()) if options else None


def groups_of(op: str, image: Any, kernel: Any) -> int:
    """Work out a convolution's groups from the shapes of its first two inputs."""
    if op.startswith("DEPTHWISE") and kernel:
        return kernel[-1] if isinstance(kernel[-1], int) else 1
    if op != "CONV_2D" or not image or not kernel:
        return 1
    channels = image[-1]
    per_group = kernel[-1]
    is_known = isinstance(channels, int) and isinstance(per_group, int) and 0 < per_group <= channels
    return int(channels // per_group) if is_known else 1
