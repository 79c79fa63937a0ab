"""Run a draft on samples, and measure the magnitudes of its tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import numpy as np
from onnx import TensorProto, helper

from haoline_analysis.compare.values import Array
from haoline_analysis.formats.onnx.judge.runnable import Runnable, Values
from haoline_analysis.formats.onnx.rewrite import editing
from haoline_analysis.formats.onnx.rewrite.draft import WorkingCopy

LEVELS = 127  # on each side of zero

# A float's leading bits are its logarithm, so these bins are 2 to 3% wide and need no first pass for the range.
_SHIFT = 18
_FINITE_BINS = 0x7F800000 >> _SHIFT
_EDGES = (np.arange(_FINITE_BINS, dtype=np.uint32) << _SHIFT).view(np.float32).astype(np.float64)
_CLIPS_TRIED = 96  # bins below the largest value, which is a factor of 8
_CHUNK = 2**20


def thresholds(draft: WorkingCopy, tensors: Collection[str], samples: Iterable[Values]) -> dict[str, float]:
    """Give each tensor the magnitude at which clipping and rounding to int8 together lose the least."""
    counts = {name: np.zeros(_FINITE_BINS, np.int64) for name in tensors}
    run = Runnable(draft.snapshot("ranges"), "model").opened(tensors, is_optimized=False)
    for values in map(run, samples):
        for name in tensors:
            for bins in _bins(values.pop(name)):
                counts[name] += np.bincount(bins, minlength=_FINITE_BINS)[:_FINITE_BINS]
    return {name: _best_clip(found) for name, found in counts.items()}


def _bins(values: Array) -> Iterator[Array]:
    flat = values.reshape(-1)
    for start in range(0, len(flat), _CHUNK):
        yield np.abs(flat[start : start + _CHUNK]).view(np.uint32) >> _SHIFT


def _best_clip(counts: Array) -> float:
    used = np.flatnonzero(counts[1:]) + 1
    if not len(used):
        return 1.0  # all zero, so any scale will do
    top = min(used[-1] + 1, _FINITE_BINS - 1)
    clips = _EDGES[max(top - _CLIPS_TRIED, 1) : top + 1, None]
    sizes = _EDGES[np.minimum(used + 1, top)]
    rounding = np.minimum((clips / LEVELS) ** 2 / 12, sizes**2)
    # Other inputs reach further than the samples do, so clipping counts for more than it measures.
    errors = np.where(sizes > clips, 4 * (sizes - clips) ** 2, 0) + rounding
    return float(clips[(errors @ counts[used]).argmin(), 0])


def peaks(draft: WorkingCopy, samples: Iterable[Values]) -> dict[str, float]:
    """Give the largest magnitude of each float tensor of the main graph. Only that figure leaves the runtime."""
    model = draft.copy()
    types = editing.element_types(model)
    writer = editing.NodeWriter(model.graph, editing.Names(model.graph))
    probes = {}
    for node in list(model.graph.node):
        writer.nodes.append(node)
        for name in (name for name in node.output if types.get(name) == TensorProto.FLOAT):
            magnitude = writer.add("Abs", [name], f"{name}_size")
            probes[name] = writer.add("ReduceMax", [magnitude], f"{name}_peak", keepdims=0)
    writer.finish()
    model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in probes.values())
    found = dict.fromkeys(probes, 0.0)
    run = Runnable(draft.snapshot("peaks", model), "model").opened(probes.values(), is_optimized=False)
    for values in map(run, samples):
        found = {name: max(peak, float(values[probes[name]].max(initial=0))) for name, peak in found.items()}
    return found
