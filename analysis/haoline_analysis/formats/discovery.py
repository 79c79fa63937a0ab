"""Which files and folders look like models, by their names alone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

SUFFIXES = re.compile(r"\.(onnx|engine|plan|trt|json|pt2?|pth|ckpt|bin|jit|safetensors|gguf|pb|keras|h5|tflite)", re.I)
_LATER_SHARD = re.compile(r".*-(?!00001)\d{5}-of-\d{5}\.\w+")


def opens_as_one(folder: Path) -> bool:
    """Whether to open it rather than browse it. A config.json with no weights is enough."""
    return any(any(folder.glob(pattern)) for pattern in ("config.json", "saved_model.pb", "model*.safetensors"))


def _holds_weights(folder: Path) -> bool:
    weights = any(any(folder.glob(pattern)) for pattern in ("*.safetensors", "pytorch_model*.bin", "*rank*.engine"))
    return (folder / "saved_model.pb").is_file() or ((folder / "config.json").is_file() and weights)


def find_models(root: Path, skip: Path | None = None) -> Iterator[Path]:
    for top, folders, names in os.walk(root):
        folder = Path(top)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and (folder / name).resolve() != skip)
        is_whole = _holds_weights(folder)
        yield from [folder] * is_whole
        for name in sorted(names):
            path, suffix = folder / name, Path(name).suffix.lower()
            is_part = is_whole and suffix in (".safetensors", ".bin", ".pb", ".engine")
            is_other = (
                (suffix == ".json" and not name.endswith("layers.json"))
                or suffix == ".bin"
                or _LATER_SHARD.fullmatch(name)
            )
            if SUFFIXES.fullmatch(suffix) and not (is_part or is_other or name.startswith(".")):
                yield path


def members(path: Path) -> list[Path]:
    """A model's files: those of its folder, or itself with its shards and what is named after it."""
    if path.is_dir():
        return sorted(file for file in (*path.iterdir(), *path.glob("variables/*")) if file.is_file())
    stem = re.sub(r"\d{5}-of-\d{5}\.\w+$", "", path.name)
    return sorted(file for file in path.parent.iterdir() if file.name.startswith(stem) and file.is_file()) or [path]
