"""ONNX operators in format-neutral terms: kind, function, operand roles and the settings that costs need."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from haoline_analysis.formats.builder import by_op
from haoline_analysis.graph import NO_FACTS, Function, Kind, NodeFacts

Attributes = Mapping[str, Any]

STANDARD = ""
CONTRIB = "com.microsoft"
CLASSICAL = "ai.onnx.ml"
BLOCKED = "com.microsoft.nchwc"  # channels in blocks, as ONNX Runtime lays them out for a CPU's vectors
_KNOWN_DOMAINS = (STANDARD, CONTRIB, CLASSICAL, BLOCKED)
MIXTURES = ("MoE", "QMoE")
EXPERT_MATRICES = ("weight", "weight2", "weight3")

_BY_KIND = {
    Kind.CONV: "Conv ConvInteger QLinearConv DeformConv FusedConv NhwcConv NhwcFusedConv",
    Kind.DECONV: "ConvTranspose",
    Kind.MATMUL: """MatMul Gemm MatMulInteger QLinearMatMul Einsum FusedMatMul FusedGemm TransposeMatMul QGemm
        MatMulNBits MatMulBnb4 MatMulIntegerToFloat DynamicQuantizeMatMul MatMulInteger16 GemmFastGelu GemmFloat8
        FusedMatMulActivation MoE QMoE""",
    Kind.ATTENTION: "Attention QAttention MultiHeadAttention GroupQueryAttention",
    Kind.RECURRENT: "LSTM GRU RNN DynamicQuantizeLSTM",
    Kind.NORM: """BatchNormalization InstanceNormalization LayerNormalization GroupNormalization RMSNormalization LRN
        LpNormalization MeanVarianceNormalization SimplifiedLayerNormalization SkipLayerNormalization GroupNorm
        SkipSimplifiedLayerNormalization EmbedLayerNormalization SkipGroupNorm Normalizer QEmbedLayerNormalization""",
    Kind.SOFTMAX: """Softmax LogSoftmax Hardmax QLinearSoftmax BiasSoftmax SoftmaxCrossEntropyLoss""",
    Kind.ACTIVATION: """Relu LeakyRelu PRelu Elu Selu Celu Gelu Sigmoid HardSigmoid HardSwish Swish Tanh Softplus Mish
        Softsign Clip ThresholdedRelu Shrink FastGelu BiasGelu QuickGelu BiasSplitGelu QLinearSigmoid SwiGLU
        QLinearLeakyRelu""",
    Kind.ELEMENTWISE: """Add Sub Mul Div Pow Mod Neg Abs Sign Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan
        Sinh Cosh Asinh Acosh Atanh Floor Ceil Round Min Max Sum Mean And Or Xor Not Equal Less LessOrEqual Greater
        GreaterOrEqual Where IsNaN IsInf BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot CumSum CumProd Trilu
        MRotaryEmbedding BiasDropout
        RotaryEmbedding QLinearAdd QLinearMul QLinearWhere BiasAdd Scaler Binarizer Imputer RandomNormal RandomUniform
        RandomNormalLike RandomUniformLike Bernoulli Multinomial BlackmanWindow HammingWindow HannWindow ImageScaler""",
    Kind.POOL: """MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool QLinearAveragePool
        QLinearGlobalAveragePool NhwcMaxPool MaxpoolWithMask""",
    Kind.REDUCE: """ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum ArgMax ArgMin
        ReduceLogSumExp ReduceSumSquare TopK NonZero NegativeLogLikelihoodLoss QLinearReduceMean""",
    Kind.RESAMPLE: "Resize Upsample GridSample AffineGrid RoiAlign MaxRoiPool",
    Kind.LOOKUP: "Gather GatherElements GatherND GatherBlockQuantized Slice Compress ArrayFeatureExtractor",
    Kind.MOVEMENT: """Transpose Concat Split Pad Tile Expand DepthToSpace SpaceToDepth Scatter ScatterND OneHot Range
        ScatterElements TensorScatter ConstantOfShape EyeLike ReverseSequence CenterCropPad Col2Im MaxUnpool
        QLinearConcat ConcatFromSequence SplitToSequence OneHotEncoder LabelEncoder CategoryMapper FeatureVectorizer
        ReorderInput ReorderOutput""",
    Kind.VIEW: """Reshape Flatten Squeeze Unsqueeze Identity Dropout SequenceAt SequenceConstruct SequenceEmpty ZipMap
        SequenceInsert SequenceErase Optional OptionalGetElement BitCast""",
    Kind.CAST: "Cast CastLike",
    Kind.QUANTIZE: "QuantizeLinear DequantizeLinear DynamicQuantizeLinear",
    Kind.SHAPE: "Shape Size SequenceLength OptionalHasElement",
    Kind.CONSTANT: "Constant",
    Kind.CONTROL: "If Loop Scan",
}
_KINDS = {op: kind for kind, ops in _BY_KIND.items() for op in ops.split()}

_FUNCTIONS = by_op(
    {
        Function.ADD: "Add Sum BiasAdd QLinearAdd",
        Function.SUB: "Sub",
        Function.MUL: "Mul QLinearMul",
        Function.DIV: "Div",
        Function.POW: "Pow",
        Function.SQRT: "Sqrt",
        Function.RECIPROCAL: "Reciprocal",
        Function.NEG: "Neg",
        Function.EXP: "Exp",
        Function.MAX: "Max Relu",
        Function.MIN: "Min",
        Function.CLIP: "Clip",
        Function.WHERE: "Where QLinearWhere",
        Function.ORDERING: "Less LessOrEqual Greater GreaterOrEqual",
        Function.ERF: "Erf",
        Function.TANH: "Tanh",
        Function.SIGMOID: "Sigmoid QLinearSigmoid",
        Function.HARD_SIGMOID: "HardSigmoid",
        Function.SOFTPLUS: "Softplus",
        Function.REDUCE_MEAN: "ReduceMean QLinearReduceMean",
        Function.REDUCE_SUM: "ReduceSum ReduceSumSquare ReduceL1 ReduceL2 ReduceLogSum",
        Function.REDUCE_MAX: "ReduceMax",
        Function.BATCH_NORM: "BatchNormalization",
        Function.ADD_NORM: "SkipLayerNormalization SkipSimplifiedLayerNormalization",
        Function.EMBED_NORM: "EmbedLayerNormalization QEmbedLayerNormalization",
        Function.CONCAT: "Concat QLinearConcat",
        Function.RESHAPE: "Reshape",
        Function.TRANSPOSE: "Transpose",
        Function.SLICE: "Slice",
        Function.SPLIT: "Split SplitToSequence",
        Function.EXPAND: "Expand",
        Function.RANGE: "Range",
        Function.TRIANGLE: "Trilu",
        Function.CAST_LIKE: "CastLike",
        Function.DEQUANTIZE: "DequantizeLinear",
        Function.QUANTIZING_PRODUCT: "DynamicQuantizeMatMul DynamicQuantizeLSTM",
        Function.DATA_SIZED: "NonZero NonMaxSuppression Unique Compress StringSplit StringNormalizer ImageDecoder",
        Function.RANDOM: "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    }
)

# Operands in order. A dash is bookkeeping, such as a scale, and never a parameter; a dot is of no special purpose.
_LAYOUTS = {
    "Conv FusedConv NhwcConv NhwcFusedConv ConvTranspose MatMul Gemm FusedMatMul FusedGemm TransposeMatMul "
    "GemmFastGelu FusedMatMulActivation PRelu": "x weight bias",
    "Einsum MatMulInteger16": "x weight",
    "DeformConv": "x weight . bias",
    "GemmFloat8": "x weight bias - - -",
    "ConvInteger MatMulInteger": "x weight - -",
    "QLinearConv QLinearMatMul": "x - - weight - - - - bias",
    "QGemm": "x - - weight - - bias - -",
    "MatMulNBits": "x weight - - - bias",
    "MoE": "x . weight bias weight2 bias2 weight3 bias3",
    "QMoE": "x . weight - bias weight2 - bias2 weight3 - bias3" + " -" * 10,
    "QEmbedLayerNormalization": ". . a b x weight bias ." + " -" * 10,
    "QLinearReduceMean MRotaryEmbedding": "x - - - -",
    "MatMulBnb4": "x weight -",
    "MatMulIntegerToFloat": "x weight - - - - bias",
    "DynamicQuantizeMatMul": "x weight - - bias",
    "LSTM GRU RNN": "x weight recurrent bias - - - peephole",
    "DynamicQuantizeLSTM": "x weight recurrent bias - - - peephole - - - -",
    "QLinearAdd QLinearMul": "a - - b - - - -",
    "QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearAveragePool QLinearGlobalAveragePool": "x - - - -",
    "QuantizeLinear DequantizeLinear Clip Pad Dropout Resize Upsample RotaryEmbedding CastLike": "x - - -",
    "Range OneHot Shape Size ConstantOfShape": "- - -",
    "Gather": "x -",
    "GatherBlockQuantized": "weight - - -",
    "BatchNormalization": "x weight bias mean variance",
    "InstanceNormalization LayerNormalization GroupNormalization GroupNorm RMSNormalization "
    "SimplifiedLayerNormalization": "x weight bias",
    "Attention": "query key value - past past_value",
    "com.microsoft.Attention": "query weight bias - past",
    "QAttention": "query weight bias - - - - - past",
    "MultiHeadAttention": "query key value bias - . past past_value",
    "GroupQueryAttention": "query key value past past_value - - - -",
}
_OPERANDS = {op: layout.split() for ops, layout in _LAYOUTS.items() for op in ops.split()}


def kind_of(domain: str, op: str) -> Kind:
    """Look up an op's kind. One of an unknown domain is opaque, even under a standard name."""
    return _KINDS.get(op, Kind.OPAQUE) if domain in _KNOWN_DOMAINS else Kind.OPAQUE


