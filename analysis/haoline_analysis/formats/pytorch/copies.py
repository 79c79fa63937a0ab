"""Find the copies of a model, such as a moving average, that a checkpoint holds beside it.

A copy has the shapes of its original, but so have two networks of one design. So it takes shapes and one more sign:
a name that says it is an average, or, for a state dict of its own, values close to the original's.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from haoline_analysis.formats.pytorch.tensors import NamedTensor
from haoline_analysis.graph import Shape

Alike = Callable[[Sequence[NamedTensor], Sequence[NamedTensor]], bool]

_AVERAGE = re.compile(r"(?<![A-Za-z])(?i:ema|swa|avg|averaged?|shadow|polyak)(?![a-z])|(?<=[a-zGD])(Ema|EMA)(?![a-z])")
_DEEPEST_PREFIX = 3
_COVERED = 0.8  # of the original: an average often leaves out buffers and frozen layers
_LEAST_SHARE = 0.2  # of the file, for a part of a state dict to be a network and not a layer
_MOST_GROUPS = 64


class Copies(NamedTuple):
    names: set[str]  # of their tensors
    labels: list[str]
    twins: list[str]  # networks with the same shapes that nothing shows to be copies


def find(entries: Sequence[NamedTensor], alike: Alike | None) -> Copies:
    """Find the copies among a checkpoint's tensors."""
    found = Copies(set(), [], [])

    def set_apart(label: str, copy: Sequence[NamedTensor]) -> None:
        found.labels.append(label)
        found.names.update(entry.name for entry in copy)

    plain = [entry for entry in entries if not _AVERAGE.search(entry.name)]
    named = _grouped(entries, lambda entry: [m.string[: m.end()]] if (m := _AVERAGE.search(entry.name)) else [])
    originals = [_shapes(group) for group in _networks_and_parts(plain)] if named else []
    everything = _shapes(plain)
    for label, group in named.items():
        shapes = _shapes(_without_shared(group, plain))
        is_whole = all(_AVERAGE.search(entry.network) for entry in group)
        if is_whole and everything and shapes.keys() <= everything.keys():
            set_apart(group[0].network, group)
        elif any(_mirrors(shapes, original) for original in originals):
            set_apart(label, group)
    rest = [entry for entry in entries if entry.name not in found.names]
    seen: dict[tuple[Shape, ...], list[NamedTensor]] = {}
    for label, group in _grouped(rest, lambda entry: [entry.network]).items():
        original = seen.setdefault(_signature(group), group)
        if original is not group and len(_signature(group)) > 1 and alike and alike(original, group):
            set_apart(label, group)
    found.twins.extend(_twins([entry for entry in rest if entry.name not in found.names]))
    return found


def _grouped(
    entries: Sequence[NamedTensor], keys: Callable[[NamedTensor], Sequence[str]]
) -> dict[str, list[NamedTensor]]:
    """Only the largest groups are kept, so that comparing each with each stays quick."""
    groups: dict[str, list[NamedTensor]] = {}
    for entry in entries:
        for key in keys(entry):
            groups.setdefault(key, []).append(entry)
    largest = set(sorted(groups, key=lambda key: -_size(groups[key]))[:_MOST_GROUPS])
    return {key: group for key, group in groups.items() if key in largest}


def _prefixes(entry: NamedTensor, deepest: int = _DEEPEST_PREFIX) -> Iterator[str]:
    """Its network, and the first few modules on the way to it. A numbered module is a layer, and ends them."""
    prefix = entry.network
    yield prefix
    for part in entry.name.removeprefix(prefix).strip(".").split(".")[:-1][:deepest]:
        if part.isdecimal():
            return
        prefix = f"{prefix}.{part}".lstrip(".")
        yield prefix


def _networks_and_parts(entries: Sequence[NamedTensor]) -> list[list[NamedTensor]]:
    least = _LEAST_SHARE * _size(entries)
    groups = _grouped(entries, lambda entry: list(_prefixes(entry)))
    return [group for name, group in groups.items() if name == group[0].network or _size(group) >= least]


def _without_shared(group: Sequence[NamedTensor], others: Sequence[NamedTensor]) -> list[NamedTensor]:
    """Some averagers hold the live model as well as their copy of it."""
    shared = {entry.tensor.identity for entry in others}
    return [entry for entry in group if entry.tensor.identity not in shared] or list(group)


def _size(entries: Sequence[NamedTensor]) -> int:
    return sum(entry.tensor.weight.parameters for entry in entries)


def _signature(entries: Sequence[NamedTensor]) -> tuple[Shape, ...]:
    return tuple(entry.tensor.weight.shape for entry in entries if entry.tensor.weight.parameters > 1)


def _shapes(entries: Sequence[NamedTensor]) -> Counter[Shape]:
    return Counter(_signature(entries))


def _mirrors(copy: Counter[Shape], original: Counter[Shape]) -> bool:
    def elements(shapes: Counter[Shape]) -> int:
        return sum(math.prod(shape) * count for shape, count in shapes.items())

    return copy.total() > 1 and copy <= original and elements(copy) >= _COVERED * elements(original)


def _twins(entries: Sequence[NamedTensor]) -> list[str]:
    """Name the largest networks that have the same shapes as each other, unless they are numbered as layers are."""
    distinct = list({entry.tensor.identity: entry for entry in reversed(entries)}.values())[::-1]
    least = _LEAST_SHARE * _size(distinct)
    by_signature: dict[tuple[Shape, ...], dict[str, str]] = {}
    for name, group in _grouped(distinct, lambda entry: list(_prefixes(entry, 1))).items():
        if _size(group) >= least and len(_signature(group)) > 2 and not name[-1:].isdecimal():
            by_signature.setdefault(_signature(group), {}).setdefault(group[0].name, name)
    return next((list(names.values()) for names in by_signature.values() if len(names) > 1), [])
