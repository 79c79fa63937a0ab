"""The header of a safetensors file."""

from __future__ import annotations

import json
import math
import operator
from pathlib import Path

from haoline_analysis import formats
from haoline_analysis.base import limits
from haoline_analysis.base.errors import FileError
from haoline_analysis.formats.builder import stored_bytes
from haoline_analysis.formats.options import Options
from haoline_analysis.graph import Graph, Location, Weight

_LONGEST_HEADER = 100 * 2**20
_DTYPES = {"F64": "fp64", "F32": "fp32", "F16": "fp16", "BF16": "bf16", "BOOL": "bool", "F4": "fp4"}


def read(path: Path, options: Options) -> Graph:
    from haoline_analysis.formats.llm import hub

    return hub.read(path, options)


def _dtype(code: str) -> str:
    integer = {"I": "int", "U": "uint"}.get(code[0])
    return _DTYPES.get(code) or (integer + code[1:] if integer else "fp" + code[1])


def read_table(path: Path) -> dict[str, Weight]:
    """Read a file's tensor table. Every element counts as a parameter; `hub` corrects that for packed tensors."""
    length = int.from_bytes(formats.head_of(path)[:8], "little")
    size = path.stat().st_size
    truncated = FileError(path, "is truncated or damaged. Copy or download it again.")
    if length > min(size - 8, _LONGEST_HEADER):
        raise truncated
    with path.open("rb") as stream:
        stream.seek(8)
        header = json.loads(stream.read(length))
    header.pop("__metadata__", None)
    limits.check_count(len(header), "tensors")
    table = {}
    for name, entry in header.items():
        start, end = map(operator.index, entry["data_offsets"])
        shape = tuple(map(operator.index, entry["shape"]))
        limits.check_rank(len(shape))
        if not 0 <= start <= end <= size - 8 - length or min(shape, default=0) < 0:
            raise truncated
        if stored_bytes(dtype := _dtype(entry["dtype"]), shape) > end - start:
            raise truncated
        table[name] = Weight(
            dtype,
            shape,
            math.prod(shape),
            end - start,
            location=Location(path, 8 + length + start, shape),
        )
    return table
