"""Run a TensorFlow, Keras or TFLite model, and convert it. Runs in a child process, and may run the model's code."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.compare.values import Array
from haoline_analysis.formats.convert import feeds, lite, written
from haoline_analysis.formats.convert.feeds import Json
from haoline_analysis.formats.convert.interpreter import LiteFile
from haoline_analysis.formats.convert.routes import Original, Target
from haoline_analysis.formats.tensorflow.session import TensorFlowSession

_SERVED = "serving_default"


class _Loaded(NamedTuple):
    call: Callable[..., Sequence[Any]]  # from the inputs, in the request's order, to the outputs
    owner: Any  # of its variables, which live only as long as it does
    outputs: Sequence[str]
    flags: Callable[[], list[str]]  # that name it to tf2onnx


class _Optimizer(tf.__internal__.tracking.AutoTrackable):  # type: ignore[misc]
    """Stands in for the optimizer in a SavedModel of Keras 2, which TensorFlow cannot load beside Keras 3."""

    def add_slot(self, var: Any, slot_name: str) -> Any:
        return tf.Variable(tf.zeros(var.shape, var.dtype), trainable=False)


@functools.cache
def _admit_old_optimizers() -> None:
    loading = tf.__internal__.saved_model.load
    version = loading.VersionedTypeRegistration(lambda proto: _Optimizer(), 2, 1, 1)
    with contextlib.suppress(AssertionError):  # Keras 2 is installed, and has registered its own
        loading.register_revived_type("optimizer", lambda each: False, [version])


def _pruned(definition: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    whole = tf.compat.v1.wrap_function(lambda: tf.compat.v1.import_graph_def(definition, name=""), [])
    return whole.prune(inputs, outputs)


def _without_variables(source: Path, names: Sequence[str]) -> Any:
    """Only a session can freeze the variables of TensorFlow 1."""
    served = TensorFlowSession(source, "CPU", None)
    ends = [name.partition(":")[0] for name in served.fetches]
    definition = tf.compat.v1.graph_util.convert_variables_to_constants(served.session, served.session.graph_def, ends)
    return _pruned(definition, [served.signature.inputs[name].name for name in names], served.fetches)


def _saved_model(request: Json) -> _Loaded:
    _admit_old_optimizers()
    source = Path(request["source"])
    folder = str(source if source.is_dir() else source.parent)
    owner = tf.saved_model.load(folder, ["serve"])
    key = _SERVED if _SERVED in owner.signatures else min(name for name in owner.signatures if name[:2] != "__")
    signature = owner.signatures[key]
    outputs = sorted(signature.structured_outputs)

    def call(*arrays: Any) -> list[Any]:
        results = signature(**dict(zip(request["inputs"], arrays, strict=True)))
        return [results[name] for name in outputs]

    if hasattr(owner, "prune") and request["first_stop"] == Target.TFLITE:
        return _Loaded(_without_variables(source, request["inputs"]), None, outputs, list)
    return _Loaded(call, owner, outputs, lambda: ["--saved-model", folder, "--signature_def", key])


def _frozen(request: Json) -> _Loaded:
    definition = tf.compat.v1.GraphDef.FromString(Path(request["source"]).read_bytes())
    inputs, outputs = ([f"{name}:0" for name in request[side]] for side in ("inputs", "outputs"))
    flags = ["--graphdef", request["source"], "--inputs", ",".join(inputs), "--outputs", ",".join(outputs)]
    return _Loaded(_pruned(definition, inputs, outputs), None, request["outputs"], lambda: flags)


def _keras(request: Json) -> _Loaded:
    keras = importlib.import_module("keras")
    try:
        model = keras.models.load_model(request["source"], compile=False, safe_mode=False)
    except (TypeError, ValueError) as error:
        raise HaolineError(
            f"Keras {keras.__version__} cannot load it ({feeds.cause(error)[:120]}). "
            "Export a SavedModel from the code that made it, and convert that"
        ) from None
    names = lite.identifiers(request["inputs"])
    outputs = request["outputs"]
    if len(outputs) > 1 and isinstance(model.output, dict):
        outputs = sorted(model.output)  # the order in which Keras flattens them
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


_LOADERS = {Original.SAVED_MODEL: _saved_model, Original.FROZEN: _frozen, Original.KERAS: _keras}


def _to_onnx(flags: Sequence[str], request: Json) -> str:
    """Its command line is the one way in that takes every kind of file."""
    draft = Path(request["draft"])
    packed = Path(request["folder"], "large.zip")
    output = ["--large_model", "--output", str(packed)] if request["is_large"] else ["--output", str(draft)]
    vars(np).setdefault("product", np.prod)  # NumPy 2 dropped it, and tf2onnx calls it for large models
    sys.argv = ["tf2onnx", *flags, "--opset", str(request["opset"]), *output]
    importlib.import_module("tf2onnx.convert").main()
    if request["is_large"]:
        with zipfile.ZipFile(packed) as archive:
            archive.extractall(packed.with_suffix(""))
        written.gather(packed.with_suffix("") / "__MODEL_PROTO.onnx", draft)
    return f"tf2onnx {importlib.import_module('tf2onnx').__version__}"


def _from_tflite(request: Json) -> Json:
    source = LiteFile(Path(request["source"]))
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
        lite.write(loaded.call, request, loaded.outputs)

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
        return _from_tflite(request) if request["origin"] == Original.TFLITE else _from_graph(request)
    except HaolineError:
        raise
    except Exception as error:  # whatever the converter or the model raises
        raise HaolineError(f"the converter stopped: {feeds.cause(error)}") from None
