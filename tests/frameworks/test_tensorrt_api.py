"""Every name that the live path uses is in TensorRT's published stubs. They do not parse, so they are searched."""

import ast
import re
import sys
from pathlib import Path

import haoline_analysis

CLASSES = {
    "runtime": "Runtime",
    "engine": "ICudaEngine",
    "inspector": "EngineInspector",
    "context": "IExecutionContext",
}


def test_the_live_path_uses_only_real_names():
    stubs = Path(sys.prefix, "stubs/tensorrt_bindings/tensorrt.pyi").read_text()
    classes = {found[1]: found[0] for found in re.finditer(r"^class (\w+).*?(?=^\S)", stubs, re.M | re.S)}
    folder = Path(haoline_analysis.__file__).with_name("formats") / "tensorrt"
    source = (folder / "live.py").read_text() + (folder / "session.py").read_text()
    used = {ast.unparse(node) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)}
    chains = [
        parts
        for name in used
        if (parts := name.split("."))[0] in (*CLASSES, "trt") and "(" not in name and "__" not in name
    ]
    chains.remove(["trt", "nptype"])  # written in Python, and the stubs cover only the bindings
    assert len(chains) > 20
    for first, *rest in chains:
        scope = classes[CLASSES[first]] if first in CLASSES else classes[rest[0]] if len(rest) > 1 else stubs
        assert re.search(rf"^\s*(def |class )?{rest[-1]}\b[(:]", scope, re.M), ".".join([first, *rest])
