"""A loaded model, with each stage of its analysis cached on what that stage depends on."""

from __future__ import annotations

import copy
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from haoline_analysis.blocks.build import build_tree
from haoline_analysis.blocks.motifs import find_motifs
from haoline_analysis.blocks.walker import Walker
from haoline_analysis.costs.compute import CostModel, Costs
from haoline_analysis.costs.footprint import Lifetimes
from haoline_analysis.costs.weights import Ownership
from haoline_analysis.graph import Graph, Shape
from haoline_analysis.scenario import Scenario
from haoline_analysis.structure import settling
from haoline_analysis.structure.dimensions import Dimensions
from haoline_analysis.structure.flow import Flow
from haoline_analysis.structure.redaction import redacted

T = TypeVar("T")

_CACHED_TENSORS = 1_000_000  # across all the input sizes that are remembered


class Model:
    """What `load` returns and `analyze` takes. Its attributes are not part of the public API."""

    def __init__(self, graph: Graph, progress: Callable[[str], object] = lambda stage: None) -> None:
        self.graph: Graph = graph
        self.original = self  # with its real names, when this one is redacted
        self.as_stored = self  # the file as it is, when this one is as if rebuilt
        self._unquantized = self  # with the file's own weights, when this one is as if quantized
        progress("Resolving shapes")
        self.flow = Flow(graph)
        self.dimensions = Dimensions(graph.inputs)
        self.ownership = Ownership(self.flow)
        self.lifetimes = Lifetimes(self.flow)
        self._costs = _cached_costs(self.flow)
        self._derived: dict[Hashable, Any] = {}
        self.default_costs = self.costs(self.dimensions.bind(Scenario()).shapes)
        if settling.has_doubts(self.dimensions, self.default_costs.conflicts):
            self.dimensions = settling.settled(self.flow, self.dimensions)
            self.default_costs = self.costs(self.dimensions.bind(Scenario()).shapes)
        progress("Finding blocks")
        self.walker = Walker(self.flow, self.default_costs.types)
        self.motifs = find_motifs(self.walker)
        self.tree = build_tree(self.walker, self.motifs, self.ownership)

    def __repr__(self) -> str:
        return f"<Model {self.graph.path.name}: {self.graph.label}>"

    @property
    def is_redacted(self) -> bool:
        return self.original is not self

    @property
    def input_aliases(self) -> Mapping[str, str]:
        """The name that is shown for each input, by its real one."""
        return dict(zip(self.original.dimensions.inputs, self.dimensions.inputs, strict=True))

    def redacted(self) -> Model:
        model = Model(redacted(self.graph, self.dimensions))
        model.original = self
        return model

    @property
    def is_rebuilt(self) -> bool:
        return self.as_stored is not self

    def under(self, scenario: Scenario) -> Model:
        """Give the model that a scenario is about: the file as it is, or as if quantized, or exported again."""
        model = self._unquantized
        if scenario.quantization:
            model = model.once(Model._quantized, scenario.quantization)
        return model.once(_rebuilt) if scenario.rebuild else model

    def _quantized(self, scheme: str) -> Model:
        """It shares the structure and the blocks. Whatever follows from the weights' bytes is worked out again."""
        from haoline_analysis.costs.requantize import requantized

        twin = copy.copy(self)
        twin.graph = requantized(self.graph, scheme)
        twin.as_stored = twin
        twin._derived = {}
        if not self.is_redacted:
            twin.original = twin
        twin.flow = copy.copy(self.flow)
        twin.flow.graph = twin.graph
        twin.ownership = self.ownership.with_weights(twin.graph.weights)
        if twin.graph.resolve is not self.graph.resolve:
            twin._costs = _cached_costs(twin.flow)
            twin.default_costs = twin.costs(twin.dimensions.bind(Scenario()).shapes)
        return twin

    def without_rebuild(self, scenario: Scenario) -> Scenario:
        """Give the nearest scenario that the file takes as it is."""
        if self.graph.engine:
            scenario = replace(scenario, precision=None, gpus=None, kv_precision=None)
        return replace(self.as_stored.dimensions.nearest_taken(scenario), rebuild=None)

    def costs(self, shapes: Mapping[str, Shape]) -> Costs:
        return self._costs(tuple(sorted(shapes.items())))

    def once(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """Compute something that depends only on this model and the arguments, the first time it is asked for."""
        key = (build, *arguments)
        if key not in self._derived:
            self._derived[key] = build(self.as_stored, *arguments)
        return cast(T, self._derived[key])

    @functools.cached_property
    def keys(self) -> Sequence[str]:
        """List each node's identity across files: its scope, its kind, and its place among like siblings."""
        seen: Counter[str] = Counter()
        keys = []
        for node in self.graph.nodes:
            stem = "/".join((*node.scope, node.kind))
            keys.append(f"{stem}#{seen[stem]}")
            seen[stem] += 1
        return keys

    def name_of(self, index: int) -> str:
        """Name a node for a sentence: as the file does, but briefly where that name joins many."""
        # TensorFlow's converters join the names of fused ops with semicolons, the result's own first.
        return self.graph.nodes[index].label or self.full_name_of(index).partition(";")[0] or self.tree.labels[index]

    def full_name_of(self, index: int) -> str:
        """Name a node exactly as the file does, if it does."""
        return self.graph.nodes[index].name or self.tree.labels[index]


def _cached_costs(flow: Flow) -> Callable[[tuple[tuple[str, Shape], ...]], Costs]:
    cost_model = CostModel(flow)
    remembered = max(2, min(64, _CACHED_TENSORS // (len(flow.graph.tensors) + 1)))
    return functools.lru_cache(remembered)(lambda shapes: cost_model.costs(dict(shapes)))


def _rebuilt(model: Model) -> Model:
    """It shares the structure, and every stage that is cached on it."""
    twin = copy.copy(model)
    twin.dimensions = model.dimensions.lifted()
    if not model.is_redacted:
        twin.original = twin
    return twin
