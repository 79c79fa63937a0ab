"""Put each quantized weight of a checkpoint back together: its packed values, and the scales that go with them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from haoline_analysis.formats.llm.quantization import Quantization
from haoline_analysis.formats.table import Table
from haoline_analysis.graph import Weight

_FLOATS = ("fp64", "fp32", "fp16", "bf16")
# What tools call the tensor that holds a module's values. It is quantized if its type is not a float's.
_VALUE_NAMES = ("qweight", "weight_packed", "W_q", "codes", "q_weight", "trellis", "Qidxs", "B", "blocks", "weight", "")
_STACKED = re.compile(r"(.*_proj)_(blocks|scales?|scale_inv|weight_scale(?:_2)?|input_scale)$")
_CACHE_SCALE = re.compile(r"\.[kv]_proj\.([kv]_scale)$")
_BUFFERS = (
    *("inv_freq", "masked_bias", "position_ids", ".k_scale", ".v_scale", ".q_scale", ".kv_scale", ".prob_scale"),
    *(".input_min", ".input_max", ".output_min", ".output_max"),
)


class Tensors(NamedTuple):
    table: dict[str, Weight]
    uncounted: frozenset[str] = frozenset()  # packed in a way that is not known: their bytes are right, not their count


def _is_buffer(name: str, weight: Weight) -> bool:
    is_mask = len(weight.shape) == 4 and name.endswith(".bias")  # GPT-2 stores its causal mask
    return is_mask or weight.dtype in ("int64", "bool") or name.endswith(_BUFFERS)


def _module_and_member(name: str) -> tuple[str, str]:
    if ".weight." in name and "parametrizations" not in name:
        module, _, state = name.partition(".weight.")
        return module, f"weight.{state}"
    module, _, member = name.rpartition(".")
    if "_proj" in member:  # all of a layer's experts in one tensor
        if found := _STACKED.match(name):
            return found[1], found[2]
        if member.endswith("_proj"):
            return name, ""
    return module, member


def _values_of(members: Mapping[str, Weight]) -> str | None:
    """Name the member that holds a module's quantized values, if it has any."""
    for member in filter(members.__contains__, _VALUE_NAMES):
        if members[member].dtype not in _FLOATS or "weight.absmax" in members:
            return None if members[member].dtype in ("int64", "bool") else member
    return None


def _unpack(module: str, member: str, members: Mapping[str, Weight], stated: Quantization) -> tuple[str, float] | None:
    """Give the type of the packed weights and the bits of each, or None if the packing is not known."""
    values = members[member]
    scales = members.get("scales") or members.get("weight_scale") or members.get("scale")
    if "weight.absmax" in members:
        return "int4", 4
    if member == "qweight" and values.dtype == "int32" and scales and (zeros := members.get("qzeros")):
        # In both GPTQ and AWQ the zero points are packed like the weights, and the scales are not.
        bits = round(32 * zeros.shape[-1] / scales.shape[-1])
        return f"int{bits}", bits
    if values.dtype in ("uint8", "int8") and scales and scales.dtype in ("fp8", "uint8"):
        return "fp4", 4  # only the 4-bit floats have scales of one byte
    if member in ("weight", "") and values.dtype in ("fp8", "fp4", "int8"):
        return values.dtype, 4 if values.dtype == "fp4" else 8
    if member in ("weight", "") and values.dtype == "uint8" and not (stated.rules or scales):
        return "uint8", 8
    scheme = stated.scheme_of_stored(module) if member in ("qweight", "weight_packed", "weight") else None
    return (scheme.dtype, scheme.bits) if scheme and scheme.dtype else None


def unpacked(table: Table, stated: Quantization) -> Tensors:
    """Give each quantized weight one entry, `.weight`, with its true count and all the bytes that are spent on it."""
    modules: dict[str, dict[str, Weight]] = {}
    names: dict[str, list[str]] = {}
    for name, weight in table.items():
        if name.endswith("_scale"):
            name = _CACHE_SCALE.sub(r".\1", name)
        module, member = _module_and_member(name)
        if module not in modules:
            modules[module] = {}
            names[module] = []
        modules[module][member] = replace(weight, parameters=0) if _is_buffer(name, weight) else weight
        names[module].append(name)
    joined: dict[str, Weight] = {}
    uncounted = set()
    for module, members in modules.items():
        values = _values_of(members)
        for name, (member, weight) in zip(names[module], members.items(), strict=False):
            if values is None or member == "bias":
                joined[name] = weight
        if values is not None:
            whole = f"{module}.weight".removeprefix(".")
            kind = _unpack(module, values, members, stated)
            joined[whole] = _whole(members[values], members, kind)
            if kind is None:
                uncounted.add(whole)
    return Tensors(joined, frozenset(uncounted))


def _whole(values: Weight, members: Mapping[str, Weight], kind: tuple[str, float] | None) -> Weight:
    size = sum(weight.bytes for member, weight in members.items() if member != "bias")
    if kind is None:
        return Weight(values.dtype, values.shape, 0, size)
    count = round(8 * values.bytes / kind[1])
    is_plain = count == values.parameters and size == values.bytes
    return values if is_plain else Weight(kind[0], values.shape, count, size)
