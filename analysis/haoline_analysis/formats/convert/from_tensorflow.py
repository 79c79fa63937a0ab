"""Run a TensorFlow, Keras or TFLite model, and convert it. Runs in a child process, and may run the model's code."""

from __future__ import annotations

import importlib
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import tensorflow as tf

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.compare.values import Array
from haoline_analysis.formats.convert import feeds, lite
from haoline_analysis.formats.convert.feeds import Json
from haoline_analysis.formats.convert.interpreter import LiteFile
from haoline_analysis.formats.convert.routes import Origin, Target

_SERVED = "serving_default"


class _Loaded(NamedTuple):
    call: Callable[..., Sequence[Any]]  # from the inputs, in the request's order, to the outputs
    owner: Any  # of its variables
    outputs: Sequence[str]
    flags: Callable[[], list[str]]  # that name it to tf2onnx


def _saved_model(request: Json) -> _Loaded:
    source = Path(request["source"])
    folder = str(source if source.is_dir() else source.parent)
    owner = tf.saved_model.load(folder, ["serve"])
    key = _SERVED if _SERVED in owner.signatures else min(name for name in owner.signatures if name[:2] != "__")
    signature = owner.signatures[key]
    outputs = sorted(signature.structured_outputs)

    def call(*arrays: Any) -> list[Any]:
        results = signature(**dict(zip(request["inputs"], arrays, strict=True)))
        return [results[name] for name in outputs]

    return _Loaded(call, owner, outputs, lambda: ["--saved-model", folder, "--signature_def", key])


def _frozen(request: Json) -> _Loaded:
    definition = tf.compat.v1.GraphDef.FromString(Path(request["source"]).read_bytes())
    whole = tf.compat.v1.wrap_function(lambda: tf.compat.v1.import_graph_def(definition, name=""), [])
    inputs, outputs = ([f"{name}:0" for name in request[side]] for side in ("inputs", "outputs"))
    flags = ["--graphdef", request["source"], "--inputs", ",".join(inputs), "--outputs", ",".join(outputs)]
    return _Loaded(whole.prune(inputs, outputs), tf.Module(), request["outputs"], lambda: flags)


def _keras(request: Json) -> _Loaded:
    keras = importlib.import_module("keras")
    model = keras.models.load_model(request["source"], compile=False, safe_mode=False)
    names = lite.identifiers(request["inputs"])
    outputs = request["outputs"]
    owner = tf.Module()
    owner.kept = [variable.value for variable in model.variables]
    structure = model.input if len(names) > 1 else None

    def call(*arrays: Any) -> list[Any]:
        given = arrays[0]
        if isinstance(structure, dict):  # whose tensors Keras lists by their keys, not as they were saved
            by_name = dict(zip(request["inputs"], arrays, strict=True))
            given = keras.tree.map_structure(lambda port: by_name[port.name], structure)
        elif structure:
            given = keras.tree.pack_sequence_as(structure, arrays)
        return list(keras.tree.flatten(model(given, training=False)))

    def flags() -> list[str]:
        ports = zip(names, request["declared"], feeds.load(request["feeds"][0]), strict=True)
        specs = [tf.TensorSpec(dims, tf.as_dtype(example.dtype), name) for name, dims, example in ports]
        serve = tf.function(lambda *xs: dict(zip(lite.identifiers(outputs), call(*xs), strict=True)), autograph=False)
        folder = str(Path(request["folder"], "saved_model"))
        tf.saved_model.save(owner, folder, serve.get_concrete_function(*specs))
        return ["--saved-model", folder]

    return _Loaded(call, owner, outputs, flags)


_LOADERS = {Origin.SAVED_MODEL: _saved_model, Origin.FROZEN: _frozen, Origin.KERAS: _keras}


def _to_onnx(flags: Sequence[str], request: Json) -> str:
    """Its command line is the one way in that takes every kind of file."""
    draft = Path(request["draft"])
    packed = Path(request["folder"], "large.zip")
    output = ["--large_model", "--output", str(packed)] if request["is_large"] else ["--output", str(draft)]
    sys.argv = ["tf2onnx", *flags, "--opset", str(request["opset"]), *output]
    importlib.import_module("tf2onnx.convert").main()
    if request["is_large"]:
        with zipfile.ZipFile(packed) as archive:
            archive.extractall(packed.with_suffix(""))
        model = onnx.load(packed.with_suffix("") / "__MODEL_PROTO.onnx")
        onnx.save(model, draft, save_as_external_data=True, location=f"{draft.name}.data")
    return f"tf2onnx {importlib.import_module('tf2onnx').__version__}"


def _from_tflite(request: Json) -> Json:
    source = LiteFile(Path(request["source"]), by_signature=False)
    recorded = feeds.record(lambda xs: list(source.run(dict(zip(source.inputs, xs, strict=True))).values()), request)
    return recorded | {
        "outputs": list(source.outputs),
        "scales": [port["quantization"] for port in source.outputs.values()],
        "runtime": source.runtime,
        "converter": _to_onnx(["--tflite", request["source"]], request),
    }


def _from_graph(request: Json) -> Json:
    loaded = _LOADERS[request["origin"]](request)
    converter = f"TensorFlow's converter {tf.__version__}"
    if request["first_stop"] == Target.TFLITE:
        lite.write(loaded.call, loaded.owner, request, loaded.outputs)

    def compute(arrays: Sequence[Array]) -> list[Array]:
        return [result.numpy() for result in loaded.call(*map(tf.constant, arrays))]

    flags = loaded.flags() if request["first_stop"] == Target.ONNX else []
    recorded = feeds.record(compute, request)
    if flags:  # last, since it resets TensorFlow's state
        converter = _to_onnx(flags, request)
    return recorded | {"outputs": loaded.outputs, "runtime": f"TensorFlow {tf.__version__}", "converter": converter}


def answer(request: Json) -> Json:
    """Record the original's outputs, and write it as ONNX or TFLite."""
    try:
        return _from_tflite(request) if request["origin"] == Origin.TFLITE else _from_graph(request)
    except Exception as error:  # whatever the converter or the model raises
        raise HaolineError(f"the converter stopped: {feeds.cause(error)}") from None
