"""A script that stands in for trtexec. It shows which flags we pass and how we treat its files, not that they build."""

import json
import sys
from pathlib import Path

from tests.engines import engine_bytes

_SCRIPT = """#!{python}
import json, os, pathlib, subprocess, sys, time
print("&&&& RUNNING TensorRT.trtexec [TensorRT v{version}] [b30] # trtexec")
if "--help" in sys.argv:
    sys.exit()
home = pathlib.Path(__file__).parent
(home / "flags.json").write_text(json.dumps(sys.argv[1:]))
flags = dict(flag.partition("=")[::2] for flag in sys.argv[1:])
assert os.path.isfile(flags["--onnx"])
pathlib.Path(flags["--saveEngine"]).write_bytes((home / "built").read_bytes())
{ending}
"""


def stand_in(version=100300, ending=""):
    """Write the script, which runs `ending` once it has saved an engine."""
    program = Path("tensorrt bin/trtexec").absolute()
    program.parent.mkdir()
    program.with_name("built").write_bytes(engine_bytes())
    program.write_text(_SCRIPT.format(python=sys.executable, version=version, ending=ending))
    program.chmod(0o755)
    return program


def flags_of(program):
    return json.loads(program.with_name("flags.json").read_text())
