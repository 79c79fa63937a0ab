"""Write a variant of an ONNX model. Runs in a child process, with ONNX Runtime."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper


def answer(request: dict[str, Any]) -> None:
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
