"""Tell the GPUs of a sensor log apart when no column does."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from haoline_analysis.hardware.telemetry import Sample

_MOST_GPUS = 16
_LONGEST_QUERY_S = 0.25  # of one GPU


def numbered(samples: Sequence[Sample]) -> list[Sample]:
    """Give each sample its GPU's number: its place in a poll, or else its name's place among the names."""
    times = [sample.time_s for sample in samples if sample.time_s is not None]
    places = _places(times) if len(times) == len(samples) else None
    if places is None:
        names = {name: n for n, name in enumerate(dict.fromkeys(sample.name for sample in samples))}
        places = [names[sample.name] for sample in samples]
    return [replace(sample, gpu=str(place)) for sample, place in zip(samples, places, strict=True)]


def _places(times: Sequence[float]) -> list[int] | None:
    """nvidia-smi writes one row for each GPU in a burst, and then sleeps."""
    gaps = [abs(later - earlier) for earlier, later in pairwise(times)]
    ordered = sorted(gaps)
    for count in range(2, min(_MOST_GPUS, len(times) // 2) + 1):
        # With this many GPUs, one gap in `count` is a sleep. This is the middle one of those.
        sleep = ordered[-1 - (len(times) // count - 1) // 2]
        inside = [gap for gap in gaps if 3 * gap < sleep]
        if not inside or statistics.median(inside) > _LONGEST_QUERY_S:
            continue
        places = [0]
        for gap in gaps:
            places.append(places[-1] + 1 if 3 * gap < sleep else 0)
        sizes = [place + 1 for place, following in pairwise(places) if not following]
        if sizes and sizes.count(count) >= 0.8 * len(sizes):
            return [place % count for place in places]
    return None
