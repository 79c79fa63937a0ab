"""Walk a program once with concrete input sizes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from haoline_analysis.formats.onnx import limits
from haoline_analysis.formats.onnx.baked import Lifter
from haoline_analysis.formats.onnx.inference import Inferred, infer
from haoline_analysis.formats.onnx.program import Program, Step, Subgraph
from haoline_analysis.formats.onnx.values import Value, Values
from haoline_analysis.graph import ABSENT, Dim, Kind, Port, Region, Resolution, Shape
from haoline_analysis.structure.stretching import own_shapes

_MEMO_LIMIT = 50_000
_ENDLESS = 2**31 - 1  # exporters write a while loop as a for loop with a huge count


class Resolver:
    """Remembers each inference, so that a repeated layer costs one look-up."""

    def __init__(self, program: Program, values: Values, ports: Sequence[tuple[Port, int]]) -> None:
        self.program = program
        self.values = values
        self.memo: dict[tuple[object, ...], Inferred] = {}
        self._ports = ports
        # One slot more than there are tensors: ABSENT indexes it, and reads None.
        self._start: list[Value | None] = [*[values.unknown] * len(program.tensors), None]
        for tensor, value in program.stored.items():
            self._start[tensor] = value
        known = {ABSENT, *program.stored}
        fixed = []
        self._varying = []
        for step in program.main.steps:
            if not step.bodies and known.issuperset(step.inputs):
                known.update(step.outputs)
                fixed.append(step)
            else:
                self._varying.append(step)
        once = _Walk(self, self._start, {})
        once.run(fixed)
        self._conflicts = once.conflicts
        self._limited = [t for node in program.nodes if node.op in limits.RULES for t in node.outputs if t != ABSENT]

    def constant(self, tensor: int) -> Value:
        return self._start[tensor] or self.values.unknown

    def __call__(self, shapes: Mapping[str, Shape]) -> Resolution:
        if len(self.memo) > _MEMO_LIMIT:
            self.memo = {}
            self.values.forget()
        found = self._resolved(shapes, False)
        if found.conflicts or not any(math.isnan(found.types[tensor].elements) for tensor in self._limited):
            return found
        largest = self._resolved(shapes, True)
        pairs = ((found.types[tensor], largest.types[tensor]) for tensor in self._limited)
        return replace(found, at_most=largest) if any(first != second for first, second in pairs) else found

    def _resolved(self, shapes: Mapping[str, Shape], at_limits: bool) -> Resolution:
        own = own_shapes([port for port, _ in self._ports], shapes)
        walk = self._walk(own, at_limits)
        if own != shapes:
            walk = self._walk(shapes, at_limits, walk.state)
        types = [value.type for value in walk.state if value is not None]
        return Resolution(types, list(walk.regions.values()), self._conflicts | walk.conflicts)

    def _walk(self, shapes: Mapping[str, Shape], at_limits: bool, own: Sequence[Value | None] | None = None) -> _Walk:
        """`own` holds the tensors at the file's fixed sizes, where `shapes` departs from those."""
        state = list(self._start)
        symbols = {}
        for port, code in self._ports:
            shape = shapes.get(port.name)
            state[port.tensor] = self.values.tensor(code, shape)
            for dim, size in zip(port.dims or (), shape or (), strict=False):
                if isinstance(dim, Dim) and dim.name:
                    symbols[dim.name] = size
        walk = _Walk(self, state, symbols)
        walk.at_limits = at_limits
        if own is not None:
            walk.lifter = Lifter(self.values, own, state, [port.tensor for port, _ in self._ports])
        walk.run(self._varying)
        return walk


