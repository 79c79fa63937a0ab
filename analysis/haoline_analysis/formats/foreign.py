"""Name the files that HaoLine cannot open for what they are, and say what to do instead."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from haoline_analysis.base.errors import FileError

Table = Sequence[tuple[str, str]]


def _compiled(what: str, source: str = "the ONNX or PyTorch model") -> str:
    return f"is {what}, which HaoLine cannot read. Open {source} that it was made from."


def _convertible(what: str, tool: str) -> str:
    return f"is {what}, which HaoLine cannot read. Convert it to ONNX with {tool}."


_ORT = _compiled("an ONNX Runtime model in ORT format", "the .onnx file")
_OPENVINO = _compiled("an OpenVINO IR model")
_CORE_ML = _compiled("a Core ML model", "the PyTorch, TensorFlow or ONNX model")
_EXECUTORCH = _compiled("an ExecuTorch program", "the torch.export program (.pt2)")
_NEMO = "is an NVIDIA NeMo archive. Unpack it with tar -xf, and open the model_weights.ckpt inside."
_TORCHSERVE = "is a TorchServe model archive. Unpack it with unzip, and open the model file inside."
_TF_CHECKPOINT = (
    "belongs to a TensorFlow checkpoint, which holds variables and no serving graph. "
    "Export a SavedModel with model.export() or tf.saved_model.save(), and open its folder."
)
_PADDLE = _convertible("a PaddlePaddle model", "paddle2onnx")
_NCNN = _compiled("an ncnn model")

_BY_BYTES = [
    (rb".{4}ORTM", _ORT),
    (rb".{4}(ET\d\d|FT01)", _EXECUTORCH),
    (rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<net[\s>]", _OPENVINO),
    # A version, then a description. ONNX has its producer's name there, and a SavedModel's version is 1.
    (rb"\x08[\x02-\x0f]\x12[\x80-\xff]*[\x01-\x7f]\x0a", _CORE_ML),
    (rb"model_checkpoint_path:", _TF_CHECKPOINT),
    (rb"7767517\s", _NCNN),
    (rb"lmgg|fmgg|tjgg", _compiled("a GGML file, the format before GGUF", "a GGUF of the model, or the checkpoint")),
    (rb"\x93NUMPY", "is a NumPy array, not a model. Name a model file."),
]
_BY_MEMBER = [
    (r"MAR-INF/MANIFEST\.json", _TORCHSERVE),
    (r"(.*/)?model_config\.yaml", _NEMO),
    (r"(.*/)?Data/com\.apple\.CoreML/.*", _CORE_ML),
    (r"sys_info", "is a checkpoint in PyTorch's first, tar format. Load it in PyTorch and save it again."),
]
# For the formats that have no signature. A name is believed only after the content has failed to open.
_BY_NAME = [
    (r".*\.ort", _ORT),
    (r".*\.pte", _EXECUTORCH),
    (r".*\.ml(model|modelc|package)|coremldata\.bin", _CORE_ML),
    (r".*\.nemo", _NEMO),
    (r".*\.mar", _TORCHSERVE),
    (r".*\.(index|meta|data-\d{5}-of-\d{5})", _TF_CHECKPOINT),
    (r"openvino_\w+\.(xml|bin)", _OPENVINO),
    (r".*\.pd(model|iparams|params)", _PADDLE),
    (r".*\.(caffemodel|prototxt)", _convertible("a Caffe model", "caffe2onnx")),
    (r".*\.weights", _convertible("a Darknet model", "a Darknet converter")),
    (r".*\.msgpack", "is a Flax checkpoint, which HaoLine cannot read. Save the weights as safetensors."),
    (r".*\.npz", "is an archive of NumPy arrays, which HaoLine cannot read. Save the weights as safetensors."),
    (r".*\.mnn", _compiled("an MNN model")),
    (r".*\.rknn", _compiled("a Rockchip RKNN model")),
    (r".*\.dlc", _compiled("a Qualcomm DLC model")),
    (r".*\.hef", _compiled("a Hailo HEF model")),
]
# The weights of these formats are bare bytes, beside a file of the same name that says what they are.
_BY_COMPANION = {".xml": _OPENVINO, ".param": _NCNN}
_BY_JSON_KEY = [
    ("_class_name", "is a diffusers configuration, with no weights. Open the folder that holds it and its weights."),
    ("modelTopology|weightsManifest", _compiled("a TensorFlow.js model", "the Keras model or SavedModel")),
    ("class_name|keras_version", "is a Keras configuration, with no weights. Open the .keras or .h5 file."),
    ("traceEvents|schemaVersion", "is a profiler's trace, not a model. Read it with haoline diagnose."),
    ("schema_version", "is a saved report, not a model. Open the model, or pass the report to haoline compare."),
    ("arg_nodes|mxnet_version", _convertible("an MXNet model", "mxnet.onnx.export_model")),
    ("learner|oblivious_trees", _convertible("a model of boosted trees", "onnxmltools")),
    (
        "added_tokens|added_tokens_decoder|tokenizer_class|eos_token|eos_token_id|image_processor_type",
        "holds a tokenizer's or a pipeline's settings, not a model. Open the model's folder or its config.json.",
    ),
]
_OTHER_JSON = (
    "is JSON, but not a model. The JSON files that open are a Hugging Face config.json and a TensorRT list of Layers."
)
_TAR_MEMBERS = 100


def _first(table: Table, names: Iterable[str]) -> str | None:
    names = list(names)
    return next((why for pattern, why in table if any(re.fullmatch(pattern, name) for name in names)), None)


def _refuse(path: Path, why: str | None) -> None:
    if why:
        raise FileError(path, why) from None


def refuse_content(path: Path, head: bytes) -> None:
    """Refuse a file whose first bytes are another tool's."""
    _refuse(path, next((why for pattern, why in _BY_BYTES if re.match(pattern, head, re.DOTALL)), None))
    if head[257:262] == b"ustar" and not head.startswith(b"PK"):
        import tarfile

        try:
            with tarfile.open(path, "r:") as archive:
                refuse_members(path, [member.name for member in itertools.islice(archive, _TAR_MEMBERS)])
        except tarfile.TarError as error:
            raise ValueError(error) from None
        raise FileError(path, "is a tar archive. Unpack it with tar -xf, and open the model inside.")


