"""Turn profiled TensorRT engines into the figures that the fit reads, and replace the stored ones.

    python -m scripts.latency.extract_layers LIST.csv ROOT

LIST.csv has layers_file and profile_file (trtexec's exports, under ROOT), hardware, family, and end_to_end_ms as
measured with CUDA graphs. An engine without that time is passed over, since it shows what profiling added.
"""

from __future__ import annotations

import argparse
import csv
from pathlib import Path

from haoline_analysis import Scenario, analyze, formats, load
from haoline_analysis.base.files import write_atomic
from haoline_analysis.hardware.kernels import Family
from haoline_analysis.hardware.workload import LANES
from scripts.latency.graphs import FOLDER
from scripts.latency.rows import COLUMNS, kernel_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("list", type=Path)
    parser.add_argument("root", type=Path)
    arguments = parser.parse_args()
    engines = ["engine,family,hardware,end_to_end_ms"]
    layers = [",".join(("engine", *COLUMNS, "profiled_ms"))]
    with arguments.list.open(encoding="utf-8") as stream:
        listed = [line for line in csv.DictReader(stream) if line["end_to_end_ms"]]
    for line in listed:
        name = Path(line["layers_file"]).name.partition(".")[0]
        model = load(arguments.root / line["layers_file"])
        work = analyze(model, Scenario(hardware=line["hardware"])).estimate.work
        times = formats.read_profile(arguments.root / line["profile_file"], model.graph).node_ms
        engines.append(f"{name},{line['family']},{line['hardware']},{line['end_to_end_ms']}")
        for (family, lane, *figures), lead in zip(kernel_table(work).tolist(), work.kernels.lead, strict=True):
            cells = [f"{value:.6g}" for value in (*figures, times[lead])]
            layers.append(",".join([name, Family(int(family)).name.lower(), LANES[int(lane)], *cells]))
    write_atomic(FOLDER / "engines.csv", "\n".join(engines) + "\n")
    write_atomic(FOLDER / "engine_layers.csv", "\n".join(layers) + "\n")


if __name__ == "__main__":
    main()
