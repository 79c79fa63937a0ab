"""Finish an ONNX file that a converter has written."""

from __future__ import annotations

import json
from pathlib import Path

import onnx

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.base.version import __version__
from haoline_analysis.formats.onnx.wire import read_model


def gather(scattered: Path, target: Path) -> None:
    """Save a model that has a file for each large tensor with one data file in their place."""
    onnx.save(onnx.load(scattered), target, save_as_external_data=True, location=f"{target.name}.data")


def require_opset(path: Path, opset: int) -> None:
    """Refuse a file of another opset than was asked for, which torch.onnx writes when it cannot reach that one."""
    written = next((each.version for each in read_model(path).opset_import if each.domain in ("", "ai.onnx")), opset)
    if written != opset:
        raise HaolineError(f"the converter could write opset {written}, but not {opset}. Give --opset {written}")


def record(path: Path, converter: str) -> None:
    """Note the converter in the model's metadata. Protobuf merges what is appended, so the weights are not read."""
    addition = onnx.ModelProto()
    value = json.dumps({"version": 1, "haoline": __version__, "converter": converter})
    addition.metadata_props.add(key="haoline.convert", value=value)
    with path.open("ab") as stream:
        stream.write(addition.SerializeToString())
