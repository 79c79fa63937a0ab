"""ONNX to TFLite through onnx2tf, whose pins clash with ours, so that it lives in an environment of its own."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from haoline_analysis.base import folders
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.formats.convert.feeds import Json
from haoline_analysis.formats.convert.programs import Workshop, failure

REQUIREMENT = "onnx2tf==1.29.24"

_PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
_READY = "ready"
_COLOURS = (1, 3, 4)


def own_environment() -> Path:
    """Name the folder of the environment that `install` makes."""
    return folders.data() / "onnx2tf"


def is_installed() -> bool:
    return (own_environment() / _READY).exists()


def find(named: Path | None) -> Path:
    """Give the Python of the environment that was named, or else of our own."""
    if named is None and is_installed():
        return own_environment() / _PYTHON
    if named is None:
        raise HaolineError(
            "That needs onnx2tf, in an environment of its own. Name one with --onnx2tf FOLDER, "
            f"or add --install-onnx2tf, which downloads {REQUIREMENT} and TensorFlow to make one."
        )
    python = named / _PYTHON if named.is_dir() else named
    if python.stem == "onnx2tf":  # its command, which lies beside its Python
        python = python.with_name(Path(_PYTHON).name)
    if not (python.is_file() and os.access(python, os.X_OK)):
        raise HaolineError(f"{named} is no Python environment. Give --onnx2tf the folder of one that has onnx2tf.")
    return python.absolute()  # not resolved: an environment's Python is a link to the system's


def install(workshop: Workshop) -> None:
    """Make our own environment with pip. One that was left unfinished is not used, and is made again."""
    home = own_environment()
    commands = (
        [sys.executable, "-I", "-m", "venv", "--clear", str(home)],
        [str(home / _PYTHON), "-I", "-m", "pip", "install", "--no-input", "--no-compile", REQUIREMENT],
    )
    try:
        for command in commands:
            status, lines = workshop.run(command)
            if status:
                raise failure("installing onnx2tf", status, lines, r"(?i)^error: (.*)")
        (home / _READY).touch()
    finally:
        if not is_installed():
            shutil.rmtree(home, ignore_errors=True)


def layout_of(shape: Sequence[int]) -> list[int] | None:
    """Give the order of axes in which TFLite takes an input: an image has its channels last. None: as it was."""
    if len(shape) != 4 or (shape[3] in _COLOURS and shape[1] not in _COLOURS):
        return None
    return [0, 2, 3, 1]


def convert(python: Path, request: Json, workshop: Workshop) -> str:
    """Write the request's draft, and give the converter's name and version."""
    (workshop.folder / "request.json").write_text(json.dumps(request), encoding="utf-8")
    variables = {
        "PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", "")]),  # it runs onnxsim by name
        "PYTHONPATH": "",
        "PIP_NO_INDEX": "1",  # onnxsim installs what it misses
        "ORT_DISABLE_TELEMETRY": "1",
        "TMPDIR": str(workshop.folder),
    }
    status, lines = workshop.run([str(python), "-I", str(Path(__file__).with_name("lite.py"))], variables)
    if any(line.startswith("ModuleNotFoundError") for line in lines[-1:]):
        raise HaolineError(f"the environment of {python} lacks {lines[-1].split()[-1]}. Install {REQUIREMENT} in it")
    version = workshop.folder / "version"
    if status or not version.exists():
        raise failure("onnx2tf", status, lines, r"^(?:ERROR: (?!The trace log)|\w+Error: )(.*)")
    return f"onnx2tf {version.read_text(encoding='utf-8')}"
