"""Infer a node's outputs at other input sizes than the file fixes, lifting the constants that hold those sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from haoline_analysis.formats.onnx.inference import Inferred, infer
from haoline_analysis.formats.onnx.program import Step
from haoline_analysis.formats.onnx.values import Value, Values
from haoline_analysis.graph import ABSENT, Kind, Shape
from haoline_analysis.structure.stretching import ShapePair, Stretch, change_of, matched

_RESIZE_SIZES = 3  # the position of that input


class Lifter:
    """`old` and `new` hold every tensor, at the file's own sizes and at the ones asked for."""

    def __init__(
        self, values: Values, old: Sequence[Value | None], new: Sequence[Value | None], inputs: Sequence[int]
    ) -> None:
        self.values = values
        self.old = old
        self.new = new
        self.stretch = Stretch(filter(None, map(self._change, inputs)))

    def _change(self, tensor: int) -> ShapePair | None:
        old = self.old[tensor]
        new = self.new[tensor]
        return change_of(old.shape, new.shape) if old and new else None

    def _target(self, tensor: int) -> Shape | None:
        old = self.old[tensor]
        known = old and change_of(old.shape, old.shape)
        return known.old if known else None

    def lifted(self, step: Step, plain: Inferred) -> Inferred:
        """Correct what was inferred with the file's constants as they are."""
        changes = [self._change(tensor) for tensor in step.inputs]
        result = plain
        # These can take their size from a constant alone, as when a global pool is spread over the image again.
        is_sized = step.operation.op in ("Resize", "Expand")
        if is_sized or any(change and change.old != change.new for change in changes):
            result = self._corrected(step, plain, changes)
        elif not plain.understood:
            is_same = all(self.old[tensor] is self.new[tensor] for tensor in step.inputs)
            return self._shaped(step, lambda target: target if is_same else None, plain)
        for tensor, value in zip(step.outputs, result.outputs, strict=False):
            old = self.old[tensor]
            if change := old and change_of(old.shape, value.shape):
                self.stretch.note(change)
        return result

    def _corrected(self, step: Step, plain: Inferred, changes: Sequence[ShapePair | None]) -> Inferred:
        operation = step.operation
        known = [change for change in changes if change]
        if not plain.understood:
            return self._shaped(step, lambda target: self.stretch.guessed(known, target), plain)
        if operation.op == "Concat" or operation.kind is Kind.ELEMENTWISE:
            return self._rematched(step, known) if plain.conflict and len(known) == len(changes) else plain
        rule = changes[0] and self._rule(step, plain, changes[0])
        return self._shaped(step, rule, plain) if rule else plain

    def _rule(self, step: Step, plain: Inferred, source: ShapePair) -> Callable[[Shape], Shape | None] | None:
        op = step.operation.op
        stretch = self.stretch
        is_baked = all(self.old[tensor] is self.new[tensor] for tensor in step.inputs[1:])
        if op in ("Reshape", "Flatten", "Squeeze"):
            spelled = self._values(step, 1) if op == "Reshape" else []
            if not (is_baked or plain.conflict or -1 in spelled):
                return None
            free_axis = spelled.index(-1) if -1 in spelled else None
            return lambda target: stretch.reshaped(source, target, free_axis)
        if op == "Resize" and (sizes := self._values(step, _RESIZE_SIZES)):
            is_same = tuple(sizes[2:]) == (self._target(step.outputs[0]) or ())[2:]
            return (lambda target: stretch.resized(source, target)) if is_same else None
        if op in ("Slice", "Split") and is_baked:
            return lambda target: stretch.sliced(source, target)
        if op == "Expand" and (is_baked or plain.conflict):
            return lambda target: stretch.expanded(source, target)
        if op in ("AveragePool", "MaxPool") and self._was_adaptive(step, source):
            return lambda target: (*source.new[:2], *target[2:])
        return None

    def _was_adaptive(self, step: Step, source: ShapePair) -> bool:
        """Exporters write an adaptive pool with the window that suits one size: the whole image, or one pixel."""
        window = tuple(step.operation.attributes.get("kernel_shape", ()))
        if self._target(step.outputs[0]) == source.old:
            return set(window) == {1}
        return window == source.old[2:] and not any(step.operation.attributes.get("pads", ()))

    def _values(self, step: Step, position: int) -> list[int]:
        value = self.new[step.inputs[position]] if position < len(step.inputs) else None
        return [] if value is None or value.array is None else value.array.reshape(-1).tolist()

    def _rematched(self, step: Step, operands: Sequence[ShapePair]) -> Inferred:
        axis = step.operation.attributes.get("axis", 1) if step.operation.op == "Concat" else None
        codes = [(self.new[tensor] or self.values.unknown).code for tensor in step.inputs]
        return infer(step.operation, list(map(self.values.tensor, codes, matched(operands, axis))), self.values)

    def _shaped(self, step: Step, rule: Callable[[Shape], Shape | None], plain: Inferred) -> Inferred:
        """Apply a rule to the old shape of each output."""
        outputs = []
        for tensor in step.outputs:
            target = None if tensor == ABSENT else self._target(tensor)
            shape = None if target is None else rule(target)
            if shape is None and plain.understood:
                return plain
            outputs.append(self.values.tensor((self.old[tensor] or self.values.unknown).code, shape))
        is_same = [value.shape for value in outputs] == [value.shape for value in plain.outputs]
        return plain if is_same and plain.understood else Inferred(tuple(outputs))