class _Walk:
    def __init__(self, resolver: Resolver, state: list[Value | None], symbols: Mapping[str, int]) -> None:
        self.resolver = resolver
        self.values = resolver.values
        self.state = state
        self.symbols = symbols
        self.regions: dict[tuple[int, str], Region] = {}
        self.conflicts: dict[int, str] = {}
        self.lifter: Lifter | None = None
        self.at_limits = False  # take each size that depends on the data as large as it can be

    def get(self, tensor: int) -> Value:
        return self.state[tensor] or self.values.unknown

    def run(self, steps: Sequence[Step]) -> None:
        state = self.state
        read = self.state.__getitem__
        memo = self.resolver.memo
        for step in steps:
            outputs: Sequence[Value]
            if step.bodies:
                outputs = self._control(step, step.bodies)
            else:
                key = (step.operation, *map(read, step.inputs))
                result = memo.get(key)
                if result is None:
                    result = memo[key] = infer(step.operation, [state[i] for i in step.inputs], self.values)
                if self.lifter:
                    result = self.lifter.lifted(step, result)
                outputs = result.outputs
                if result.conflict:
                    self.conflicts[step.index] = result.conflict
                elif not result.understood:
                    outputs = [self._declared(tensor) for tensor in step.outputs]
                if self.at_limits:
                    outputs = limits.at_most(step.operation, [state[i] for i in step.inputs], outputs, self.values)
            if len(step.outputs) == len(outputs) == 1 and step.outputs[0] != ABSENT:  # nearly every node
                state[step.outputs[0]] = outputs[0]
                continue
            for tensor, value in zip(step.outputs, outputs, strict=False):
                if tensor != ABSENT:
                    state[tensor] = value

    def _declared(self, tensor: int) -> Value:
        """What the file says of a tensor that we cannot infer."""
        proto = self.resolver.program.declared.get(tensor)
        if proto is None:
            return self.values.unknown
        declared = proto.tensor_type
        dims = [dim.dim_value if dim.dim_value > 0 else self.symbols.get(dim.dim_param) for dim in declared.shape.dim]
        return self.values.tensor(declared.elem_type, dims if declared.HasField("shape") else None)

    def _enter(self, body: Subgraph, inputs: Sequence[Value]) -> list[Value]:
        for tensor, value in zip(body.inputs, inputs, strict=False):
            if tensor != ABSENT:
                self.state[tensor] = value
        self.run(body.steps)
        return [self.get(tensor) for tensor in body.outputs]

    def _record(self, step: Step, label: str, body: Subgraph, calls: int | None, exclusive: bool = False) -> None:
        self.regions[step.index, label] = Region(step.index, label, body.nodes, calls, exclusive)

    def _control(self, step: Step, bodies: Mapping[str, Subgraph]) -> Sequence[Value]:
        op = step.operation.op if step.operation.kind is Kind.CONTROL else ""
        if op == "If" and step.inputs and set(bodies) == {"then", "else"}:
            return self._branch(step, bodies)
        if op == "Loop" and len(step.inputs) >= 2 and "body" in bodies:
            return self._loop(step, bodies["body"])
        if op == "Scan" and "body" in bodies and "num_scan_inputs" in step.operation.attributes:
            return self._scan(step, bodies["body"])
        for label, body in bodies.items():
            self._enter(body, [])
            self._record(step, label, body, None)
        return [self._declared(tensor) for tensor in step.outputs]

    def _branch(self, step: Step, bodies: Mapping[str, Subgraph]) -> Sequence[Value]:
        condition = self.get(step.inputs[0]).scalar()
        taken = "then" if condition else "else"
        possible = list(bodies) if condition is None else [taken]
        results = {label: self._enter(bodies[label], []) for label in possible}
        # A branch that cannot take these shapes is not the one that runs.
        working = [label for label in possible if not any(index in bodies[label].nodes for index in self.conflicts)]
        possible = working or possible
        for label, body in bodies.items():
            calls = 1 if len(possible) == 1 else None
            if label not in possible:
                calls = 0
                self.conflicts = {index: why for index, why in self.conflicts.items() if index not in body.nodes}
            self._record(step, label, body, calls, True)
        pairs = zip(results[possible[0]], results[possible[-1]], strict=False)
        if self.at_limits:
            return [limits.larger(*pair, self.values) for pair in pairs]
        return [self.values.common(*pair) for pair in pairs]

    def _iterate(self, body: Subgraph, before: list[Value], carried: list[Value], after: list[Value]) -> list[Value]:
        """Run a body until the shapes that it carries are ones that hold on every pass."""
        skip = min(len(before), 1)  # a Loop's body returns its condition first
        carried = [self.values.type_of(value) for value in carried]
        while True:
            results = self._enter(body, before + carried + after)
            returned = [self.values.type_of(value) for value in results[skip : skip + len(carried)]]
            widened = list(map(self.values.common, carried, returned)) + carried[len(returned) :]
            if widened == carried:
                return results[:skip] + carried + results[skip + len(carried) :]
            carried = widened

    def _stacked(self, value: Value, length: int | None, axis: int = 0) -> Value:
        if value.shape is None:
            return self.values.tensor(value.code, None)
        at = axis % (len(value.shape) + 1)
        return self.values.tensor(value.code, (*value.shape[:at], length, *value.shape[at:]))

    def _loop(self, step: Step, body: Subgraph) -> Sequence[Value]:
        count, condition, *initial = [self.get(tensor) for tensor in step.inputs]
        true = self.values.constant(TensorProto.BOOL, np.array(True))
        counter = self.values.tensor(TensorProto.INT64, ())
        results = self._iterate(body, [counter, true], initial, [])
        goes_on = results[0].scalar() if results else None
        unconditional = step.inputs[1] == ABSENT or (condition.scalar() == 1 and goes_on == 1)
        trips = 0 if condition.scalar() == 0 else None
        if unconditional:
            trips = count.scalar()
        trips = None if trips is None or trips >= _ENDLESS else max(trips, 0)
        self._record(step, "body", body, trips)
        return results[1 : 1 + len(initial)] + [self._stacked(value, trips) for value in results[1 + len(initial) :]]

    def _scan(self, step: Step, body: Subgraph) -> Sequence[Value]:
        attributes = step.operation.attributes
        inputs = [self.get(tensor) for tensor in step.inputs]
        batched = step.operation.version < 9  # the first Scan took lengths first, and a batch axis on every tensor
        batch = inputs[-1].dim(0) if batched else 1
        if batched:
            inputs = [self._without(value, 0) for value in inputs[1:]]
        states = len(inputs) - attributes["num_scan_inputs"]
        axes = [*attributes.get("scan_input_axes", []), *[0] * len(inputs)]
        slices = [self._without(value, axis) for value, axis in zip(inputs[states:], axes, strict=False)]
        length = inputs[states].dim(axes[0]) if slices else None
        results = self._iterate(body, [], inputs[:states], slices)
        self._record(step, "body", body, None if length is None or batch is None else length * batch)
        axes = [*attributes.get("scan_output_axes", []), *[0] * len(results)]
        results[states:] = [self._stacked(v, length, axis) for v, axis in zip(results[states:], axes, strict=False)]
        return [self._stacked(value, batch) for value in results] if batched else results

    def _without(self, value: Value, axis: int) -> Value:
        if not value.shape:
            return self.values.tensor(value.code, None)
        at = axis % len(value.shape)
        return self.values.tensor(value.code, value.shape[:at] + value.shape[at + 1 :])
