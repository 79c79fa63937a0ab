"""What a release offers, as data. `released/` holds the files that the last release wrote, and its record.

At a release, `python -m tests.promises` records the interface again. Between releases the record never changes.
"""

import contextlib
import csv
import dataclasses
import gzip
import importlib
import inspect
import io
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import click

from haoline_analysis.exports.json_text import dumps
from haoline_tui import cli
from tests import engines
from tests.llm_server import Server

RELEASED = Path(__file__).parent / "released"
RECORD = RELEASED / "interface.json"

RUNS = [
    "inspect models/net.onnx --fail-on risk>=high",
    "inspect models/net.onnx --hardware measured-amd-epyc --profile trace.json",
    "inspect gpt2.onnx",
    "inspect m.engine --profile m.profile.json",
    "plan models/net.onnx --target-latency 5ms",
    "plan unet.onnx --target-fps 30",
    "plan gpt2.onnx",
    "summarize models/net.onnx",
    "compare report.json models/net.onnx --fail-on weight_increase=0% --fail-on param_increase=0%",
    "compare report.json report-profiled.json --eval-metrics bench.json --eval-metrics bench.json",
    "compare models/net.onnx models/net_wide.onnx --run",
    "weights models/net.onnx",
    "weights models/net.onnx --prune 0.5",
    "bench models/net.onnx --runs 3 --warm-up 1 --no-record",
    "diagnose trace.json --model models/net.onnx",
    "diagnose trace.json trace.json",
    "guard --history history.jsonl",
    "guard --history history.jsonl --leaderboard",
    "scan models --checksum --out-dir scan",
    "list-hardware",
    "doctor",
]
# A command, and the table that it writes.
TABLES = {
    "inspect models/net.onnx --layer-csv out.csv": "out.csv",
    "compare report.json report-profiled.json --layer-csv out.csv": "out.csv",
    "guard --history history.jsonl --out-csv out.csv": "out.csv",
    "scan models --out-dir scan": "scan/index.csv",
}
CALLABLES = [
    "haoline_analysis:load",
    "haoline_analysis:analyze",
    "haoline_analysis:Scenario",
    "haoline_analysis:Finding",
    "haoline_analysis:Report.to_dict",
    "haoline_analysis:Report.to_markdown",
]
# Under these, keys follow the model, the run or the machine, not the format.
_OPEN = re.compile(
    r"\.((scenario|benchmark)\.shapes|variants\.metrics|metadata|flops_by_type|parts|idle_us"
    r"|added|removed|fused|changed)$"
)
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def lay_out(folder, server):
    """Copy the released files into a folder, add other kinds of model, and give the variables that lead there."""
    shutil.copytree(RELEASED, folder, dirs_exist_ok=True)
    for name in ("gpt2.onnx", "unet.onnx"):
        (folder / name).write_bytes(gzip.decompress((RELEASED.parent / f"models/{name}.gz").read_bytes()))
    with contextlib.chdir(folder):
        engines.write_engine("m.engine")
        engines.write_profile([(engines.LAYERS[0][0], 0.02)]).rename("m.profile.json")
    homes = {f"XDG_{name.upper()}_HOME": str(folder / name) for name in ("config", "data", "cache")}
    # The stored settings name an LLM at a port that is not ours.
    return homes | {"HAOLINE_LLM_BASE_URL": server.url}


def output_of(line):
    """The stdout of a command that must succeed."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert cli.run(line.split()) == 0, line
    return out.getvalue()


def _typed_keys(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _typed_keys(item, path)
    elif isinstance(value, dict) and not _OPEN.search(path):
        for key, item in value.items():
            inner = f"{path}.{key}".replace(".children.children", ".children")
            yield inner, _TYPES.get(type(item))
            yield from _typed_keys(item, inner)


def keys_of(line):
    """The path of each key that a command prints, and its types other than null."""
    found = {}
    document = json.loads(output_of(f"{line} --json"))
    if line.startswith("bench"):
        document["diagnosis"] = {}  # its lists follow the timings, and `diagnose` holds its keys
    for path, kind in _typed_keys(document, ""):
        found.setdefault(path, set()).add(kind)
    return {path: sorted(kinds - {None}) for path, kinds in sorted(found.items())}


def columns_of(line):
    output_of(line)
    return next(csv.reader(Path(TABLES[line]).read_text().splitlines()))


def flags_of(name):
    """Each flag of a command: whether it takes a value, whether it repeats, and its choices."""
    context = click.Context(cli.haoline, help_option_names=["-h", "--help"])
    command = cli.haoline.get_command(context, name)
    found = {}
    for option in command.get_params(click.Context(command, context)):
        if isinstance(option, click.Option):
            choices = list(getattr(option.type, "choices", ()))
            described = {"value": not option.is_flag, "repeats": option.multiple, "choices": choices}
            found |= dict.fromkeys(option.opts + option.secondary_opts, described)
    return found


def parameters_of(name):
    """Each parameter in order: its name, how it may be passed, and its default."""
    module, _, path = name.partition(":")
    target = importlib.import_module(module)
    for part in path.split("."):
        target = getattr(target, part)
    return [
        {
            "name": each.name,
            "kind": each.kind.name,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for each in inspect.signature(target).parameters.values()
    ]


def names():
    """The public names, the members of Severity, and the fields of a report's totals."""
    package = importlib.import_module("haoline_analysis")
    totals = package.analyze(package.load(RELEASED / "models/net.onnx")).totals
    return {
        "package": [name for name in package.__all__ if hasattr(package, name)],
        "Severity": [f"{member.name}={member.value}" for member in package.Severity],
        "Report.totals": [field.name for field in dataclasses.fields(totals)],
    }


def record():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.closing(Server()) as server:
        os.environ.update(lay_out(Path(folder), server))
        interface = {
            "flags": {
                name: [{"flag": flag} | about for flag, about in flags_of(name).items()] for name in cli.COMMANDS
            },
            "keys": {line: keys_of(line) for line in RUNS},
            "columns": {line: columns_of(line) for line in TABLES},
            "parameters": {name: parameters_of(name) for name in CALLABLES},
            "names": names(),
        }
    RECORD.write_text(dumps(interface))


if __name__ == "__main__":
    record()
