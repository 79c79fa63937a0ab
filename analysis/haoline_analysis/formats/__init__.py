"""Tell a file's format from its content, and hand it to that format's reader."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from haoline_analysis import files
from haoline_analysis.errors import HaolineError
from haoline_analysis.graph import Graph

if TYPE_CHECKING:
    from haoline_analysis.report import Measured

SUFFIXES = (".onnx", ".engine", ".plan", ".trt", ".json")  # for the file picker only

_HEAD_BYTES = 4096
_SUPPORTED = "HaoLine opens ONNX models, TensorRT engines and trtexec layer JSON."

# In order of testing: a pattern for the first bytes, and the module whose `read` takes the file.
_READERS = [
    (rb"[pfv]trt|.{3}\x00\{", "tensorrt.engine"),
    (rb"[\x08\x12\x3a]", "onnx"),
]
_MISTAKES = [
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model. Run `git lfs pull`."),
    (rb"(?i)\s*<(!doctype|html|head|\?xml)", "is an HTML page, not a model. Download the raw file instead."),
    (rb"\x1f\x8b", "is gzip-compressed. Unpack it with gunzip first."),
    (rb".{4}TFL3", f"is a TFLite model. {_SUPPORTED}"),
    (rb"GGUF", f"is a GGUF model. {_SUPPORTED}"),
    (rb"\x89HDF", f"is an HDF5 (Keras) file. {_SUPPORTED}"),
    (rb"PK\x03\x04|\x80[\x02-\x05][^\x00]", f"is a zip archive or a pickle, such as a PyTorch file. {_SUPPORTED}"),
    (rb".{4}\x00{4}\{\"", f"is a safetensors file. {_SUPPORTED}"),
]


def read(path: Path) -> Graph:
    try:
        reader: Callable[[Path], Graph] = importlib.import_module(f"{__name__}.{_module_for(path)}").read
        return reader(path)
    except OSError as error:
        raise files.unreadable(path, error) from None


def read_profile(path: Path, graph: Graph) -> Measured:
    from haoline_analysis.formats.tensorrt import profile

    return profile.read_profile(path, graph)


def _module_for(path: Path) -> str:
    if path.is_dir():
        raise HaolineError(f"{path} is a folder. Name the model file inside it.")
    if path.exists() and not path.is_file():
        raise HaolineError(f"{path} is a pipe or device. Save the model to a regular file first.")
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if not head.strip():
        raise HaolineError(f"{path} is empty. Copy or download it again.")
    for pattern, complaint in _MISTAKES:
        if re.match(pattern, head.removeprefix(b"\xef\xbb\xbf"), re.DOTALL):
            raise HaolineError(f"{path} {complaint}")
    if re.match(r"\s*[\[{]\s*[\"{\]}]", files.decode(head).removeprefix("ï»¿")):
        return "tensorrt.layer_json"
    for pattern, module in _READERS:
        if re.match(pattern, head, re.DOTALL):
            return module
    raise HaolineError(f"{path} is not a model that can be recognised. {_SUPPORTED}")
