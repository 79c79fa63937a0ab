"""Write out the nodes that a TensorFlow graph's outputs need."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from haoline_analysis.base import limits, text
from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats.builder import Builder, Known, Size
from haoline_analysis.formats.options import Options
from haoline_analysis.formats.tensorflow import ops, protos
from haoline_analysis.formats.tensorflow.protos import DTYPES, Message
from haoline_analysis.graph import FLOAT_BITS, NO_FACTS, Dim, Function, Kind, NodeFacts, Region

UNSAFE = {
    "PyFunc",
    "PyFuncStateless",
    "EagerPyFunc",
    "ReadFile",
    "WriteFile",
    "MatchingFiles",
    "Save",
    "SaveV2",
    "ImmutableConst",
}
_ALIASES = {
    "Identity",
    "IdentityN",
    "ReadVariableOp",
    "StopGradient",
    "Snapshot",
    "PlaceholderWithDefault",
    "EnsureShape",
    "CheckNumerics",
}
VARIABLES = {"VarHandleOp", "VariableV2", "Variable"}
_CALLS = {"StatefulPartitionedCall", "PartitionedCall"}
_OUTPUT_COUNTS = {"TopKV2": 2}
_SECOND_OUTPUTS = ("indices", "idx", "batch_mean")


def _input_dims(shape: Sequence[int]) -> list[int | Dim]:
    names = ["batch", *[""] * len(shape)]
    return [size if size >= 0 else Dim(name) for size, name in zip(shape, names, strict=False)]


def _sizes(shape: Sequence[int], first: Size) -> tuple[Size, ...]:
    """A stored shape, with `first` for an open first size and None for any other open one."""
    rest = [size if size >= 0 else None for size in shape[1:]]
    return (shape[0] if shape[0] >= 0 else first, *rest)


class Traversal:
    """Writes out the nodes that the outputs need, with function calls expanded."""

    def __init__(self, graph: Message, input_names: Mapping[str, str], hints: Mapping[str, Any]) -> None:
        self.builder = Builder()
        self.input_names = input_names
        self.hints = hints
        self.functions = {function[1].text(1): function for function in graph[2].all(1)}
        self.unsafe: set[str] = set()
        self.constants: list[int] = []
        self.unknown: set[str] = set()
        self.depth = 0

    def notes(self, options: Options) -> list[Note]:
        if not self.unknown:
            return []
        advice = "" if options.trace else " Where it has none, --trace asks TensorFlow."
        return [
            Note(
                About.SIZES,
                f"Some ops have no shape rule, so their outputs take the shapes that the file declares.{advice}",
            )
        ]

    def count_constants(self) -> None:
        """Count a frozen graph's float constants as parameters. A model with variables has learned nothing else."""
        weights = self.builder.weights
        if len(self.constants) == len(weights):
            biases = {node.inputs[1] for node in self.builder.nodes if node.op == "BiasAdd"}
            for tensor, weight in weights.items():
                if weight.dtype in FLOAT_BITS and (math.prod(weight.shape) > 1 or tensor in biases):
                    weights[tensor] = replace(weight, parameters=math.prod(weight.shape))

    def run(
        self, nodes: Sequence[Message], wanted: Sequence[str], arguments: Mapping[str, int], scope: tuple[str, ...]
    ) -> list[int]:
        by_name = {node.text(1): node for node in nodes}
        made: dict[str, list[int]] = {name: [tensor] for name, tensor in arguments.items()}

        def tensor(ref: str) -> int:
            name, *rest = ref.split(":")
            position = (int(rest[-1]) if rest else 0) + (len(rest) == 2 and rest[0] in _SECOND_OUTPUTS)
            made[name] += [self.builder.tensor(ref) for _ in range(len(made[name]), min(position + 1, 4096))]
            return made[name][position]

        # Depth first without recursion: an unrolled network is thousands of nodes deep.
        pending = [ref.partition(":")[0] for ref in reversed(wanted)]
        entered = set[str]()
        while pending:
            if (name := pending[-1]) in made:
                pending.pop()
                continue
            refs = [ref for ref in by_name[name].texts(3) if not ref.startswith("^")]
            missing = [source for ref in reversed(refs) if (source := ref.partition(":")[0]) not in made]
            if missing and name not in entered:
                entered.add(name)
                pending += [source for source in missing if source not in entered]
            else:  # what is still missing is the back edge of an old-style loop
                made[name] = self._node(
                    by_name[name], [tensor(ref) for ref in refs if ref.partition(":")[0] in made], scope
                )
        # A side effect hangs on a control edge, so it is looked for in the whole of a function.
        self.unsafe |= UNSAFE.intersection(node.text(2) for name, node in by_name.items() if self.depth or name in made)
        return [tensor(ref) for ref in wanted]

    def _calls(self, name: str) -> Iterator[str | None]:
        for node in self.functions[name].all(3):
            named = [node.text(2), *(value[10].text(1) for value in node.mapping(5).values())]
            yield from filter(self.functions.__contains__, named)
            yield None

    def _call(self, name: str, operands: Sequence[int], scope: tuple[str, ...]) -> list[int]:
        function = self.functions[name]
        if not self.depth:
            limits.check_expansion([name], self._calls)
        signature = function[1]
        returned = {entry.text(1): entry.text(2) for entry in function.all(4)}
        limits.check_nesting(self.depth)
        self.depth += 1
        arguments = {argument.text(1): operand for argument, operand in zip(signature.all(2), operands, strict=False)}
        results = self.run(function.all(3), [returned[result.text(1)] for result in signature.all(3)], arguments, scope)
        self.depth -= 1
        return results

    def _node(self, node: Message, inputs: list[int], outer: tuple[str, ...]) -> list[int]:
        name = node.text(1)
        op = node.text(2)
        raw = node.mapping(5)
        builder = self.builder
        if op in _ALIASES:
            return inputs
        if op == "Const":
            dtype, shape, value = protos.tensor_of(raw["value"][8])
            self.constants.append(builder.weight(name, dtype, shape, False, value, protos.scalar_of(raw["value"][8])))
            return self.constants[-1:]
        settings = {key: protos.attribute(value) for key, value in raw.items() if not key.startswith("_")}
        if op in VARIABLES or op == "Placeholder":
            dtype = DTYPES.get(settings["dtype"])
            dims = protos.shape_of(raw["shape"][7]) if "shape" in raw else None
            if op != "Placeholder":
                return [builder.weight(settings.get("shared_name") or name, dtype, dims or (), dtype in FLOAT_BITS)]
            open_dims = None if dims is None else _input_dims(dims)
            return [builder.input(self.input_names.get(name, name), dtype, open_dims)]
        scope = (outer + tuple(text.clean(name).split("/")[:-1]))[:32]
        if op in _CALLS or op in self.functions:
            return self._call(settings.get("f") or op, inputs, scope)
        if op in ("While", "StatelessWhile", "If", "StatelessIf"):
            return self._control(name, op, settings, inputs, (*scope, text.clean(name).rpartition("/")[2]))
        return self._plain(name, op, settings, inputs, scope, self._declared(name, op, raw))

    def _declared(self, name: str, op: str, raw: Mapping[str, Message]) -> list[tuple[Size, ...] | None]:
        """An unknown first size is taken as the batch, unless the op's values decide it."""
        stored = (
            [protos.shape_of(shape) for shape in raw["_output_shapes"][1].all(7)] if "_output_shapes" in raw else []
        )
        shapes = (None if self.depth else self.hints.get(name)) or stored
        first = None if ops.FUNCTIONS.get(op) is Function.DATA_SIZED else "batch"
        return [shape and _sizes(shape, first) for shape in shapes]

    def _plain(
        self,
        name: str,
        op: str,
        a: Mapping[str, Any],
        inputs: list[int],
        scope: tuple[str, ...],
        declared: Sequence[Any],
    ) -> list[int]:
        kind, infer = ops.OPS.get(op, (Kind.OPAQUE, None))
        usual = _OUTPUT_COUNTS.get(op, 1) if infer else max(len(declared), 1)
        count = a.get("num") or a.get("num_split") or usual
        dtype = "int64" if op == "Where" else DTYPES.get(a.get("T") or 0)
        outputs = [
            self.builder.tensor(f"{name}:{n}", dtype, declared[n] if n < len(declared) else None)
            for n in range(min(count, 65536))
        ]
        self.unknown.update([] if infer else [op])

        def rule(*operands: Known) -> Sequence[Known]:
            result = infer(a, *operands) if infer else []
            return [result] if isinstance(result, Known) else result

        roles = {"x": 2 if kind is Kind.DECONV else 0, "weight": 1}
        shown = {
            text.clean(key): text.clean(str(value))[:200]
            for key, value in a.items()
            if value not in (None, []) and key[0] != "T"
        }
        self.builder.node(
            name,
            op,
            kind,
            inputs,
            outputs,
            rule,
            scope=scope,
            function=ops.FUNCTIONS.get(op, Function.OTHER),
            roles=roles,
            facts=self._facts(op, kind, a, inputs),
            attributes=shown,
        )
        return outputs

    def _facts(self, op: str, kind: Kind, a: Mapping[str, Any], inputs: Sequence[int]) -> NodeFacts:
        if kind in (Kind.CONV, Kind.DECONV):
            channel_axis = 1 if a.get("data_format", "").startswith("NC") else -1
            kernel = self.builder.declared[inputs[1]].shape
            groups = kernel[-2] if op == "DepthwiseConv2dNative" and kernel else 1
            return NodeFacts(groups=groups, channel_axis=channel_axis)
        if op == "Square":
            return NodeFacts(scalar=2)
        if op == "Einsum":
            return NodeFacts(equation=a["equation"])
        if kind is Kind.MATMUL:
            return NodeFacts(inner_axis=-2 if a.get("transpose_a") or a.get("adj_x") else -1)
        if kind is Kind.POOL:
            return NodeFacts(pool_window=math.prod(a["ksize"]))
        return NO_FACTS

    def _control(
        self, name: str, op: str, a: Mapping[str, Any], inputs: list[int], scope: tuple[str, ...]
    ) -> list[int]:
        builder = self.builder
        is_loop = "While" in op
        spans = {}
        results = list[int]()
        # A loop's counters and states change on every pass, so only their types go in; its weights go in as they are.
        operands = [self._carried(tensor, scope) for tensor in inputs] if is_loop else inputs[1:]
        for label in ("body",) if is_loop else ("then", "else"):
            start = len(builder.nodes)
            returned = self._call(a[label if is_loop else f"{label}_branch"], operands, (*scope, label))
            spans[label] = range(start, len(builder.nodes))
            results = results + returned
        outputs = [builder.tensor(f"{name}:{n}") for n in range(len(returned))]
        owner = len(builder.nodes)
        builder.node(
            name,
            op,
            Kind.CONTROL,
            inputs + results,
            outputs,
            lambda *xs: [Known(x.dtype, x.shape) for x in xs[-len(outputs) :]],
            scope=scope,
        )
        # Keras steps a recurrent layer through a list, whose length is then the trip count.
        lists = [node.inputs[0] for node in builder.nodes[start:] if node.op == "TensorListGetItem"]
        for label, span in spans.items():

            def region(state: Sequence[Known], label: str = label, span: range = span) -> Region:
                trips = state[lists[0]].shape[0] if is_loop and lists and state[lists[0]].shape else None
                return Region(owner, label, span, trips, exclusive=not is_loop)

            builder.regions.append(region)
        return outputs

    def _carried(self, tensor: int, scope: tuple[str, ...]) -> int:
        if tensor in self.builder.weights and self.builder.declared[tensor].value is None:
            return tensor
        inner = self.builder.tensor(self.builder.names[tensor])
        return self.builder.node(
            "carried",
            "LoopInput",
            Kind.VIEW,
            [tensor],
            [inner],
            lambda x: [Known(x.dtype, x.shape)],
            scope=scope,
            function=Function.LOOP_INPUT,
        )
