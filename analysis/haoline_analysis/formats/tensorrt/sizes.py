"""Carry an engine's dynamic input sizes through its layers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from haoline_analysis.formats.tensorrt.formulas import Formulas
from haoline_analysis.formats.tensorrt.layers import Layer, Tensor, sizes_in
from haoline_analysis.graph import Shape
from haoline_analysis.structure.stretching import ShapePair, Stretch, batched, change_of, matched

Sizes = tuple[int | None, ...]

_KEEP_SHAPE = {"PointWise", "ElementWise", "Scale", "Activation", "SoftMax", "Unary", "Reformat", "Cast", "LRN"}


class Solver:
    """Finds what each dynamic size stands for, from the engine's own formulas and from each layer's geometry.

    Sizes below -1 are tied across the engine. A layer file writes them all as -1, and those follow from layer to layer.
    """

    def __init__(self, layers: Sequence[Layer], inputs: Mapping[Tensor, Shape], formulas: Formulas | None) -> None:
        self._inputs = inputs
        self._layers = layers
        stated = formulas.sizes({tensor.name: shape for tensor, shape in inputs.items()}) if formulas else {}
        if not self._solve(stated) and stated:
            self._solve({})  # they disagree with the geometry, so they were misread

    def shape(self, tensor: Tensor) -> Sizes | None:
        """Give a tensor's sizes, with None for each that could not be worked out."""
        if tensor.dims is None:
            return self._by_name.get(tensor.name)
        found = self._by_name.get(tensor.name, ())
        if len(found) != len(tensor.dims):
            found = (None,) * len(tensor.dims)
        return tuple(self._size(dim, size) for dim, size in zip(tensor.dims, found, strict=True))

    def _size(self, dim: int, found: int | None) -> int | None:
        if dim >= 0:
            return dim
        return found if dim == -1 else self._tied.get(dim)

    def _solve(self, stated: Mapping[int, int]) -> bool:
        self._tied = dict(stated)
        self._by_name: dict[str, Sizes] = {}
        self._agrees = True
        self._batch = None
        for tensor, shape in self._inputs.items():
            self._learn(tensor, shape)
            if self._batch is None and (tensor.dims or ())[:1] == (-1,):
                self._batch = shape[0]
        for layer in self._layers:
            for output in layer.outputs:
                if output.is_dynamic:
                    self._learn(output, self._output(layer, output))
        return self._agrees

    def _learn(self, tensor: Tensor, sizes: Sizes) -> None:
        self._by_name[tensor.name] = sizes
        for dim, size in zip(tensor.dims or (), sizes, strict=False):
            if dim < -1 and size is not None and self._tied.setdefault(dim, size) != size:
                self._agrees = False

    def _output(self, layer: Layer, output: Tensor) -> Sizes:
        self._by_name.pop(output.name, None)  # another layer may have written another part of it
        declared = self.shape(output) or ()
        inputs = [shape for tensor in layer.inputs if (shape := self.shape(tensor)) is not None]
        found = _by_geometry(layer, inputs, declared) if inputs else None
        if found is not None and len(found) == len(declared):
            return found
        if (output.dims or ())[:1] == (-1,):
            return (self._batch, *declared[1:])
        return declared


class Rebuilt:
    """The shapes that the same layers would have, were the engine built for other sizes than it fixes."""

    def __init__(self, layers: Sequence[Layer], built: Solver, inputs: Mapping[Tensor, Shape]) -> None:
        self._built = built
        self._changes: dict[tuple[str, Shape | None], ShapePair | None] = {}
        self._latest: dict[str, ShapePair | None] = {}
        for tensor, shape in inputs.items():
            self._learn(tensor, shape)
        self._stretch = Stretch(filter(None, self._changes.values()))
        for layer in layers:
            operands = [self._change(tensor) for tensor in layer.inputs]
            for output in layer.outputs:
                self._learn(output, self._output(layer, operands, output))

    def shape(self, tensor: Tensor) -> Sizes | None:
        """Give a tensor's sizes, or None."""
        change = self._change(tensor)
        return change and change.new

    def _learn(self, tensor: Tensor, sizes: Sizes | None) -> None:
        change = change_of(self._built.shape(tensor), sizes)
        self._changes[tensor.name, tensor.dims] = self._latest[tensor.name] = change

    def _change(self, tensor: Tensor) -> ShapePair | None:
        if (tensor.name, tensor.dims) in self._changes:
            return self._changes[tensor.name, tensor.dims]
        old = self._built.shape(tensor)
        same = change_of(old, old)
        if tensor.name not in self._latest or same is None:
            return same  # a constant
        # Layers write and read parts and views of one tensor under its one name.
        part = self._latest[tensor.name]
        return part and change_of(old, self._stretch.guessed([part], same.old, is_view=True))

    def _output(self, layer: Layer, operands: Sequence[ShapePair | None], output: Tensor) -> Sizes | None:
        old = self._built.shape(output)
        same = change_of(old, old)
        known = [operand for operand in operands if operand]
        if same is None or (len(known) < len(operands) and not self._stretch.batch):
            return None
        if batch := self._stretch.batch:
            is_constant = len(known) == len(operands) and all(operand.old == operand.new for operand in known)
            lead = next((operand for operand in known if operand.old != operand.new), same)
            return same.old if is_constant else batched(lead, same.old, batch)
        sizes = self._by_layer(layer, known, same.old) or self._stretch.guessed(known, same.old, is_view=True)
        if change := change_of(old, sizes):
            self._stretch.note(change)
        return sizes

    def _by_layer(self, layer: Layer, operands: Sequence[ShapePair], target: Shape) -> Sizes | None:
        if not operands or layer.type == "NoOp":
            return None
        first = operands[0]
        if layer.type == "Shuffle":
            return self._shuffled(layer.fields, first, target)
        if layer.type in ("Slice", "Padding") and len(first.old) == len(target):
            return self._stretch.sliced(first, target)
        if layer.type == "Resize" and len(first.old) == len(target):
            return self._stretch.resized(first, target)
        if layer.type == "Pooling" and target[-2:] == (1, 1):
            return (*first.new[:-2], 1, 1)
        if _by_geometry(layer, [operand.old for operand in operands], target) != target:
            return None
        return _by_geometry(layer, [first.new] if layer.type not in _KEEP_SHAPE else matched(operands), target)

    def _shuffled(self, fields: Mapping[str, Any], source: ShapePair, target: Shape) -> Sizes | None:
        """A transpose, a reshape and another transpose."""
        first = fields.get("FirstTranspose")
        second = fields.get("SecondTranspose")
        before = change_of(_transposed(source.old, first), _transposed(source.new, first))
        order = _transposed(tuple(range(len(target))), second)
        if before is None or order is None:
            return None
        reshaped = tuple(target[order.index(axis)] for axis in range(len(target)))
        return _transposed(self._stretch.reshaped(before, reshaped), second)


