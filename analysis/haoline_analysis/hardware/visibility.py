"""Which of a machine's GPUs a job has been given. The drivers' tools list them all, whatever it has."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


def _entries(*variables: str) -> list[str] | None:
    """Of the first that is set."""
    listed = next((os.environ[name] for name in variables if name in os.environ), None)
    return None if listed is None else [entry.strip().strip("\"'") for entry in listed.split(",")]


def cuda(uuids: Mapping[int, str], slices: Mapping[int, Sequence[str]]) -> dict[int, int]:
    """Give each visible GPU's index, with the position of its MIG slice. That is the first unless another is named."""
    entries = _entries("CUDA_VISIBLE_DEVICES")
    if entries is None:
        return dict.fromkeys(uuids, 0)
    visible: dict[int, int] = {}
    for entry in entries:
        matches = _named(entry, uuids, slices)
        if len(matches) != 1:
            break  # CUDA ignores everything from an entry such as -1 on
        visible.setdefault(*matches[0])
    return visible


def _named(entry: str, uuids: Mapping[int, str], slices: Mapping[int, Sequence[str]]) -> list[tuple[int, int]]:
    if entry.startswith("MIG-"):
        return [(index, n) for index, own in slices.items() for n, uuid in enumerate(own) if uuid.startswith(entry)]
    if entry.startswith("GPU-"):
        return [(index, 0) for index, uuid in uuids.items() if uuid.startswith(entry)]
    return [(index, 0) for index in uuids if entry == str(index)]


def hip(gpus: Sequence[T]) -> list[T]:
    """Keep the visible AMD GPUs. ROCr chooses first, and HIP's numbers count what it leaves."""
    visible = list(gpus)
    for entries in (_entries("ROCR_VISIBLE_DEVICES"), _entries("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")):
        # The probes do not read UUIDs, so a list of them rules nothing out.
        if entries is not None and not any(entry.startswith("GPU-") for entry in entries):
            visible = [visible[index] for index in _indices(entries, len(visible))]
    return visible


def _indices(entries: Sequence[str], count: int) -> list[int]:
    chosen = []
    for entry in entries:
        if entry not in map(str, range(count)):
            break
        chosen.append(int(entry))
    return list(dict.fromkeys(chosen))
