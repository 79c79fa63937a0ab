"""A model as every reader hands it over: nodes, tensors and weights, free of any file format."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from haoline_analysis.report import Finding, Report

Shape = tuple[int, ...]

ABSENT = -1  # in place of a tensor, for an optional operand that is left out

FLOAT_BITS = {"fp64": 64, "fp32": 32, "fp16": 16, "bf16": 16, "fp8": 8, "fp6": 6, "fp4": 4}
FP16_MAX = 65_504
_ABSURD_ELEMENTS = 2.0**128  # no sizes that a user can give come near it, and products of it stay finite
DTYPE_BITS = (
    FLOAT_BITS
    | {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)}
    | {"bool": 8, "complex64": 64, "complex128": 128}
)


class Kind(StrEnum):
    """What a node does, as far as cost and structure care."""

    CONV = "conv"
    DECONV = "deconv"
    MATMUL = "matmul"
    ATTENTION = "attention"
    RECURRENT = "recurrent"
    NORM = "norm"
    SOFTMAX = "softmax"
    ACTIVATION = "activation"
    ELEMENTWISE = "elementwise"
    POOL = "pool"
    REDUCE = "reduce"
    RESAMPLE = "resample"
    LOOKUP = "lookup"  # reads only the part of its first input that it returns
    MOVEMENT = "movement"  # copies, with no arithmetic
    VIEW = "view"  # the same bytes under another shape
    CAST = "cast"
    QUANTIZE = "quantize"
    SHAPE = "shape"  # reads its input's shape, not its values
    CONSTANT = "constant"
    CONTROL = "control"
    OPAQUE = "opaque"  # its cost cannot be known


PRODUCTS = frozenset({Kind.CONV, Kind.DECONV, Kind.MATMUL, Kind.ATTENTION, Kind.RECURRENT})


class Axis(StrEnum):
    """What a dynamic input dimension stands for."""

    BATCH = "batch"
    SEQUENCE = "sequence"
    PAST = "past"
    TOTAL = "total"  # past + sequence
    HEIGHT = "height"
    WIDTH = "width"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class TensorType:
    """None stands for what is not known: the dtype, the rank, or one dimension."""

    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    elements: float = field(init=False, compare=False, repr=False)  # NaN when unknown

    def __post_init__(self) -> None:
        dims = (None,) if self.shape is None else self.shape
        count = math.prod(float(dim) if dim is not None and 0 <= dim < 2**63 else math.nan for dim in dims)
        object.__setattr__(self, "elements", count if count < _ABSURD_ELEMENTS else math.nan)

    def dim(self, axis: int) -> float:
        """One size, or NaN, so that arithmetic on an unknown stays unknown."""
        if self.shape is None or not -len(self.shape) <= axis < len(self.shape):
            return math.nan
        size = self.shape[axis]
        return float(size) if size is not None and 0 <= size < 2**63 else math.nan

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)


UNKNOWN_TYPE = TensorType()


@dataclass(frozen=True, slots=True)
class Dim:
    """A dimension that the file leaves open. Dimensions with the same name have the same size."""

    name: str = ""
    default: int | None = None  # what the file suggests
    limits: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class Port:
    """A graph input or output, as declared."""

    name: str
    tensor: int
    dtype: str | None
    dims: tuple[int | Dim, ...] | None

    @property
    def declared(self) -> list[int | str | None] | None:
        return None if self.dims is None else [dim.name or None if isinstance(dim, Dim) else dim for dim in self.dims]


@dataclass(frozen=True, slots=True)
class Location:
    """Where a weight's values lie, as a plain little-endian array."""

    source: Path | bytes
    offset: int
    shape: Shape
    channels_last: bool = False  # the layer's outputs are the last axis, not the first


@dataclass(frozen=True, slots=True)
class Weight:
    """A stored tensor. Scales, shape constants and unused tensors have bytes but no parameters."""

    dtype: str | None
    shape: Shape
    parameters: int
    bytes: int
    value: float | None = None  # of a float scalar
    location: Location | None = None


@dataclass(slots=True)  # never changed; a frozen one takes five times as long to make
class Node:
    """One operation. `inputs` and `outputs` are positions in Graph.tensors.

    `function` names the arithmetic in format-neutral words (add, mean, erf, batch_norm). `roles` maps an operand's
    purpose (x, weight, bias, query, key, past) to its position in `inputs`. `facts` holds the format-neutral settings
    that costs need; `attributes` holds the file's own, for display.
    """

    name: str
    op: str
    kind: Kind
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    scope: tuple[str, ...] = ()
    function: str = ""
    roles: Mapping[str, int] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)
    attributes: Mapping[str, str] = field(default_factory=dict)

    def operand(self, role: str) -> int:
        position = self.roles.get(role, len(self.inputs))
        return self.inputs[position] if position < len(self.inputs) else ABSENT


def shared_scope(scopes: Sequence[Sequence[str]]) -> tuple[str, ...]:
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*scopes, strict=False))
    return tuple(names[0] for names in levels)


class Region(NamedTuple):
    """The nodes of one branch or loop body, and how often they run."""

    owner: int
    label: str
    nodes: range
    calls: int | None  # None: it depends on the data
    exclusive: bool = False  # exactly one of the owner's regions runs


@dataclass(frozen=True, slots=True)
class Resolution:
    """Every tensor's type for one set of input sizes."""

    types: Sequence[TensorType]
    regions: Sequence[Region] = ()  # inner ones first
    conflicts: Mapping[int, str] = field(default_factory=dict)  # nodes that cannot take their inputs, and why
    given: Mapping[int, tuple[float, float]] = field(default_factory=dict)  # MACs and FLOPs known from elsewhere


@dataclass(frozen=True, slots=True)
class Engine:
    """What a compiled model was built with and for."""

    version: str | None = None
    compute_capability: str | None = None
    sm_count: int | None = None
    gpu_memory_bytes: int | None = None
    hardware_compatible: bool = False  # built to run on Ampere and later
    hardware_compatibility: int | None = None  # TensorRT's level: 0 none, 1 ampere+, 2 the same compute capability
    activation_bytes: int | None = None  # what TensorRT reserves for one execution context
    weight_bytes: int | None = None  # no more than this is loaded, whatever the layers show
    device_name: str | None = None  # only a log names the GPU
    core_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    bus_bits: int | None = None
    l2_bytes: int | None = None
    integrated: bool | None = None  # shares the host's memory, as a Jetson does


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are in execution order, with the bodies of functions, branches and loops written out in place."""

    path: Path
    format: str
    label: str  # the format and its version, for a title
    nodes: Sequence[Node]
    tensors: Sequence[str]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    weights: Mapping[int, Weight]
    resolve: Callable[[Mapping[str, Shape]], Resolution]
    top_level_nodes: int | None  # None: the layers could not be read
    engine: Engine | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    gpus: int = 1  # that it was built to be split across
    rules: Sequence[Callable[[Report], Iterable[Finding]]] = ()  # the risks that only this format has
    alias: str = ""  # a better name than the path's own

    @property
    def title(self) -> str:
        return self.alias or self.path.name
