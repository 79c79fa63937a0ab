"""The what-if: where a model runs, at which precision, on inputs of which size."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.base.releases import parse_version

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "fp8", "int8", "int4")
RUNTIMES = ("eager", "compiled", "tensorrt", "onnxruntime")
GGUF_MIXES = (
    *("q2_k", "q3_k_s", "q3_k_m", "q3_k_l", "iq4_xs", "iq4_nl", "q4_0", "q4_1", "q4_k_s", "q4_k_m"),
    *("q5_0", "q5_1", "q5_k_s", "q5_k_m", "q6_k", "q8_0", "mxfp4_moe"),
)
QUANTIZATIONS = ("fp8", "int8", "gptq-int8", "nvfp4", "mxfp4", "awq", "gptq", "nf4", *GGUF_MIXES)
LARGEST_SIZE = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """Every field is optional. What is left out gets a default, which the report states."""

    hardware: str | None = None
    precision: str | None = None  # None: each tensor keeps the file's own
    runtime: str | None = None
    batch_size: int | None = None
    sequence: int | None = None
    past: int | None = None  # tokens already in a decoder's KV cache
    resolution: tuple[int, int] | None = None  # height, width
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict, hash=False)
    tensorrt: str | None = None  # the version that will build or load it; it implies that runtime
    cuda_graphs: bool | None = None  # kernels are replayed as a graph, not launched one by one
    rebuild: bool | None = None  # as if exported or built again: no size is fixed, nor an engine's precision
    quantization: str | None = None  # a transformer's weights as that tool writes them. None: as the file has them

    def __post_init__(self) -> None:
        for name, choices in (("precision", PRECISIONS), ("runtime", RUNTIMES), ("quantization", QUANTIZATIONS)):
            if (value := getattr(self, name)) is not None and value not in choices:
                raise HaolineError(f"Unknown {name} {value!r}. Choose one of {', '.join(choices)}.")
        if self.tensorrt is not None:
            object.__setattr__(self, "tensorrt", parse_version(self.tensorrt))
            object.__setattr__(self, "runtime", self.runtime or "tensorrt")
        for name, least in (("batch_size", 1), ("sequence", 1), ("past", 0)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _size(value, least, f"The {name.replace('_', ' ')}"))
        if self.resolution is not None:
            if len(self.resolution) != 2:
                raise HaolineError("The resolution needs a height and a width, such as 480x640.")
            object.__setattr__(self, "resolution", tuple(_size(side, 1, "A resolution") for side in self.resolution))
        shapes = {name: tuple(_size(n, 0, f"Each size of {name}") for n in dims) for name, dims in self.shapes.items()}
        object.__setattr__(self, "shapes", shapes)


def parse_sizes(value: str) -> tuple[int, ...] | None:
    parts = [part.strip() for part in re.split(r"[xX×,]", value.strip(" []()"))]
    return tuple(map(int, parts)) if all(part.isdecimal() and len(part) < 20 for part in parts) else None


def parse_resolution(value: str) -> tuple[int, int]:
    sizes = parse_sizes(value)
    if sizes is None or len(sizes) > 2 or 0 in sizes:
        raise HaolineError(f"The resolution {value!r} is not a positive height and width. Write it as 480x640.")
    return sizes[0], sizes[-1]


def _size(value: object, least: int, what: str) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= LARGEST_SIZE:
        raise HaolineError(f"{what} must be a whole number from {least} to {LARGEST_SIZE:,}, not {value!r}.")
    return int(value)
