"""ONNX models."""

from __future__ import annotations

from pathlib import Path

import onnx

from haoline_analysis.base import text
from haoline_analysis.base.errors import FileError
from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats.onnx import ops, optimized
from haoline_analysis.formats.onnx.parameters import weights_of
from haoline_analysis.formats.onnx.preflight import Preflight
from haoline_analysis.formats.onnx.program import Program, opsets_of
from haoline_analysis.formats.onnx.resolver import Resolver
from haoline_analysis.formats.onnx.risks import FileRisks
from haoline_analysis.formats.onnx.stored import Store
from haoline_analysis.formats.onnx.tensorrt_parser import Screening
from haoline_analysis.formats.onnx.values import DTYPES, Values
from haoline_analysis.formats.onnx.wire import read_model
from haoline_analysis.formats.options import Options
from haoline_analysis.formats.properties import properties
from haoline_analysis.graph import ABSENT, Dim, Graph, Port, Shape
from haoline_analysis.scenario import LARGEST_SIZE, parse_sizes


def read(path: Path, options: Options) -> Graph:
    """Read an ONNX file's structure, without its weights."""
    model = read_model(path)
    if model.ir_version >= 3 and not model.opset_import:
        # Opsets follow the graph in the file, so a cut between the two still parses.
        raise FileError(path, "names no opset: it is truncated or incomplete. Export or download it again.")
    values = Values()
    store = Store(path, values)
    optimized.state_padding(model.graph)
    program = Program(model, store)
    declared = {text.clean(port.name): port.type for port in model.graph.input}
    types = {tensor: declared[program.tensors[tensor]] for tensor in program.main.inputs if tensor != ABSENT}
    inputs = [_port(program.tensors[t], t, proto, _image_size(model)) for t, proto in types.items()]
    results = zip(model.graph.output, program.main.outputs, strict=True)
    resolver = Resolver(program, values, [(port, types[port.tensor].tensor_type.elem_type) for port in inputs])
    optimized.size_experts(program, resolver, inputs)
    opsets = opsets_of(model.opset_import)
    metadata = {
        "producer": text.clean(model.producer_name) + " " + text.clean(model.producer_version),
        "opsets": ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in opsets.items()),
    }
    return Graph(
        path=path,
        format="onnx",
        label=f"ONNX opset {opsets[ops.STANDARD]}" if ops.STANDARD in opsets else "ONNX",
        nodes=program.nodes,
        tensors=program.tensors,
        inputs=inputs,
        outputs=[_port(text.clean(port.name), tensor, port.type, ()) for port, tensor in results if tensor != ABSENT],
        weights=weights_of(program, resolver, store),
        resolve=resolver,
        top_level_nodes=len(model.graph.node),
        metadata={key: value.strip() for key, value in metadata.items() if value.strip()},
        properties=properties([("about", model.doc_string), *((e.key, e.value) for e in model.metadata_props)]),
        rules=[
            Preflight(opsets.get(ops.STANDARD), Screening(program, resolver, store)),
            FileRisks(opsets.get(ops.STANDARD), path.stat().st_size, store.problems()),
        ],
        notes=[
            Note(About.FILE, f"Counts use declared shapes, since external weights are {fault}.", tuple(files))
            for fault, files in store.problems().items()
        ]
        + list(optimized.notes_of(program)),
    )


def _port(name: str, tensor: int, proto: onnx.TypeProto, image_size: Shape) -> Port:
    declared = proto.tensor_type
    defaults = dict(enumerate(image_size, 2)) if len(declared.shape.dim) == 4 else {}
    dims = tuple(_dim(dim, defaults.get(position)) for position, dim in enumerate(declared.shape.dim))
    return Port(name, tensor, DTYPES.get(declared.elem_type), dims if declared.HasField("shape") else None)


def _dim(dim: onnx.TensorShapeProto.Dimension, default: int | None) -> int | Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return Dim(_symbol(text.clean(dim.dim_param)), default)


def _symbol(name: str) -> str:
    """Some exporters give every open dimension the same placeholder, which must not tie them together."""
    return "" if name in ("?", "-1", "None", "*") else name


def _image_size(model: onnx.ModelProto) -> Shape:
    """The height and width that Ultralytics records as imgsz, or nothing."""
    stated = next((entry.value for entry in model.metadata_props if entry.key == "imgsz"), "")
    sizes = parse_sizes(text.clean(stated)) or ()
    return (sizes[0], sizes[-1]) if 0 < len(sizes) <= 2 and all(0 < size <= LARGEST_SIZE for size in sizes) else ()