def function_of(domain: str, op: str, attributes: Attributes, given: Sequence[bool]) -> Function:
    """Look up an op's function. `given` says which of its inputs are present."""
    if domain not in _KNOWN_DOMAINS:
        return Function.OTHER
    if op == "Clip" and "max" not in attributes and not any(given[2:]):
        return Function.MAX
    return _FUNCTIONS.get(op, Function.OTHER)


def operands_of(domain: str, op: str, count: int) -> list[str]:
    if op == "QLinearConcat":
        return ["-", "-", *[".", "-", "-"] * (count // 3)]
    if kind_of(domain, op) is Kind.OPAQUE:
        return []
    return _OPERANDS.get(f"{domain}.{op}") or _OPERANDS.get(op, [])


def _attention(op: str, a: Attributes) -> NodeFacts:
    heads = a.get("num_heads") or a.get("q_num_heads")
    window = a.get("local_window_size", -1)
    return NodeFacts(
        heads=heads,
        kv_heads=a.get("kv_num_heads", heads),
        causal=bool(a.get("unidirectional") or a.get("is_causal") or op == "GroupQueryAttention"),
        attention_window=window if window > 0 else None,
    )


def _activation(a: Attributes) -> Function | None:
    return _FUNCTIONS.get(a["activation"], Function.OTHER) if "activation" in a else None


def _matmul(op: str, a: Attributes) -> NodeFacts:
    if op == "Einsum":
        return NodeFacts(equation=a.get("equation", "").replace(" ", ""))
    return NodeFacts(inner_axis=-2 if a.get("transA") else -1, activation=_activation(a))


def _conv(op: str, a: Attributes) -> NodeFacts:
    channels_last = op.startswith("Nhwc") or a.get("channels_last")
    return NodeFacts(groups=a.get("group", 1), channel_axis=-1 if channels_last else 1, activation=_activation(a))


def _pool(op: str, a: Attributes) -> NodeFacts:
    return NodeFacts(pool_window=math.prod(a["kernel_shape"])) if "kernel_shape" in a else NO_FACTS


_FACTS: dict[Kind, Callable[[str, Attributes], NodeFacts]] = {
    Kind.CONV: _conv,
    Kind.DECONV: _conv,
    Kind.MATMUL: _matmul,
    Kind.ATTENTION: _attention,
    Kind.POOL: _pool,
}


def facts_of(kind: Kind, op: str, attributes: Attributes) -> NodeFacts:
    if kind is Kind.OPAQUE and "NMS" in op:
        return NodeFacts(selects=True)
    return _FACTS[kind](op, attributes) if kind in _FACTS else NO_FACTS
