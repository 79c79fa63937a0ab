"""A TFLite file that takes and gives real numbers, whether or not its ports are quantized. For a child process."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from haoline_analysis.compare.values import Array

Scale = Sequence[float]  # the step and the zero point. A step of 0: not quantized


def dequantized(values: Array, scale: Scale) -> Array:
    step, zero = scale
    return (values.astype(np.float32) - zero) * step if step else values


def _as_taken(values: Array, port: Mapping[str, Any]) -> Array:
    step, zero = port["quantization"]
    if step and values.dtype.kind == "f":
        span = np.iinfo(port["dtype"])
        values = np.clip(np.rint(values / step) + zero, span.min, span.max)
    return np.array(values, port["dtype"], order="C")


class LiteFile:
    def __init__(self, path: Path, keys: Sequence[str] = ()) -> None:
        """`keys` name the outputs of a file that we wrote. With none, the ports have the names of their tensors."""
        from haoline_analysis.formats.tflite.session import LiteSession  # which imports an interpreter

        self._open = functools.partial(LiteSession, path, None, None)
        session = self._open()
        self.runtime = session.runtime
        interpreter = session.interpreter
        self._order = session.ports
        self._results = session.results
        if keys and interpreter.get_signature_list():
            runner = interpreter.get_signature_runner()
            self.inputs = runner.get_input_details()
            self.outputs = runner.get_output_details()
        else:
            self.inputs = {port["name"]: port for port in interpreter.get_input_details()}
            self.outputs = {port["name"]: port for port in interpreter.get_output_details()}
            if keys:  # the converter could not give it a signature, and sorted its outputs
                self.outputs = dict(zip(sorted(keys), self.outputs.values(), strict=True))

    def run(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """Compute every output, in a new interpreter: one keeps its sizes, and a recurrent layer's state."""
        session = self._open()
        by_tensor = {port["index"]: _as_taken(given[name], port) for name, port in self.inputs.items()}
        session.upload({str(index): by_tensor[index] for index in self._order})
        session.compute()
        got = dict(zip(self._results, session.download(), strict=True))
        return {name: dequantized(got[port["index"]], port["quantization"]) for name, port in self.outputs.items()}
