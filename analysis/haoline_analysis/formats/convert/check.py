"""Run a converted model, and judge each output and slice against the original's. Runs in a child process."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.compare.agreement import Agreement, Condition, OutputAgreement, OutputPart
from haoline_analysis.compare.values import Array, compare_rankings, compare_values
from haoline_analysis.formats.convert import feeds, lite, skeleton
from haoline_analysis.formats.convert.feeds import Json
from haoline_analysis.formats.convert.interpreter import LiteFile, dequantized
from haoline_analysis.formats.convert.routes import Target
from haoline_analysis.formats.onnx.judge.heads import Heads, cut, written
from haoline_analysis.formats.onnx.judge.runnable import Runnable, Values

Pairs = Sequence[tuple[Array, Array]]  # the original's values and the new model's, for each feed

_MOST_PERMUTED = 5  # axes


class _Converted(Protocol):
    runtime: str
    inputs: Sequence[str]
    outputs: Mapping[str, str]  # the tensor in `heads` of each
    heads: Heads

    def run(self, given: Values) -> Values: ...

    def shapes(self, given: Values) -> Mapping[str, Sequence[int]]:
        """The shapes that `heads` needs to find slices."""


class _Onnx:
    def __init__(self, request: Json) -> None:
        import onnxruntime

        self.runtime = f"ONNX Runtime {onnxruntime.__version__}"
        self.model = Runnable(Path(request["onnx"]), "new file")
        self.inputs: Sequence[str] = list(self.model.inputs)
        self.outputs: Mapping[str, str] = {name: name for name in self.model.outputs}
        self.heads = Heads(self.model)

    def run(self, given: Values) -> Values:
        return self.model.run(given, self.outputs)

    def shapes(self, given: Values) -> Mapping[str, Sequence[int]]:
        needed = [name for output in self.outputs for name in self.heads.needed(output) if name not in given]
        return {name: values.shape for name, values in {**given, **self.model.run(given, needed)}.items()}


class _Engine(_Onnx):
    """Its ports and slices are those of the ONNX model that it was built from."""

    def __init__(self, request: Json) -> None:
        from haoline_analysis.formats.tensorrt.session import EngineSession

        super().__init__(request)
        self.session = EngineSession(Path(request["draft"]), None, None)
        self.runtime = self.session.runtime

    def run(self, given: Values) -> Values:
        import tensorrt

        # TensorRT may narrow an input, as 8.6 does with int64.
        types = {name: tensorrt.nptype(self.session.engine.get_tensor_dtype(name)) for name in given}
        self.session.upload({name: np.array(values, types[name], order="C") for name, values in given.items()})
        self.session.compute()
        return {name: values.copy() for values, name in zip(self.session.download(), self.session.results, strict=True)}


class _Lite:
    def __init__(self, request: Json) -> None:
        draft = Path(request["draft"])
        wiring = Path(request["folder"], "skeleton.onnx")
        self.file = LiteFile(draft, lite.identifiers(request["outputs"]))
        self.runtime = self.file.runtime
        self.inputs: Sequence[str] = list(self.file.inputs)
        self.outputs: Mapping[str, str] = {name: f"signature/{name}" for name in self.file.outputs}
        # Only the signature's names hint at what an output holds.
        aliases = {self.outputs[name]: port["name"] for name, port in self.file.outputs.items()}
        self._shapes = skeleton.write(draft, wiring, aliases)
        self.heads = Heads(Runnable(wiring, "new file"))

    def run(self, given: Values) -> Values:
        return self.file.run(given)

    def shapes(self, given: Values) -> Mapping[str, Sequence[int]]:
        return self._shapes


def _compared(pairs: Pairs) -> tuple[Condition, float | None]:
    if any(ours.shape != theirs.shape for ours, theirs in pairs):
        return Condition.RESHAPED, None
    return compare_values(*(np.concatenate([each.ravel() for each in side]) for side in zip(*pairs, strict=True)))


def _layout(pairs: Pairs) -> tuple[int, ...] | None:
    """Find the order in which onnx2tf left an output's axes, which it does not say. None: as they were."""
    ours, theirs = pairs[0]
    if not 2 < ours.ndim <= _MOST_PERMUTED:
        return None
    orders = [(0, *rest) for rest in itertools.permutations(range(1, ours.ndim))]
    fitting = [order for order in orders if ours.transpose(order).shape == theirs.shape]
    best = max(fitting, key=lambda order: compare_values(ours.transpose(order), theirs)[1] or 0, default=orders[0])
    return None if best == orders[0] else best