def refuse_members(path: Path, names: Iterable[str]) -> None:
    """Refuse an archive whose members are another tool's."""
    _refuse(path, _first(_BY_MEMBER, names))


def refuse_json(path: Path, keys: Iterable[str]) -> None:
    """Refuse JSON that is known not to be a model, and name it by its outermost keys."""
    _refuse(path, _first(_BY_JSON_KEY, keys) or _OTHER_JSON)


def refuse_name(path: Path) -> None:
    """Refuse a file or folder that did not open, if its name or its neighbours say whose it is."""
    if not path.exists():
        # TensorFlow names a checkpoint by the start of its files' names.
        _refuse(path, _TF_CHECKPOINT if Path(f"{path}.index").is_file() else None)
        return
    _refuse(path, _first(_BY_NAME, [path.name.lower()]))
    if path.suffix == ".bin":
        beside = (why for suffix, why in _BY_COMPANION.items() if path.with_suffix(suffix).is_file())
        _refuse(path, next(beside, None))


def refuse_folder(folder: Path, only_compiled: bool = False) -> None:
    """Refuse a folder with no model of ours, if it holds another tool's."""
    for path in sorted(folder.iterdir()):
        why = _first(_BY_NAME, [path.name.lower()])
        if why and (not only_compiled or why in (_ORT, _OPENVINO, _CORE_ML, _EXECUTORCH)):
            raise FileError(folder, f"holds no model that opens. {path.name} {why}")
