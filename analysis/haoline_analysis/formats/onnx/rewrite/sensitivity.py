"""Find the layers that must stay in float for a quantized model to keep its SNR."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from haoline_analysis.compare.agreement import OutputPart
from haoline_analysis.compare.values import Array, compare_values
from haoline_analysis.formats.onnx.judge.heads import Heads, Region, cut
from haoline_analysis.formats.onnx.judge.runnable import Runnable, Values
from haoline_analysis.formats.onnx.rewrite.int8 import Quantizer, WeightedLayer, switch_name

Run = Callable[[Values], Values]

_MOST_TRIALS = 64  # more layers than this are ranked in runs of neighbours
_RANKING_BATCHES = 2
_RETREAT = 4  # one layer in this many goes back to float, each time that the real model falls short


class _View(NamedTuple):
    """An output, or a slice of one."""

    output: str
    region: Region
    classes: int | None = None  # if it is taken as rows of class scores

    def of(self, results: Sequence[Values]) -> Array:
        values = np.concatenate([cut(each[self.output], self.region).reshape(-1) for each in results])
        if not self.classes:
            return values
        # An offset that all classes share changes no ranking, so it must not count as signal.
        rows = values.reshape(-1, self.classes)
        centred: Array = rows - rows.mean(axis=1, keepdims=True)
        return centred


class Search:
    """`checks` holds the batches of each size that the result will be judged on."""

    def __init__(
        self,
        quantizer: Quantizer,
        layers: Sequence[WeightedLayer],
        checks: Sequence[Sequence[Values]],
        target_db: float,
        advance: Callable[[float], object],
    ) -> None:
        self.quantizer = quantizer
        self.layers = layers
        self.checks = checks
        self.target_db = target_db
        self.advance = advance
        plain = Runnable(quantizer.draft.snapshot("float"), "model")
        self.outputs = plain.outputs
        self.views = [list(_views(plain, batches[0])) for batches in checks]
        run = plain.opened(self.outputs, is_optimized=False)
        self.expected = [list(map(run, batches)) for batches in checks]

    def sensitive(self) -> list[WeightedLayer]:
        """List the fewest layers to leave in float, the most sensitive first. One is quantized whatever it costs."""
        if self._holds(self._built(self.layers)):
            return []
        ranked, count = self._simulated()
        # A runtime's int8 kernels round a little otherwise than the simulation, so the real model has the last word.
        while count < len(ranked) - 1 and not self._holds(self._built(ranked[count:])):
            count += max((len(ranked) - count) // _RETREAT, 1)
        return ranked[:count]

    def _built(self, layers: Sequence[WeightedLayer]) -> Run:
        quantizer = self.quantizer
        path = quantizer.draft.snapshot("quantized", quantizer.quantized(layers))
        return Runnable(path, "quantized model", fuses_int8=not quantizer.is_for_tensorrt).opened(self.outputs)

    def _simulated(self) -> tuple[list[WeightedLayer], int]:
        """Rank the layers by the harm that each does alone, and bisect for how many must stay in float."""
        layers = self.layers
        path = self.quantizer.draft.snapshot("switchable", self.quantizer.switchable(layers))
        run = Runnable(path, "model").opened(self.outputs, is_optimized=False)

        def switched(quantized: Collection[WeightedLayer]) -> Run:
            switches = {switch_name(layer): np.array(layer in quantized) for layer in layers}
            return lambda batch: run({**batch, **switches})

        size = math.ceil(len(layers) / _MOST_TRIALS)
        groups = [layers[start : start + size] for start in range(0, len(layers), size)]
        steps = len(groups) + 2 * len(layers).bit_length()
        alone: dict[WeightedLayer, float] = {}
        for number, group in enumerate(groups):
            self.advance(number / steps)
            alone |= dict.fromkeys(group, self._snr(switched(group), 0, _RANKING_BATCHES))
        ranked = sorted(layers, key=alone.__getitem__)
        too_few = 0
        enough = len(ranked) - 1
        while enough - too_few > 1:
            self.advance(1 - 2 * (enough - too_few).bit_length() / steps)
            middle = (too_few + enough) // 2
            if self._holds(switched(set(ranked[middle:]))):
                enough = middle
            else:
                too_few = middle
        return ranked, enough

    def _snr(self, run: Run, check: int, most_batches: int | None = None) -> float:
        """That of the worst output or slice."""
        got = list(map(run, self.checks[check][:most_batches]))
        expected = self.expected[check][:most_batches]
        worst = math.inf
        for view in self.views[check]:
            condition, snr_db = compare_values(view.of(expected), view.of(got))
            worst = min(worst, OutputPart(name=view.output, condition=condition, snr_db=snr_db).standing_db)
        return worst

    def _holds(self, run: Run) -> bool:
        return all(self._snr(run, check) >= self.target_db for check in range(len(self.checks)))


def _views(model: Runnable, batch: Values) -> Iterator[_View]:
    """Each output and slice that the judge will look at, and each classifier's scores."""
    heads = Heads(model)
    needed = [name for output in model.outputs for name in heads.needed(output) if name not in batch]
    values = {**batch, **model.run(batch, [*model.outputs, *needed])}
    shapes = {name: each.shape for name, each in values.items()}
    for name in model.outputs:
        yield _View(name, {})
        pieces = heads.slices(name, shapes, True)
        yield from (_View(name, piece.trail[name]) for piece in pieces)
        if not pieces and values[name].dtype.kind == "f" and (classes := heads.classes(name, shapes[name])):
            yield _View(name, {}, classes)
