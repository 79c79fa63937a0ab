"""Turn a report's JSON into typed values. A live report goes the same way, so it equals its saved copy."""

from __future__ import annotations

import json
import math
from dataclasses import fields
from pathlib import Path
from typing import Any

from haoline_analysis.base import encoding, files, stored, text
from haoline_analysis.base.errors import FileError
from haoline_analysis.base.version import __version__
from haoline_analysis.compare.snapshot import BlockRecord, NodeRecord, PortRecord, RiskRecord, Snapshot
from haoline_analysis.config.triage import State
from haoline_analysis.exports.document import SCHEMA_VERSION, Json
from haoline_analysis.report import Report, Severity
from haoline_analysis.scenario import Scenario

_TOTALS = ("parameters", "macs", "weight_bytes", "peak_activation_bytes")
_ALWAYS_RECORDED = ("batch_size", "sequence", "past")
_ESTIMATES = ("memory_bytes", "latency_ms")


def of_report(report: Report) -> Snapshot:
    return _snapshot(report.to_dict(), is_saved=False)


def of_file(path: Path) -> Snapshot | None:
    """Read a file of `inspect --out-json`. Gives None for any other file."""
    try:
        with path.open("rb") as stream:
            head = encoding.opening(stream.read(64))
    except OSError:
        return None  # the model reader will say why
    if not head.lstrip().startswith("{"):
        return None
    source = files.read_text(path)
    if '"schema_version"' not in source:
        return None
    try:
        document = json.loads(source, parse_float=_finite, parse_constant=_finite)
        stored.check_version(path, document["schema_version"], SCHEMA_VERSION)
        return _snapshot(document, is_saved=True)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise FileError(path, "is a damaged or truncated report. Save it again with inspect --out-json.") from None


def _finite(written: str) -> float:
    if not math.isfinite(value := float(written)):
        raise ValueError(written)
    return value


def _number(value: Any) -> Any:
    """isfinite raises for whatever is no number."""
    if value is not None and not math.isfinite(value):
        raise ValueError(value)
    return value


def _word(value: Any) -> str | None:
    return None if value is None else text.clean(value)


def _sizes(value: Any) -> tuple[Any, ...] | None:
    return None if value is None else tuple(map(_number, value))


def _node(node: Json) -> NodeRecord:
    outputs = node["shapes"]["outputs"]
    return NodeRecord(
        key=text.clean(node["key"]),
        name=text.clean(node["name"]),
        label=text.clean(node.get("label") or node["name"] or node["key"]),
        op=text.clean(node["op"]),
        kind=text.clean(node["kind"]),
        block=text.clean(node["block"]),
        input_count=len(node["shapes"]["inputs"]),
        output_shape=_sizes(outputs[0]) if outputs else None,
        dtype=_word(node["dtype"]),
        computes_in=_word(node.get("precision")),
        weight_dtype=_word(node.get("weight_dtype")),
        in_attention=bool(node.get("in_attention")),
        parameters=_number(node["parameters"]),
        macs=_number(node["macs"]),
        weight_bytes=_number(node["weight_bytes"]),
        activation_bytes=_number(node["activation_bytes"]),
        latency_ms=_number(node["latency_ms"]),
        measured_ms=_number(node.get("measured_ms")),
    )


def _block(block: Json) -> BlockRecord:
    children = [_block(child) for child in block["children"]]
    return BlockRecord(text.clean(block["name"]), text.clean(block["path"]), int(block["repeats"]), children)


def _risk(risk: Json) -> RiskRecord:
    return RiskRecord(
        id=text.clean(risk["id"]),
        key=text.clean(risk["key"]),
        severity=Severity(risk["severity"]),
        title=text.clean(risk["title"]),
        is_settled=State(risk["state"]).settled,
    )


def _setting(value: Any) -> Any:
    """A value as Scenario holds it."""
    if isinstance(value, dict):
        return {text.clean(name): _sizes(shape) for name, shape in value.items()}
    if isinstance(value, str):
        return text.clean(value)
    return _sizes(value) if isinstance(value, list) else _number(value)


def _scenario(scenario: Json) -> dict[str, Any]:
    """Every field of Scenario that the report records."""
    recorded = [field.name for field in fields(Scenario) if field.name in scenario]
    found = {key: _setting(scenario[key]) for key in (*recorded, *_ALWAYS_RECORDED)}
    return found | {
        "hardware": text.clean(scenario["hardware"]),
        "runtime": text.clean(scenario["runtime"]),
        "precision": _word(scenario["precision"]),
        "resolution": _sizes(scenario["resolution"]),
        "shapes": _setting(dict(scenario["shapes"])),
    }


def _port(port: Json) -> PortRecord:
    declared = port["declared_shape"]
    if declared is not None:
        declared = tuple(size if isinstance(size, int) else None for size in declared)
    return PortRecord(text.clean(port["name"]), _word(port["dtype"]), _sizes(port["shape"]), declared)


def _is_outdated(document: Json) -> bool:
    """The first reports go by their lack of a key too, since later builds bore the same version."""
    return document["haoline_version"] != __version__ or "tensorrt" not in document["scenario"]


def _snapshot(document: Json, is_saved: bool) -> Snapshot:
    totals = document["totals"]
    estimate = document["estimate"]
    values = {key: _number(totals[key]) for key in _TOTALS} | {key: _number(estimate[key]) for key in _ESTIMATES}
    partial = frozenset(totals["partial"])
    if not estimate["complete"]:
        partial = partial.union(_ESTIMATES)
    measured = document.get("measured")
    return Snapshot(
        scenario=_scenario(document["scenario"]),
        is_saved=is_saved,
        is_outdated=_is_outdated(document),
        is_engine="engine" in document["model"],
        inputs=[_port(port) for port in document["model"]["inputs"]],
        outputs=[_port(port) for port in document["model"]["outputs"]],
        totals=values,
        partial=partial,
        is_costed=bool(totals["complete"]),
        has_all_risks=document["model"]["nodes"] is not None and not document.get("triage_problem"),
        layer_sum_ms=_number(measured["layer_sum_ms"]) if measured else None,
        unmatched_rows=_number(measured["unmatched_rows"]) if measured else 0,
        nodes=[_node(node) for node in document["nodes"]],
        blocks=[_block(block) for block in document["blocks"]],
        risks=[_risk(risk) for risk in document["risks"]],
        published={key: document[key] for key in ("scenario", "totals", "estimate")},
    )
