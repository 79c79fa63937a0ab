"""An engine's contents as both of its sources, the bytes and trtexec's JSON, describe them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from haoline_analysis.graph import Shape

# In order of testing: one name can contain another.
_KEYWORDS = {
    "bfloat": "bf16",
    "bf16": "bf16",
    "fp32": "fp32",
    "fp16": "fp16",
    "half": "fp16",
    "fp8": "fp8",
    "e4m3": "fp8",
    "e8m0": "fp8",
    "fp4": "fp4",
    "uint8": "uint8",
    "int8": "int8",
    "int32": "int32",
    "int64": "int64",
    "int4": "int4",
    "bool": "bool",
    "float": "fp32",
}


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str | None
    dims: Shape | None  # negative where dynamic; below -1, equal numbers are tied together
    layout: str = ""

    @property
    def is_myelin_constant(self) -> bool:
        """Generated kernels list their weights among their inputs."""
        return bool(re.search(r"_dconst|_constant[A-Z]|^__mye", self.name))


@dataclass(frozen=True)
class Layer:
    name: str
    inputs: Sequence[Tensor] = ()
    outputs: Sequence[Tensor] = ()
    fields: Mapping[str, Any] = field(default_factory=dict)  # under the keys of trtexec's detailed JSON


@dataclass(frozen=True)
class Binding:
    tensor: Tensor
    is_input: bool
    profile: tuple[Shape, Shape, Shape] | None = None  # min, opt, max


def dtype_in(description: object) -> str | None:
    lowered = str(description).lower()
    return next((dtype for keyword, dtype in _KEYWORDS.items() if keyword in lowered), None)


def files_beside(engine: Path, *endings: str) -> list[Path]:
    """model.layers.json or model.engine.layers.json, for model.engine or for its layer file."""
    stems = dict.fromkeys([engine.name, engine.stem, re.sub(r"\.(layers|graph)\.json$", "", engine.name)])
    return [file for stem in stems for ending in endings if (file := engine.with_name(f"{stem}.{ending}")).is_file()]


def export_command(engine: Path | None) -> str:
    name, stem = (str(engine), engine.stem) if engine else ("model.engine", "model")
    return shlex.join(
        [
            "trtexec",
            f"--loadEngine={name}",
            "--profilingVerbosity=detailed",
            f"--exportLayerInfo={stem}.layers.json",
            f"--exportProfile={stem}.profile.json",
            "--separateProfileRun",
        ]
    )


REBUILD_COMMAND = "trtexec --onnx=model.onnx --profilingVerbosity=detailed --exportLayerInfo=model.layers.json"
