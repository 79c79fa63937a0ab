"""Run ONNX variants on the same inputs, and write new ones. Runs in a child process, with ONNX Runtime."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from haoline_analysis.bench.inputs import prepared
from haoline_analysis.weights.statistics import Array, decibels

DIVERGED_DB = 30
_MOST_PROBES = 400
_TOP = 5


def answer(request: dict[str, Any]) -> Any:
    return _write(request) if "recipe" in request else _agreement(request)


def _write(request: dict[str, Any]) -> None:
    source = request["source"]
    target = request["target"]
    recipe = request["recipe"]
    if recipe == "int8":
        from onnxruntime.quantization import QuantType, quantize_dynamic

        # Loaded first, or the quantizer would leave a scratch file beside the original.
        quantize_dynamic(onnx.load(source), target, weight_type=QuantType.QUInt8, per_channel=True)
        return
    model = onnx.load(source)
    if recipe == "fp16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        model = convert_float_to_float16(model, keep_io_types=True)
    else:
        constants = [
            a.t for node in model.graph.node if node.op_type == "Constant" for a in node.attribute if a.HasField("t")
        ]
        for tensor in (*model.graph.initializer, *constants):
            values = numpy_helper.to_array(tensor).copy()
            if sum(side > 1 for side in values.shape) > 1 and values.dtype.kind == "f":
                values.flat[np.argsort(np.abs(values), axis=None)[: round(recipe * values.size)]] = 0
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    onnx.save(model, target)


def _run(path: str, inputs: list[Array], names: list[str], probes: list[str]) -> tuple[list[Array], dict[str, Array]]:
    model = onnx.load(path)
    results = [port.name for port in model.graph.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in probes if name not in results)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    by_name = dict(zip(names, inputs, strict=True))
    feeds = {}
    for port, value in zip(session.get_inputs(), inputs, strict=True):
        value = by_name.get(port.name, value)
        floats = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
        feeds[port.name] = value.astype(floats[port.type]) if port.type in floats else value
    values = dict(zip((port.name for port in session.get_outputs()), session.run(None, feeds), strict=True))
    return [values[name] for name in results], {name: values[name] for name in probes}


def _snr(base: Any, other: Any) -> float | None:
    if (
        not isinstance(base, np.ndarray)
        or not isinstance(other, np.ndarray)
        or base.shape != other.shape
        or base.dtype.kind != "f"
    ):
        return None
    usable = np.abs(base) < 1e30  # not a mask's stand-in for infinity
    ours = base[usable].astype(np.float64)
    theirs = other[usable].astype(np.float64)
    noise = float(np.square(ours - theirs).sum())
    return decibels(float(np.square(ours).sum()), math.inf if math.isnan(noise) else noise)


def _ranks(rows: Array) -> Array:
    """Tied values share the mean of their ranks."""
    return np.array(
        [
            (np.searchsorted(s, row, "left") + np.searchsorted(s, row, "right")) / 2
            for row, s in zip(rows, np.sort(rows), strict=True)
        ]
    )


def output_agreement(base: Array, other: Array) -> dict[str, float | None]:
    """Measure how closely two runs of one output agree. Rankings are along the last axis."""
    found = dict.fromkeys(("top1_agreement", "spearman", "top5_overlap")) | {"snr_db": _snr(base, other)}
    if found["snr_db"] is not None and base.ndim and base.shape[-1] > 1:
        ours, theirs = (values.reshape(-1, base.shape[-1]).astype(np.float64) for values in (base, other))
        a, b = (ranks - ranks.mean(1, keepdims=True) for ranks in map(_ranks, (ours, theirs)))
        scale = np.sqrt((a * a).sum(1) * (b * b).sum(1))
        tops = zip(*(np.argsort(-rows, axis=1)[:, :_TOP].tolist() for rows in (ours, theirs)), strict=True)
        found["top1_agreement"] = float((ours.argmax(1) == theirs.argmax(1)).mean())
        found["spearman"] = float(((a * b).sum(1)[scale > 0] / scale[scale > 0]).mean()) if scale.any() else None
        found["top5_overlap"] = float(np.mean([len(set(x) & set(y)) / len(x) for x, y in tops]))
    return found


def _agreement(request: dict[str, Any]) -> list[dict[str, Any]]:
    base, *others = request["paths"]
    feeds = prepared(request["ports"], [Path(request["inputs"])] if request["inputs"] else [], "imagenet")
    inputs = list(feeds.values())
    names = list(feeds)

    def layers(path: str) -> dict[str, str]:
        nodes = onnx.load(path, load_external_data=False).graph.node
        return {
            node.output[0]: node.name or node.output[0]
            for node in nodes
            if node.output and node.output[0] in request["probes"]
        }

    ours = layers(base)
    results = []
    for other in others:
        theirs = layers(other)
        shared = [name for name in ours if name in theirs][:_MOST_PROBES]
        # Exposing a tensor blocks fusion, so the outputs are judged on a run without that.
        (expected, _), (got, _) = (_run(path, inputs, names, []) for path in (base, other))
        (_, before), (_, after) = (_run(path, inputs, names, shared) for path in (base, other))
        diverged = (
            (ours[name], snr)
            for name in shared
            if (snr := _snr(before[name], after[name])) is not None and snr < DIVERGED_DB
        )
        first = next(diverged, None)
        outputs = [output_agreement(*pair) for pair in zip(expected, got, strict=False)]
        results.append(
            {
                "outputs": outputs,
                "layers_compared": len(shared),
                "first_divergence": first and {"layer": first[0], "snr_db": first[1]},
            }
        )
    return results
