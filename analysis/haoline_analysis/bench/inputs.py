"""A model's inputs: generated, from an .npz file, or from images."""

from __future__ import annotations

import itertools
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from haoline_analysis.base import files, text
from haoline_analysis.base.errors import FileError, HaolineError
from haoline_analysis.graph import Shape
from haoline_analysis.report import Report

Port = dict[str, Any]  # name, dtype and shape, as JSON

_NUMPY = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "float32", "string": "str"}
_IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff")
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TOP, _MOST_SHOWN = 5, 8


def ports_of(report: Report) -> list[Port]:
    ports = report.model.original.graph.inputs
    return [{"name": port.name, "dtype": port.dtype, "shape": report.type_of(port.tensor).shape} for port in ports]


def _dtype(port: Port) -> np.dtype[Any]:
    try:
        return np.dtype(_NUMPY.get(port["dtype"], port["dtype"]) or "unknown")
    except TypeError:
        raise HaolineError(f"its input {port['name']} has the type {port['dtype']}, which cannot be fed") from None


def generated(ports: Sequence[Port], seed: int = 0) -> dict[str, Any]:
    """Seeded, and small enough to be valid indices."""
    chance, made = np.random.default_rng(seed), {}
    for port in ports:
        name, dtype, shape = port["name"].lower(), _dtype(port), port["shape"]
        if shape is None or None in shape:
            raise HaolineError(f"the shape of its input {port['name']} is unknown; give it with --shape")
        if "mask" in name or "type" in name:
            values: Any = np.full(shape, "mask" in name)
        elif "position" in name and dtype.kind == "i" and shape:
            values = np.broadcast_to(np.arange(shape[-1]), shape)
        else:
            values = chance.standard_normal(shape) if dtype.kind == "f" else chance.integers(0, 50, shape)
        made[port["name"]] = np.array(values, dtype, order="C")
    return made


def is_archive(paths: Sequence[Path]) -> bool:
    return len(paths) == 1 and paths[0].is_file() and (paths[0].suffix == ".npz" or zipfile.is_zipfile(paths[0]))


def from_archive(path: Path, names: Sequence[str]) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as given:
            keys = given.files if len(names) == len(given.files) == 1 else names
            if missing := [name for name in keys if name not in given]:
                raise FileError(
                    path,
                    f"has no array named {missing[0]}, only {text.listing(given.files) or 'none'}. "
                    "Save one for each input, under its name.",
                )
            return {name: given[key] for name, key in zip(names, keys, strict=True)}
    except (ValueError, TypeError, OSError, EOFError, zipfile.BadZipFile):
        raise FileError(path, "is not an .npz of plain arrays. Write it with numpy.savez.") from None


def archive_shapes(path: Path, names: Sequence[str]) -> dict[str, Shape]:
    return {name: array.shape for name, array in from_archive(path, names).items()}


def images_in(paths: Sequence[Path]) -> list[Path]:
    found = []
    for path in paths:
        if not path.exists():
            raise files.unreadable(path, FileNotFoundError())
        found += sorted(p for p in path.iterdir() if p.suffix.lower() in _IMAGES) if path.is_dir() else [path]
    if not found:
        raise HaolineError(f"{paths[0]} holds no images. Give --inputs an .npz file, images, or a folder of them.")
    return found


def image_port(ports: Sequence[Port]) -> Port:
    for port in ports:
        if len(shape := port["shape"] or []) == 4 and {shape[1], shape[3]} & {1, 3}:
            return port
    raise HaolineError("This model has no image input. Give --inputs an .npz file instead.")


def _pixels(path: Path, port: Port, normalize: str) -> Any:
    from PIL import Image, ImageOps

    shape, dtype = port["shape"][1:], _dtype(port)
    is_planar = shape[0] in (1, 3)
    channels, height, width = shape if is_planar else (shape[2], *shape[:2])
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB" if channels == 3 else "L")
    except OSError:
        raise FileError(path, "is not an image that can be read") from None
    pixels: Any = np.asarray(ImageOps.fit(upright, (width, height)), np.float32).reshape(height, width, channels)
    if dtype.kind != "f":
        pixels = pixels - 128 * (dtype == np.int8)
    elif normalize == "imagenet":
        pixels = (pixels / 255 - _IMAGENET_MEAN[:channels]) / _IMAGENET_DEVIATION[:channels]
    elif normalize != "raw":
        pixels = pixels / 255 if normalize == "unit" else pixels / 127.5 - 1
    return (pixels.transpose(2, 0, 1) if is_planar else pixels).astype(dtype)


def prepared(ports: Sequence[Port], paths: Sequence[Path], normalize: str) -> dict[str, Any]:
    """Images are repeated to fill the batch."""
    if is_archive(paths):
        given = from_archive(paths[0], [port["name"] for port in ports])
        return {port["name"]: np.array(given[port["name"]], _dtype(port), order="C") for port in ports}
    made = generated(ports)
    if paths:
        port = image_port(ports)
        images = [_pixels(path, port, normalize) for path in paths[: port["shape"][0]]]
        batch = np.stack(list(itertools.islice(itertools.cycle(images), port["shape"][0])))
        made[port["name"]] = np.ascontiguousarray(batch)
    return made


def predictions(outputs: Sequence[Any], names: Sequence[str]) -> list[dict[str, Any]]:
    """The top classes of the first output that is a row of scores for each sample."""
    for output in outputs:
        if isinstance(output, np.ndarray) and output.ndim > 1 and output.size and output.dtype.kind in "fiu":
            rows = output.reshape(len(output), -1).astype(np.float64)
            if rows.shape[1] > 1 and rows.shape[1] in output.shape[1:] and np.isfinite(rows).all():
                pairs = zip(names[:_MOST_SHOWN], rows, strict=False)
                return [{"input": name, "top": _top(row, output.dtype.kind == "f")} for name, row in pairs]
    return []


def _top(row: Any, is_float: bool) -> list[dict[str, Any]]:
    if is_float and (row.min() < 0 or abs(row.sum() - 1) > 0.02):
        row = np.exp(row - row.max())
        row /= row.sum()
    return [{"index": int(n), "score": float(row[n])} for n in np.argsort(-row, kind="stable")[:_TOP]]
