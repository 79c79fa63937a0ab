"""What the name of a fused layer says: the nodes that it came from, where it belongs, and a short label."""

from __future__ import annotations

import re

from haoline_analysis.base import text
from haoline_analysis.formats.tensorrt.layers import Layer
from haoline_analysis.graph import shared_scope

_ONNX_LAYER = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX|$)")
_PATH = re.compile(r"[\w.\-]*(?:/[\w.\-]+)+")
_JOINTS = re.compile(r" \+ | \|\| |PWN\(|\{ForeignNode\[|\]\}|\.\.\.|, |\)+$")
_REFORMAT = re.compile(r"Reformatting CopyNode for (Input|Output) Tensor \d+ to (.*)", re.DOTALL)
_REGION = re.compile(r"\{ForeignNode\[(.*?)(?:\.\.\.(.*))?\]\}", re.DOTALL)
_PRODUCT = re.compile(r"conv|gemm|matmul", re.I)
# Steps that the importer made up, and constants, which are named as tensors are.
_INCIDENTAL = re.compile(r"Unnamed Layer|ONNXTRT_|reshape_(before|after)_|:\d+$|^\d+$|\.(weight|bias)$|_output_\d+$")


def origins(layer: Layer) -> list[str]:
    """List the ONNX nodes that the layer's metadata names."""
    return [text.clean(name) for name in _ONNX_LAYER.findall(str(layer.fields.get("Metadata", "")))]


def steps(name: str) -> list[str]:
    """Split a fused name into those of its steps."""
    pieces = (re.sub(r"_myl\d+_\d+$", "", piece.rstrip(")")) for piece in _JOINTS.split(name))
    return [piece for piece in pieces if piece]


def scope(layer: Layer) -> tuple[str, ...]:
    """Find the module of the layer's main ONNX node, or what all its nodes share when none stands out."""
    names = origins(layer) or _PATH.findall(layer.name)
    main = _main(names)
    if main is names and _PRODUCT.search(layer.type):
        main = names[:1]  # the rest were fused into it
    paths = [name.split("/") for name in main if "/" in name]
    return shared_scope([[text.clean(part) for part in path[:-1] if part] for path in paths])[:32]


def label(name: str) -> str:
    """Shorten a fused name to its main step and its last. Gives "" for a name of one step."""
    name = text.clean(name)
    if reformat := _REFORMAT.fullmatch(name):
        side = "into" if reformat[1] == "Input" else "out of"
        return f"reformat {side} {_main(_telling(reformat[2]))[0]}"
    if region := _REGION.match(name):
        return " … ".join(dict.fromkeys(_telling(end)[0] for end in region.groups() if end))
    if steps(name) == [name]:
        return ""
    own = _telling(name)
    main = _main(own)[0]
    if own[-1] == main:
        return main
    return f"{main} + {own[-1].rpartition('/')[2]}"


def _telling(name: str) -> list[str]:
    own = steps(name)
    return [step for step in own if not _INCIDENTAL.search(step)] or own[-1:] or [name]


def _main(names: list[str]) -> list[str]:
    return [name for name in names if _PRODUCT.match(name.rpartition("/")[2])] or names
