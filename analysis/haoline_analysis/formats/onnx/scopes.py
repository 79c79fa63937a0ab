"""The module path that an exporter left on a node."""

from __future__ import annotations

import functools
import re

from onnx import NodeProto

from haoline_analysis.base import text

_DEEPEST = 32
_QUOTED = re.compile(r"'([^']*)'")


def scope_of(node: NodeProto) -> tuple[str, ...]:
    for entry in reversed(node.metadata_props):
        if entry.key == "pkg.torch.onnx.name_scopes":
            # The last item is the op itself.
            return _from_modules(text.clean(entry.value).rpartition(",")[0])
    # tf2onnx joins the names of fused ops with semicolons.
    return _from_path(text.clean(node.name).partition(";")[0].rpartition("/")[0])


@functools.lru_cache(maxsize=1024)
def _from_modules(listed: str) -> tuple[str, ...]:
    """['', 'model', 'model.layers.0'] becomes ('model', 'layers.0')."""
    scope = []
    parent = ""
    for module in _QUOTED.findall(listed):
        if module and module != parent:
            scope.append(module.removeprefix(f"{parent}."))
            parent = module
    return tuple(scope[:_DEEPEST])


@functools.lru_cache(maxsize=1024)
def _from_path(path: str) -> tuple[str, ...]:
    return tuple(part for part in path.split("/") if part)[:_DEEPEST]
