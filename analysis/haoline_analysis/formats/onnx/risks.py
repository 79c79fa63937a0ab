"""Risks that only an ONNX file has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from haoline_analysis.base import text
from haoline_analysis.formats.onnx.ops import CLASSICAL, CONTRIB
from haoline_analysis.model import Model
from haoline_analysis.report import Finding, Report, Severity
from haoline_analysis.risks.evidence import names, ops, time_at_stake

# From the operator table of onnx-tensorrt 10.15.
_TENSORRT = "10.15"
_NOT_IN_TENSORRT = """AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Col2Im CenterCropPad
    Compress ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear ImageDecoder MatMulInteger MaxRoiPool
    MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement
    QLinearConv QLinearMatMul RegexFullMatch SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit
    TfIdfVectorizer Unique"""
_ALSO_STANDARD = ("QuantizeLinear", "DequantizeLinear", "Gelu")  # imported by name, whatever their domain
_PROTOBUF_LIMIT = 2**31


def _groups(model: Model) -> tuple[dict[str, list[int]], list[int], list[int]]:
    """Custom ops by type, ONNX Runtime's own ops, and everything that TensorRT's parser lacks."""
    custom: dict[str, list[int]] = {}
    contrib, lacking, missing = [], [], set(_NOT_IN_TENSORRT.split())
    for index, node in enumerate(model.original.graph.nodes):
        domain = node.facts.custom
        if domain == CONTRIB:
            contrib += [] if node.op in _ALSO_STANDARD else [index]
        elif domain:
            custom.setdefault(f"{domain}.{node.op}", []).append(index)
        elif node.op in missing or node.attributes.get("domain") == CLASSICAL:
            lacking.append(index)
    return custom, contrib, lacking


@dataclass(frozen=True)
class FileRisks:
    opset: int | None
    file_bytes: int
    bad_side_files: Mapping[str, Sequence[str]]

    def __call__(self, report: Report) -> Iterator[Finding]:
        yield from _operators(report)
        if self.opset is not None and self.opset < report.settings["thresholds.oldest_opset"]:
            refused = self.opset < (9 if report.estimate.runtime == "tensorrt" else 7)
            yield Finding(
                "old-opset",
                Severity.WARNING if refused else Severity.INFO,
                f"Opset {self.opset} is old",
                "ONNX Runtime supports opset 7 and later, TensorRT 9 and later, and per-channel quantization needs 13.",
                "Export at opset 17 or later, or upgrade the file with onnx.version_converter.",
            )
        if self.bad_side_files:
            faults = ", ".join(f"{len(files)} {fault}" for fault, files in self.bad_side_files.items())
            yield Finding(
                "missing-external-data",
                Severity.WARNING,
                "The external weights are not all here",
                f"Data files: {faults}. The figures hold, since they use declared shapes, but no runtime can "
                "load the model.",
                "Copy the data files into the model's folder, under the names that it gives them.",
            )
        if self.file_bytes >= report.settings["thresholds.protobuf_size"]:
            yield Finding(
                "protobuf-limit",
                Severity.HIGH if self.file_bytes >= _PROTOBUF_LIMIT else Severity.WARNING,
                f"The file is {text.size(self.file_bytes)}, and protobuf ends at 2 GiB",
                "Past the limit a model cannot be parsed or saved, and optimizing or quantizing can make it grow.",
                "Save it with external data: onnx.save(model, path, save_as_external_data=True).",
            )


def _operators(report: Report) -> Iterator[Finding]:
    custom, contrib, lacking = report.model.once(_groups)
    for_tensorrt = report.estimate.runtime == "tensorrt"
    for subject, nodes in custom.items():
        is_plugin = subject.startswith("trt.") or subject.endswith("_TRT")
        needs = "Only TensorRT has it, as a plugin" if is_plugin else "The model does not load without its library"
        yield Finding(
            "custom-op",
            Severity.INFO if is_plugin and for_tensorrt else Severity.HIGH,
            f"{ops(report, nodes)} is a custom op",
            f"{needs}: {names(report, nodes)}.",
            "Ship and register the op's implementation, or rewrite it with standard ops before exporting.",
            tuple(nodes),
            subject=subject,
        )
    if contrib:
        yield Finding(
            "onnxruntime-ops",
            Severity.HIGH if for_tensorrt else Severity.INFO,
            f"{text.plural(len(contrib), 'node')} only ONNX Runtime can run",
            "They are in the com.microsoft domain, which TensorRT's parser and most compilers lack: "
            f"{ops(report, contrib)}.",
            "For any other runtime, start from the model as it was before ONNX Runtime optimized or quantized it.",
            tuple(contrib),
            time_at_stake(report, contrib),
        )
    if lacking:
        yield Finding(
            "tensorrt-unsupported",
            Severity.HIGH if for_tensorrt else Severity.INFO,
            f"TensorRT cannot import {ops(report, lacking)}",
            f"The ONNX parser of TensorRT {_TENSORRT} lacks them, so an engine would not build: "
            f"{names(report, lacking)}.",
            "Fold them away with a graph simplifier, quantize in Q/DQ form, or supply a plugin.",
            tuple(lacking),
            time_at_stake(report, lacking),
        )
