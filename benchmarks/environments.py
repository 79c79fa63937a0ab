"""A virtual environment for each tool, all with the same onnx, ml_dtypes and numpy."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = {"HaoLine": str(ROOT), "onnx-tool": "onnx-tool==1.0.1", "haoline 1.3.0": "haoline==1.3.0"}
_SHARED = ("onnx==", "ml_dtypes==", "numpy==", "protobuf==")


def scripts_of(tool: str, folder: Path) -> Path:
    """A peer is installed once. Ours is installed afresh, as a wheel."""
    home = folder / tool.replace(" ", "-")
    pins = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if line.startswith(_SHARED)]
    if not home.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
    subprocess.run([home / "bin/pip", "install", "--quiet", PACKAGES[tool], *pins], check=True, stdout=sys.stderr)
    return home / "bin"
