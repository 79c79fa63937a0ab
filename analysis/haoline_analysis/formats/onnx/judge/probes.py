"""Look inside both models, to find where they part."""

from __future__ import annotations

import math

from haoline_analysis.base import text
from haoline_analysis.compare.agreement import DIVERGED_DB, Condition, Divergence, Fault
from haoline_analysis.compare.values import compare_values
from haoline_analysis.formats.onnx.judge.heads import Region, Slice, cut
from haoline_analysis.formats.onnx.judge.runnable import RECODERS, Runnable, Values

_MOST_PROBES = 1500
_LOWEST_DB = -100


def _twins(base: Runnable, variant: Runnable, outputs: dict[str, str]) -> dict[str, str]:
    """For each of the variant's tensors that has one, the baseline's tensor that it should equal, in order."""
    theirs = variant.activations
    twins = {name: name for name in (*variant.inputs, *theirs) if name in base.reached}
    twins |= {partner: name for name, partner in outputs.items()}
    # Converters wrap a tensor in casts, or in Q and DQ, and may leave its name on either side of them.
    recoded = [
        (variant.producers[name].input[0], name) for name in theirs if variant.producers[name].op_type in RECODERS
    ]
    for source, result in recoded:
        if source in twins:
            twins.setdefault(result, twins[source])
    for source, result in reversed(recoded):
        if result in twins:
            twins.setdefault(source, twins[result])
    found = [name for name in theirs if name in twins and variant.producers[name].op_type != "QuantizeLinear"]
    step = math.ceil(len(found) / _MOST_PROBES) or 1
    kept = {*found[::-step], *outputs.values()}
    return {name: twins[name] for name in found if name in kept}


class Probes:
    """The inner values of both models. `outputs` maps the baseline's outputs to the variant's."""

    def __init__(self, base: Runnable, variant: Runnable, outputs: dict[str, str], feeds: Values, fed: Values) -> None:
        self.base = base
        self.variant = variant
        self.twins = _twins(base, variant, outputs)
        self.before = {**feeds, **base.run(feeds, (name for name in self.twins.values() if name not in feeds))}
        self.after = variant.run(fed, self.twins)

    def _snr(self, tensor: str, region: Region) -> float | None:
        ours = self.before[self.twins[tensor]]
        theirs = self.after[tensor]
        if ours.shape != theirs.shape or ours.dtype.kind != "f" or theirs.dtype.kind != "f":
            return None
        condition, snr_db = compare_values(cut(ours, region), cut(theirs, region))
        return min(snr_db or 0, 0) if condition is Condition.DEAD else snr_db

    def first_divergence(self) -> tuple[int, Divergence | None]:
        """Count the layers that both have, and find the first that falls below DIVERGED_DB."""
        last = {twin: name for name, twin in self.twins.items()}  # what the next layer is given
        compared = 0
        first = None
        for tensor, node in self.base.producers.items():
            if tensor in last and (snr_db := self._snr(last[tensor], {})) is not None:
                compared += 1
                if first is None and snr_db < DIVERGED_DB:
                    first = Divergence(text.clean(node.name or tensor), snr_db)
        return compared, first

    def fault(self, output: str, piece: Slice) -> Fault | None:
        """Walk back from an output of the variant along its worst inputs, and name the node that loses the most."""
        related = self.base.ancestors(piece.source) | piece.trail.keys()
        readings = {}
        for name, twin in self.twins.items():
            if twin in related and (snr_db := self._snr(name, piece.trail.get(twin, {}))) is not None:
                readings[name] = snr_db
        found = None
        most = 0.0
        tensor: str | None = output
        level = readings.get(output, float(_LOWEST_DB))
        while tensor is not None and level < DIVERGED_DB:
            sources, layers = self._sources(tensor, readings)
            source = min(sources, key=readings.__getitem__, default=None)
            # A tensor that reads worse than what is computed from it was only fused or rescaled under its old name.
            earlier = math.inf if source is None else max(readings[source], level)
            loss = min(earlier, DIVERGED_DB) - max(level, _LOWEST_DB)
            if loss > most and (source is not None or layers <= 1):
                most = loss
                found = self._blamed(tensor, earlier, level, layers <= 1)
            tensor = source
            level = earlier
        return found

    def _sources(self, tensor: str, readings: dict[str, float]) -> tuple[list[str], int]:
        """The nearest tensors before this one that have a reading, and the number of layers in between."""
        sources = []
        layers = 0
        seen = {tensor}
        waiting = [tensor]
        while waiting:
            node = self.variant.producers.get(waiting.pop())
            if node is None:
                continue
            layers += node.op_type not in RECODERS and node.op_type != "Constant"
            for name in node.input:
                if name in readings:
                    sources.append(name)
                elif name not in seen and name in self.variant.reached and self._is_unread(name):
                    seen.add(name)
                    waiting.append(name)
        return sources, layers

    def _is_unread(self, tensor: str) -> bool:
        """Whether it has no reading for want of a counterpart, rather than because it feeds another slice."""
        return tensor not in self.twins or self.after[tensor].dtype.kind != "f"

    def _blamed(self, tensor: str, before_db: float, after_db: float, is_exact: bool) -> Fault:
        node = self.variant.producers[tensor]
        if node.op_type == "DequantizeLinear":  # it loses nothing itself
            node = self.variant.producers.get(node.input[0], node)
        return Fault(text.clean(node.name or node.output[0]), text.clean(node.op_type), before_db, after_db, is_exact)
