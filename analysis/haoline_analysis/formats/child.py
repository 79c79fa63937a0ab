"""Run one of our modules in a child process, so that a framework's crash or weight stays there."""

from __future__ import annotations

import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from haoline_analysis.errors import HaolineError

TIMEOUT_S = 600


def is_installed(module: str) -> bool:
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.origin is not None  # not a stray folder of that name


def require(module: str, extra: str) -> None:
    if not is_installed(module):
        raise HaolineError(
            f"That needs {module}, which is not installed. In HaoLine's folder, run: pip install -e '.[{extra}]'"
        )


def run(module: str, request: dict[str, Any]) -> Any:
    """The child's `answer(request)`. It goes through a file, since model code may print anything."""
    with tempfile.TemporaryDirectory() as folder:
        reply = Path(folder, "reply.json")
        # -P keeps the working directory, which may be a stranger's model folder, off the import path.
        command = [sys.executable, "-P", "-m", __name__, module, str(reply)]
        try:
            done = subprocess.run(
                command, input=json.dumps(request).encode(), capture_output=True, timeout=TIMEOUT_S, check=False
            )
        except subprocess.TimeoutExpired:
            raise HaolineError(f"it did not finish in {TIMEOUT_S} s") from None
        if not reply.exists():
            ending = f"signal {-done.returncode}" if done.returncode < 0 else f"status {done.returncode}"
            raise HaolineError(f"its process crashed with {ending}")
        result = json.loads(reply.read_text(encoding="utf-8"))
    if "error" in result:
        raise HaolineError(result["error"])
    return result["answer"]


def _serve(module: str, reply: Path) -> None:
    try:
        result = {"answer": importlib.import_module(module).answer(json.load(sys.stdin))}
    except Exception as error:  # whatever the framework or the model raises
        lines = str(error).strip().splitlines() or [""]
        kind = "" if isinstance(error, HaolineError) else f"{type(error).__name__}: "
        result = {"error": f"{kind}{lines[-1] if 'TorchScript' in lines[0] else lines[0]}"[:300].rstrip(".")}
    reply.write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    _serve(sys.argv[1], Path(sys.argv[2]))
