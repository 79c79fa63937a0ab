"""Find all the files that hold one model's weights. A missing one is an error: a part would pass for a small model."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence

from haoline_analysis.base import limits, text
from haoline_analysis.base.errors import FileError, HaolineError
from haoline_analysis.formats.llm.sources import Folder, Source, named_by, read_json

_NUMBERED = re.compile(r"(.*?)(\d{1,9})([-_]of[-_])(\d{1,9})(\D.*)")
# A folder may hold the same weights in several formats or precisions. The first that is there is taken.
_PREFERRED = (
    "model.safetensors",
    "model.safetensors.index.json",
    "model[-_][0-9]*.safetensors",
    "model.safetensors.index.*.json",
    "*.safetensors.index.json",
    "*.safetensors",
    "pytorch_model.bin",
    "*.bin.index.json",
    "pytorch_model*.bin",
)
_NOT_THE_MODEL = ("adapter*", ".*", "optimizer*", "tokenizer*")


def is_index(name: str) -> bool:
    return fnmatch.fnmatch(name, "*.index*.json")


def _complete(folder: Folder, found: dict[str, Source | None]) -> list[Source]:
    if missing := [name for name, source in found.items() if source is None]:
        raise HaolineError(f"{folder.path} lacks the shards {text.listing(missing, 2)}. Download them.")
    return [source for source in found.values() if source]


def _listed(index: Source) -> list[str]:
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise FileError(index.path, "lists no weights. Download it again.")
    return sorted(set(map(str, weight_map.values())))


def in_index(index: Source) -> list[Source]:
    """List the shards that an index names."""
    return _complete(index.siblings, {name: named_by(index, name) for name in _listed(index)})


def numbered_like(source: Source) -> list[Source]:
    """List a file with the others of its numbering, as in model-00001-of-00004. Some start at 0."""
    found = _NUMBERED.fullmatch(source.path.name)
    if found is None:
        return [source]
    stem, number, of, total, suffix = found.groups()
    limits.check_count(int(total), "shards")
    folder = source.siblings
    names = [f"{stem}{n:0{len(number)}}{of}{total}{suffix}" for n in range(int(total) + 1)]
    present = set(folder.names())
    if names[0] not in present:
        names = names[1:]
    if source.path.name not in names:
        return [source]
    return _complete(folder, {name: folder.open(name) if name in present else None for name in names})


def of_file(source: Source) -> list[Source]:
    """List a weight file with its fellow shards: those of an index that names it, or else of its numbering."""
    folder = source.siblings
    for name in filter(is_index, folder.names()):
        index = folder.open(name)
        if index and source.path.suffix in name and source.path.name in _listed(index):
            return in_index(index)
    return numbered_like(source)


def _candidates(folder: Folder) -> Sequence[str]:
    names = [name for name in folder.names() if not any(fnmatch.fnmatch(name, other) for other in _NOT_THE_MODEL)]
    return [name for pattern in _PREFERRED for name in fnmatch.filter(names, pattern)]


def of_folder(folder: Folder) -> list[Source]:
    """List the files of a folder's model. There are none if it holds only a configuration."""
    names = _candidates(folder)
    has_weights = not all(map(is_index, names))
    for source in filter(None, map(folder.open, names)):
        if not is_index(source.path.name):
            return numbered_like(source) if _NUMBERED.fullmatch(source.path.name) else _alone(source, names)
        # An index with none of its shards may be left over from the model that this one was converted from.
        if any(named_by(source, name) for name in _listed(source)):
            return in_index(source)
        if not has_weights:
            break
    return []


def _alone(source: Source, names: Sequence[str]) -> list[Source]:
    """Files such as part1 and part2 with no index could be shards or copies, so one is not taken for the whole."""
    pattern = re.sub(r"\d+", r"\\d+", re.escape(source.path.name))
    alike = sorted({name for name in names if re.fullmatch(pattern, name)})
    if len(alike) > 1:
        raise HaolineError(
            f"{source.siblings.path} has {text.listing(alike, 2)} and no index to say whether they are shards. "
            "Download model.safetensors.index.json, or name one file."
        )
    return [source]


def is_the_model(source: Source) -> bool:
    """Tell whether a lone file is the one that its folder's configuration describes."""
    return [name for name in _candidates(source.siblings) if not is_index(name)][:1] == [source.path.name]
