"""Accuracy and speed figures that the user measured, in the shapes that tools and spreadsheets save them."""

from __future__ import annotations

import csv
import json
import math
import re
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from haoline_analysis.base import files, text
from haoline_analysis.base.errors import FileError, HaolineError
from haoline_analysis.compare.metrics import LATENCY, Record, plain_name

_IDS = ("model_id", "model", "file", "path", "variant", "name", "id")
_MS_PER = {"ms": 1, "s": 1000, "sec": 1000, "seconds": 1000, "us": 0.001, "µs": 0.001}
_LATENCY = re.compile(
    r"((mean|avg|average|median|p50)_)?(latency|inference_time)(_(mean|avg|median|p50))?(_(?P<unit>ms|s|sec|seconds|us|µs))?(_(mean|avg|median|p50))?"
)
_PERF_TEST = re.compile(r"Average inference time cost(?: total)?(?::| is)\s*([\d.e+-]+)\s*(ms|sec|s)\b")
_MISSING = ("", "n/a", "na", "-", "none", "null")


def read_metrics(path: Path) -> list[Record]:
    # Fences and comment lines come with text that was pasted.
    source = re.sub(r"(?m)^\s*(```|//).*$", "", files.read_text(path)).strip()
    try:
        if found := _PERF_TEST.search(source):
            return [Record(values={LATENCY: float(found[1]) * _MS_PER[found[2]]})]
        rows = _json_rows(source) if source[:1] in ("{", "[") else _csv_rows(source)
        if records := [record for row in rows if (record := _record(row)).values]:
            return records
    except HaolineError as error:
        raise HaolineError(f"{path}: {error}") from None
    raise FileError(
        path, f"{'holds no metrics' if source else 'is empty'}. See docs/compare.md for the forms that are read."
    )


def _json_rows(source: str) -> list[dict[str, Any]]:
    try:
        document = json.loads(source, strict=False)
    except (ValueError, RecursionError) as error:
        try:
            document = [json.loads(line) for line in source.splitlines() if line.strip()]
        except ValueError:
            raise HaolineError(f"it is not valid JSON ({error}). Correct it.") from None
    rows = [row for row in (document if isinstance(document, list) else [document]) if isinstance(row, dict)]
    if rows and all("latencyMs" in row for row in rows):  # trtexec --exportTimes
        return [{LATENCY: statistics.median(_number("latencyMs", row["latencyMs"], False) or 0 for row in rows)}]
    return [dict(_flat(rows))] if _is_named_list(rows) else [dict(_flat(row)) for row in rows]


def _is_named_list(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(row, dict) and "value" in map(plain_name, row) for row in value)
    )


def _flat(value: Any) -> Iterator[tuple[str, Any]]:
    if _is_named_list(value):
        for row in ({plain_name(key): item for key, item in row.items()} for row in value):
            yield (
                f"{row.get('name') or row.get('metric')} {row.get('unit') or ''}",
                f"{row['value']}%" if row.get("unit") == "%" else row["value"],
            )
    elif isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(item, dict | list):
                yield key, item
            else:  # {"latency_ms": {"p50": 3}} keeps its own name; eval and perf are only headings
                yield from (
                    (f"{key} {name}" if "latency" in key.lower() else name, inner) for name, inner in _flat(item)
                )


def _csv_rows(source: str) -> list[dict[str, Any]]:
    lines = [
        line for line in source.splitlines() if line.strip(' ,;\t"') and not line.lower().startswith(("#", "sep="))
    ]

    def table(delimiter: str) -> list[list[str]]:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        # A title above the header fills one cell at most.
        return next((rows[n:] for n, row in enumerate(rows) if sum(bool(cell.strip()) for cell in row) > 1), [[]])

    try:
        header, *rows = max(
            map(table, ";\t|,"),
            key=lambda rows: (len(rows) > 1) * sum(bool(re.search("[a-z]", c, re.I)) for c in rows[0]),
        )
    except csv.Error as error:
        raise HaolineError(f"it is not valid CSV ({error}). Save it again.") from None
    # A row of group headings has gaps, and the real header under it has none and no figure.
    if rows and not all(header) and all(re.match(r"[^\W\d]", cell) for cell in rows[0]):
        header, *rows = rows
    rows = [row for row in rows if plain_name(row[0]) not in ("total", "sum", "average", "mean")]
    for row in rows:
        if any(cell.strip() for cell in row[len(header) :]):
            raise HaolineError(
                f"the row {text.listing(row)} has more cells than the header. Use semicolons with decimal commas."
            )
    found = [dict(zip(header, row, strict=False)) for row in rows if row != header]
    if not _is_named_list(found):
        return found
    groups: dict[str, list[dict[str, Any]]] = {}  # one metric a row
    for entry in found:
        groups.setdefault(next((v for k, v in entry.items() if plain_name(k) in _IDS[:5]), ""), []).append(entry)
    return [{"model": model, **dict(_flat(entries))} for model, entries in groups.items()]


def _number(name: str, value: Any, strict: bool) -> float | None:
    written = re.sub(r"[\s'\u00a0]", "", str(value)).lower().replace("−", "-")
    if written in _MISSING or isinstance(value, bool):
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}%?", written):
        raise HaolineError(f"{name} is {value}, which may be thousands or decimals. Write it with a point or no comma.")
    comma_last = written.rfind(",") > written.rfind(".")
    written = written.replace(".", "").replace(",", ".") if comma_last else written.replace(",", "")
    try:
        number = float(written.removesuffix("%")) / (100 if written.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) and strict:
        raise HaolineError(f"{name} is {value!r}, which is not a number. Correct it, or leave it empty.")
    return number if math.isfinite(number) else None


def _record(row: Mapping[str, Any]) -> Record:
    named, values = {plain_name(key): value for key, value in row.items()}, dict[str, float]()
    for name, value in named.items():
        if latency := _LATENCY.fullmatch(name):
            unit = re.search(r"(ms|us|µs|sec|s)$", str(value).strip().lower())
            number = _number(name, str(value).strip()[: unit.start()] if unit else value, True)
            if number is not None and (number <= 0 or not (unit or latency["unit"])):
                raise HaolineError(f"{name} needs a positive figure and a unit. Name it latency_ms.")
            values |= (
                {}
                if number is None or LATENCY in values
                else {LATENCY: number * _MS_PER[unit[1] if unit else latency["unit"]]}
            )
        elif (
            name not in _IDS
            and (number := _number(name, value, bool(re.match("acc|top|map|f1|wer", name)))) is not None
        ):
            values[name] = number
    model_id = next((str(named[key]) for key in _IDS if named.get(key)), "")
    return Record(
        text.clean(model_id).strip(),
        "" if "precision" in values else plain_name(str(named.get("precision") or "")),
        values,
    )