class _Judge:
    def __init__(self, model: _Converted, request: Json) -> None:
        self.model = model
        self.request = request
        self.layouts: dict[str, Sequence[int]] = {}  # of the outputs whose axes have moved

    def _given(self, feed: str) -> Values:
        names = feeds.partners(self.request["inputs"], self.model.inputs)
        if lacking := [name for name in self.model.inputs if name not in names]:
            raise HaolineError(f"the new file takes {text.listing(lacking)}, which the original does not")
        ports = zip(names, feeds.load(feed), self.request["layouts"], strict=True)
        return {name: values.transpose(order) if order else values for name, values, order in ports if name}

    def group(self, group: Sequence[str]) -> Agreement:
        """Judge the new model on some feeds of one size."""
        expected = [feeds.load(feeds.expected_at(feed)) for feed in group]
        got = [self.model.run(self._given(feed)) for feed in group]
        shapes = self.model.shapes(self._given(group[0]))
        names = self.request["outputs"]
        if len(names) != len(expected[0]):
            raise HaolineError(f"the original gives {len(expected[0])} outputs where {len(names)} were expected")
        outputs = []
        for number, (name, partner) in enumerate(zip(names, feeds.partners(names, list(got[0])), strict=True)):
            if partner is None:
                outputs.append(OutputAgreement(name=text.clean(name), condition=Condition.MISSING, snr_db=None))
                continue
            scale = self.request["scales"][number] if self.request["scales"] else (0, 0)
            pairs = [(old[number], dequantized(new[partner], scale)) for old, new in zip(expected, got, strict=True)]
            if self.request["moves_axes"] and (order := _layout(pairs)):
                self.layouts[name] = order
                pairs = [(ours.transpose(order), theirs) for ours, theirs in pairs]
            outputs.append(self._output(text.clean(name), self.model.outputs[partner], pairs, shapes))
        return Agreement(outputs, 0, None, self.request["described"])

    def _output(self, name: str, tensor: str, pairs: Pairs, shapes: Mapping[str, Sequence[int]]) -> OutputAgreement:
        condition, snr_db = _compared(pairs)
        found = OutputAgreement(name=name, condition=condition, snr_db=snr_db)
        if condition is Condition.RESHAPED:
            return found
        slices = []
        for piece in self.model.heads.slices(tensor, shapes, splits_batch=True):
            region = piece.trail[tensor]
            standing, level = _compared([(cut(ours, region), cut(theirs, region)) for ours, theirs in pairs])
            slices.append(OutputPart(name=name + written(region), condition=standing, snr_db=level))
        if len(slices) > 1:
            return replace(found, slices=slices)
        first = pairs[0][0]
        classes = self.model.heads.classes(tensor, first.shape)
        if classes and first.dtype.kind == "f" and condition in (Condition.COMPARED, Condition.DEAD):
            rows = (np.concatenate([each.reshape(-1, classes) for each in side]) for side in zip(*pairs, strict=True))
            top1, spearman, top5 = compare_rankings(*rows)
            return replace(found, top1_agreement=top1, spearman=spearman, top5_overlap=top5)
        return found


def answer(request: Json) -> Json:
    """Judge the new model on each group of feeds."""
    kinds: dict[str, type[_Onnx | _Lite]] = {Target.ONNX: _Onnx, Target.TFLITE: _Lite, Target.ENGINE: _Engine}
    try:
        model = kinds[request["target"]](request)
    except Exception as error:  # whatever the runtime raises
        if request["target"] != Target.ENGINE:
            raise
        # trtexec has loaded it. The Python package may be of another version, or see no GPU.
        return {"unrunnable": f"TensorRT's Python package could not load the engine ({feeds.cause(error)})"}
    judge = _Judge(model, request)
    runs = [asdict(judge.group(group)) for group in request["groups"]]
    return {"runtime": model.runtime, "runs": runs, "layouts": judge.layouts, "unrunnable": None}
