"""Coverage-guided fuzzing of one reader. Needs atheris.  Usage: python -m scripts.fuzz FORMAT SECONDS

The formats are those of tests/damage.py. Each distinct fault is printed once and its file kept; the status is then 1.
"""

import contextlib
import os
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["haoline_analysis"]):
    import importlib
    import pkgutil

    from haoline_analysis import HaolineError, formats
    from haoline_analysis.base import child
    from tests import damage

    # These run or write models, and import a framework to do so.
    not_readers = re.compile(r"\.(convert|judge|rewrite|remote_files)\b|(session|tracer|tensorflow\.inference|live)$")
    for module in pkgutil.walk_packages(formats.__path__, f"{formats.__name__}."):
        if not not_readers.search(module.name):
            importlib.import_module(module.name)


def main(name, seconds):
    os.chdir(tempfile.mkdtemp(prefix="fuzz-"))
    use = damage.use_model if name in damage.MODELS else damage.use_trace
    path = (damage.MODELS | damage.TRACES)[name]()
    sound = path.read_bytes()
    faults = set()
    runs = [0]
    end = time.monotonic() + seconds
    # HDF5 is not our parser, so every variant gets the sound file's datasets without a new process.
    if path.suffix in (".keras", ".h5"):
        member = "model.weights.h5" if path.suffix == ".keras" else None
        listed = child.run(f"{formats.__name__}.keras.hdf5", {"path": str(path), "member": member})
        child.run = lambda *_: listed
    use(path)
    Path("corpus").mkdir()
    Path("corpus/sound").write_bytes(sound)
    warnings.simplefilter("error")

    def mutate(data, most, seed):
        with contextlib.suppress(Exception):  # the structure may be past parsing
            if seed % 3 == 0:
                return damage.damaged(data, random.Random(seed))[:most]
        return atheris.Mutate(data, most)

    def attempt(data):
        if time.monotonic() > end:
            print(f"{name}: {runs[0]:,} runs, {len(faults)} faults", flush=True)
            os._exit(bool(faults))
        runs[0] += 1
        path.write_bytes(data)
        try:
            use(path)
        except HaolineError:
            pass
        except Exception as error:
            frame = [f for f in traceback.extract_tb(error.__traceback__) if "haoline_" in f.filename][-1]
            if (place := f"{frame.filename}:{frame.lineno}") not in faults:
                faults.add(place)
                (kept := Path(f"fault-{len(faults)}{path.suffix}").absolute()).write_bytes(data)
                print(f"{kept}: {error!r:.100} at {place}: {frame.line}", flush=True)

    flags = ["corpus", "-timeout=20", "-rss_limit_mb=1500", f"-max_len={2 * len(sound)}", "-verbosity=0"]
    atheris.Setup([sys.argv[0], *flags], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