def _by_geometry(layer: Layer, inputs: Sequence[Sizes], declared: Sizes) -> Sizes | None:
    fields = layer.fields
    first = inputs[0]
    if layer.type == "ConvActPool":
        convolved = window_output(layer, first, "Conv")
        return convolved and window_output(layer, convolved, "Pooling")
    if "Kernel" in fields or "WindowSize" in fields:
        return window_output(layer, first)
    if layer.type in _KEEP_SHAPE:
        return _broadcast(inputs, declared)
    if layer.type in ("Shuffle", "NoOp"):
        return _reshaped(fields, first, declared)
    if layer.type == "Resize":
        return _resized(fields.get("ResizeScales"), first)
    return None


def window_output(layer: Layer, image: Sizes, prefix: str = "") -> Sizes | None:
    """Give the result of a convolution, deconvolution or pool. `prefix` picks one step of a fused layer."""
    fields = {key.removeprefix(prefix): value for key, value in layer.fields.items() if key.startswith(prefix)}
    kernel = sizes_in(fields.get("Kernel") or fields.get("WindowSize"))
    if not kernel or len(kernel) >= len(image):
        return None
    ones = (1,) * len(kernel)
    geometry = [sizes_in(fields.get(key)) for key in ("Stride", "PrePadding", "PostPadding")]
    geometry.append(sizes_in(fields.get("Dilation", list(ones))))
    known = [values for values in geometry if values and len(values) == len(kernel)]
    if len(known) < len(geometry):
        return None
    *leading, channels = image[: -len(kernel)]
    if isinstance(fields.get("OutMaps"), int):
        channels = fields["OutMaps"]
    mode = str(fields.get("PaddingMode"))
    side = _spread if "deconv" in layer.type.lower() else _slide
    sides = []
    for size, width, stride, before, after, dilation in zip(image[-len(kernel) :], kernel, *known, strict=True):
        reach = (width - 1) * dilation + 1
        sides.append(side(size, reach - before - after, stride, mode) if size and stride > 0 else None)
    return (*leading, channels, *sides)


def _slide(size: int, overhang: int, stride: int, mode: str) -> int | None:
    """`overhang` is the window's reach, less the padding."""
    if "SAME" in mode:
        return -(-size // stride)
    if size < overhang:
        return None
    if "ROUND_UP" in mode:
        return -(-(size - overhang) // stride) + 1
    return (size - overhang) // stride + 1 if "ROUND_DOWN" in mode else None


def _spread(size: int, overhang: int, stride: int, mode: str) -> int | None:
    return size * stride if "SAME" in mode else max((size - 1) * stride + overhang, 0)


def _broadcast(inputs: Sequence[Sizes], declared: Sizes) -> Sizes | None:
    if any(len(shape) != len(declared) for shape in inputs):
        return None
    return tuple(_common(sizes) for sizes in zip(*inputs, strict=True))


def _common(sizes: Sequence[int | None]) -> int | None:
    largest = max(size or 0 for size in sizes)
    return None if largest <= 1 and None in sizes else largest


def _reshaped(fields: Mapping[str, Any], source: Sizes, declared: Sizes) -> Sizes | None:
    if "Reshape" in fields and not sizes_in(fields["Reshape"]):
        return _transposed(_transposed(source, fields.get("FirstTranspose")), fields.get("SecondTranspose"))
    if None in source or declared.count(None) != 1:
        return None
    total = math.prod(size or 0 for size in source)
    rest = math.prod(size for size in declared if size is not None)
    if not rest or total % rest:
        return None
    return tuple(total // rest if size is None else size for size in declared)


def _transposed(sizes: Sizes | None, order: Any) -> Sizes | None:
    axes = sizes_in(order)
    if sizes is None or axes is None or sorted(axes[: len(sizes)]) != list(range(len(sizes))):
        return None
    return tuple(sizes[axis] for axis in axes[: len(sizes)])


def _resized(scales: Any, source: Sizes) -> Sizes | None:
    used = scales[: len(source)] if isinstance(scales, list) else []
    if len(used) != len(source) or not all(isinstance(scale, int | float) and 0 < scale < 2**16 for scale in used):
        return None
    return tuple(size and int(size * scale) for size, scale in zip(source, used, strict=True))
