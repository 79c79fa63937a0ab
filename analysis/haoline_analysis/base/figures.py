"""The one table of a model's figures: what each is called, its unit, and how it is shown."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from haoline_analysis.base import text
from haoline_analysis.base.quantities import Limit, parse_quantity


class Figure(NamedTuple):
    key: str  # in reports
    word: str  # what a user types, in a gate or a filter
    title: str
    column: str  # the title where room is short
    unit: str  # a key of quantities.UNITS
    show: Callable[[float | None], str]

    def limit(self, symbol: str, written: str) -> Limit:
        """Parse a bound on this figure, such as ">" and "30M"."""
        return Limit(symbol, parse_quantity(written, self.unit))


_TABLE = (
    Figure("parameters", "parameters", "Parameters", "Params", "count", text.parameters),
    Figure("macs", "macs", "MACs", "MACs", "count", text.count),
    Figure("flops", "flops", "FLOPs", "FLOPs", "count", text.count),
    Figure("weight_bytes", "weights", "Weights", "Weights", "bytes", text.size),
    # Of a node or a block.
    Figure("activation_bytes", "activation_bytes", "Output", "Output", "bytes", text.size),
    Figure("time_ms", "time", "Time", "Time", "time", text.duration),
    Figure("estimated_ms", "estimate", "Estimate", "Estimate", "time", text.duration),
    Figure("time_share", "time_share", "Share", "Share", "share", text.percent),
    # Of the whole model.
    Figure("nodes", "nodes", "Nodes", "Nodes", "count", text.count),
    Figure("peak_activation_bytes", "activations", "Peak activations", "Peak", "bytes", text.size),
    Figure("memory_bytes", "memory", "Memory, estimated", "Est. mem", "bytes", text.size),
    Figure("latency_ms", "latency", "Latency, estimated", "Est. time", "time", text.duration),
    Figure("throughput_per_s", "throughput", "Throughput, estimated", "Per second", "count", text.rate),
    Figure("time_to_first_token_ms", "ttft", "First token, estimated", "First token", "time", text.duration),
    Figure(
        "tokens_per_second_per_user",
        "tokens_per_second_per_user",
        "Tokens/s for each user",
        "Each user",
        "count",
        text.rate,
    ),
    Figure("tokens_per_second", "tokens_per_second", "Tokens/s in all", "In all", "count", text.rate),
    Figure("max_users", "max_users", "Most users, estimated", "Most users", "count", text.count),
    Figure("risks", "risks", "Risks", "Risks", "count", text.count),
)
FIGURES = {figure.key: figure for figure in _TABLE}


def select(*keys: str) -> list[Figure]:
    return [FIGURES[key] for key in keys]


def named(typed: str, among: Iterable[Figure]) -> Figure | None:
    """Find the figure that a user means, by its word, its key or its column's title."""
    wanted = typed.strip().lower()
    return next((figure for figure in among if wanted in (figure.word, figure.key, figure.column.lower())), None)


def time_column(is_measured: bool) -> str:
    """Give the title of a column of layer times, which says where they come from."""
    return "Measured" if is_measured else "Est. time"
