"""The warnings and errors of TensorRT and trtexec that are known, each with its cause and its remedy."""

from __future__ import annotations

import re
from typing import NamedTuple

from haoline_analysis.base import releases
from haoline_analysis.report import Severity

HIGH = Severity.HIGH
WARNING = Severity.WARNING
INFO = Severity.INFO


class KnownMessage(NamedTuple):
    id: str
    severity: Severity
    pattern: str  # searched for in lower case, so it cannot use \S or \W
    title: str
    cause: str
    remedy: str
    from_11: str = ""  # where the remedy names a flag that TensorRT 11 dropped

    def remedy_for(self, version: str | None) -> str:
        """Give the remedy for that version of TensorRT, or for both kinds if the log names none."""
        if not self.from_11:
            return self.remedy
        if not (release := releases.numbers(version or "")):
            return f"Before TensorRT 11: {self.remedy} From 11: {self.from_11}"
        return self.from_11 if release >= (11,) else self.remedy


# Lines that only frame another message, or pass on a failure that an earlier line explains.
AFTERMATH = re.compile(
    r"^(Failed to parse onnx file|Parsing model failed|Failed to create engine from model|Building engine failed"
    r"|(Engine|Inference) (set up|creation|deserialization) failed|Engine could not be created|Got invalid engine"
    r"|Error occurred during inference|Network And Config setup failed)"
    r"|Assertion (engine|enginePtr) != nullptr failed|Engine deserialization failed\.\)"
    r"|encountered issues when converting weights|If this is not the desired behavior|Check verbose logs for the list"
    r"|^Explicit batch dim is automatically enabled|Try decreasing the workspace size"
)

# The first match wins, so a narrow pattern stands before a wide one.
KNOWN = (
    KnownMessage(
        "tactics-skipped",
        INFO,
        r"Skipping tactic.{0,40} insuff?icient memory|do not have sufficient workspace|Tactic Device request",
        "Some kernels were not tried, for want of memory",
        "The builder skipped kernels that need more workspace than it had, so the engine may be slower than it could.",
        "Build on an idle GPU, and raise the workspace: --memPoolSize=workspace:4096, or --workspace before 8.4.",
    ),
    KnownMessage(
        "tactics-failed",
        INFO,
        r"Skipping tactic",
        "Some kernels failed while they were tried",
        "The builder dropped them and went on with the others.",
        "If the build then found no implementation for a layer, this line has the reason. Otherwise ignore it.",
    ),
    KnownMessage(
        "missing-plugin",
        HIGH,
        r"Plugin not found|could not find plugin|No importer registered|Cannot deserialize plugin|Cannot find plugin",
        "An op has neither a TensorRT layer nor a plugin",
        "TensorRT looked for a plugin of the op's name, version and namespace, and none is registered.",
        "Load its library with --staticPlugins (--plugins before 8.6), or export the model without that op.",
    ),
    KnownMessage(
        "missing-library",
        HIGH,
        r"Unable to open library|cannot open shared object|Could not load (plugin )?library|Unable to load library",
        "A shared library could not be loaded",
        "It, or one that it depends on, is not on the loader's path.",
        "Install the library that the message names last, or add its folder to LD_LIBRARY_PATH.",
    ),
    KnownMessage(
        "wrong-version",
        HIGH,
        r"Version tag does not match|expecting library version|incompatible serialization version|magicTag",
        "This TensorRT cannot load the engine",
        "Another version built it, or the file has something before the engine, as an Ultralytics export has.",
        "Build it again with this version. `haoline inspect ENGINE` shows which version built it.",
    ),
    KnownMessage(
        "wrong-gpu",
        HIGH,
        r"incompatible device|expecting compute \d",
        "The engine was built for another kind of GPU",
        "Its kernels are for one compute capability, and this GPU has another.",
        "Build it on this GPU, or with --hardwareCompatibilityLevel=ampere+.",
    ),
    KnownMessage(
        "other-gpu-model",
        WARNING,
        r"across different models of devices",
        "The engine was built on another model of GPU",
        "It loads, but its kernels were chosen for the other one, and can be slower or fail.",
        "Build it on the model of GPU that runs it.",
    ),
    KnownMessage(
        "unsupported-gpu",
        HIGH,
        r"Unsupported SM|SM \d+ is not supported|no kernel image is available",
        "This TensorRT does not support the GPU",
        "The GPU is older or newer than those that this release has kernels for.",
        "Install a release whose support matrix lists the GPU's compute capability.",
    ),
    KnownMessage(
        "driver",
        HIGH,
        r"driver version is insufficient|no CUDA-capable device|CUDA initialization failure|forward compatibility was",
        "CUDA could not start",
        "No GPU is visible, or the driver is older than this CUDA needs.",
        "Check that nvidia-smi works here. Start a container with --gpus all, or update the driver.",
    ),
    KnownMessage(
        "out-of-memory",
        HIGH,
        r"out of memory|OutOfMemory|could not be allocated|bad_alloc",
        "Memory ran out",
        "TensorRT asked for more than was free.",
        "Stop other work on the GPU, lower --maxShapes, or cap the workspace with --memPoolSize.",
    ),
    KnownMessage(
        "killed",
        HIGH,
        r"\bKilled\b",
        "trtexec was killed",
        "Most often the kernel ended it because the host's memory ran out.",
        "Look for an out-of-memory line in dmesg. Add swap, or lower --maxShapes and the workspace.",
    ),
    KnownMessage(
        "crash",
        HIGH,
        r"Segmentation fault|core dumped|terminate called|illegal memory access",
        "trtexec crashed",
        "The fault is in TensorRT or in a plugin.",
        "Run it with --verbose to see the last layer that it reached, and try a newer TensorRT.",
    ),
    KnownMessage(
        "no-implementation",
        HIGH,
        r"Could not find any implementation for node",
        "No kernel could run one of the layers",
        "Every candidate needed too much memory, or does not take the layer's types or shapes.",
        "Raise the workspace and lower --maxShapes. If it still fails, try another precision or a newer TensorRT.",
    ),
    KnownMessage(
        "zero-point",
        HIGH,
        r"only supports symmetric|zero.point must be|shiftIsAllZeros|Non-zero zero point",
        "The quantization is not symmetric",
        "TensorRT needs every zero point to be 0.",
        "Quantize again to signed int8, with symmetric activations and weights.",
    ),
    KnownMessage(
        "mixed-types",
        HIGH,
        r"must have same input types|has incompatible (input )?types",
        "A layer's inputs have different types",
        "TensorRT does not convert one to suit the other.",
        "Put a Cast before that node, or convert the whole model to one precision.",
    ),
    KnownMessage(
        "not-constant",
        HIGH,
        r"is_weights\(\)|must be an initializer",
        "An input that must be a constant is computed",
        "The parser needs its value while it builds.",
        "Fold the model's constants first, or use a newer TensorRT.",
    ),
    KnownMessage(
        "shape-tensor",
        HIGH,
        r"cannot be used to compute a shape tensor",
        "A shape is computed by an op that TensorRT does not allow there",
        "Only some layers may take part in working out a tensor's size.",
        "Fold the model's constants, or export it with fixed sizes.",
    ),
    KnownMessage(
        "static-model",
        HIGH,
        r"Static model does not take explicit shapes",
        "Shapes were given for a model with fixed sizes",
        "The model has no dynamic dimension for them to set.",
        "Drop the shape flags, or export the model with dynamic dimensions.",
    ),
    KnownMessage(
        "shape-range",
        HIGH,
        r"satisf\w+ any optimization profile|k(MIN|OPT|MAX) values|no optimization profile|Invalid tensor name"
        r"|Cannot find input tensor with name|Static dimension mismatch|exceed min ~ max range"
        r"|missing dimensions in profile",
        "The input shapes do not suit the model",
        "A name or a size on the command line is outside what the model or the engine's profile allows.",
        "Name each dynamic input in --minShapes, --optShapes and --maxShapes, and keep --shapes between them.",
    ),
    KnownMessage(
        "unreadable-file",
        HIGH,
        r"Could not open file|Error opening engine file|Failed to open file|Failed to parse (the )?ONNX model"
        r"|Model missing or format not recognized",
        "A file could not be read",
        "The path is wrong, or the file is not what its flag expects.",
        "Check the path. Keep an ONNX model's external data beside it, and pull any Git LFS pointer.",
    ),
    KnownMessage(
        "not-saved",
        HIGH,
        r"Saving engine to file failed|Cannot write to FS",
        "The engine could not be saved",
        "Its folder is missing or read-only, or the disk is full.",
        "Give --saveEngine a writable folder with room for it.",
    ),
    KnownMessage(
        "data-dependent",
        HIGH,
        r"incompatible with data-dependent shapes",
        "A layer cannot follow a shape that depends on the data",
        "An op such as NonZero or NMS gives sizes that are known only while it runs.",
        "Move that op out of the model, or use a newer TensorRT.",
    ),
    KnownMessage(
        "bad-scale",
        HIGH,
        r"Scale coefficients must all be positive",
        "A quantization scale is zero or negative",
        "Often a tensor was all zeros while it was calibrated.",
        "Calibrate with real inputs, or leave that tensor unquantized.",
    ),
    KnownMessage(
        "unknown-flag",
        HIGH,
        r"Unknown option",
        "This trtexec does not have one of the flags",
        "Flags come and go: 10 removed --workspace, and 11 removed --fp16 and --int8.",
        "Look the flag up in `trtexec --help`.",
    ),
    KnownMessage(
        "shapes-assumed",
        WARNING,
        r"Automatically (overriding|setting) shape",
        "No sizes were given for a dynamic input",
        "trtexec chose them itself, taking 1 where it had nothing to go by. Its results hold for those sizes only.",
        "Give --minShapes, --optShapes and --maxShapes to build, and --shapes to run.",
    ),
    KnownMessage(
        "int8-uncalibrated",
        WARNING,
        r"Calibrator is not being used",
        "The int8 scales are not calibrated",
        "With no calibration and no Q/DQ nodes, trtexec makes the ranges up. The times hold; the outputs do not.",
        "Give a calibration cache with --calib, or quantize the model first.",
        from_11="Quantize the model first, so that it has Q/DQ nodes.",
    ),
    KnownMessage(
        "int8-missing-scales",
        WARNING,
        r"Missing (scale and zero-point|dynamic range) for tensor",
        "Some tensors have no int8 scale",
        "The layers that read or write them stay in a wider type.",
        "Calibrate with this same model, and add --fp16 so that they do not fall back to fp32.",
        from_11="Put Q/DQ nodes on those tensors, or convert the rest of the model to fp16.",
    ),
    KnownMessage(
        "int8-explicit",
        INFO,
        r"Calibrator won't be used in explicit",
        "The model's own scales are used",
        "It has Q/DQ nodes, so TensorRT ignores any calibration.",
        "Drop --calib, if it was given.",
        from_11="Nothing needs to change.",
    ),
    KnownMessage(
        "fp16-overflow",
        WARNING,
        r"FP32 infinity values|finite FP32 values which would overflow|overflow in FP16",
        "Some weights are too large for fp16",
        "They became infinite or were clamped, which can change the outputs or give NaN.",
        "Keep those layers in fp32 (--layerPrecisions with --precisionConstraints=obey), and compare the outputs.",
        from_11="Keep those nodes in fp32 when you convert the model, and compare the outputs.",
    ),
    KnownMessage(
        "fp16-layernorm",
        WARNING,
        r"layernorm (nodes|after self-attention) (in|with) FP16",
        "Layer normalization runs in fp16, and can overflow",
        "It is spelled out in small ops, whose squares can pass 65,504.",
        "Export with opset 17 or later, or keep those layers in fp32.",
    ),
    KnownMessage(
        "fp16-underflow",
        INFO,
        r"subnormal FP16|Subnormal FP16 values",
        "Some weights are too small for fp16",
        "They lose digits, or become the smallest value that fp16 has. This seldom matters.",
        "Compare the outputs with the source model's.",
    ),
    KnownMessage(
        "no-native-precision",
        WARNING,
        r"(does not|doesn't) have native (FP16|INT8)|without native \w+ support",
        "The GPU has no fast kernels for the chosen precision",
        "The layers run in another type, or slowly.",
        "Build in a precision that this GPU supports.",
    ),
    KnownMessage(
        "int64-clamped",
        WARNING,
        r"outside the range of INT32 was clamped",
        "Some int64 constants were clamped to int32",
        "That is harmless for the open end of a Slice, and wrong for an id or a hash.",
        "Compare the outputs with the source model's, or use TensorRT 10, which has int64.",
    ),
    KnownMessage(
        "int64-cast",
        INFO,
        r"generated with INT64 weights",
        "int64 tensors were narrowed to int32",
        "TensorRT before 10 has no int64. Shapes and indices fit in int32.",
        "Feed int32 to any input that the model declares as int64.",
    ),
    KnownMessage(
        "int64-binding",
        INFO,
        r"Make sure (in|out)put .{0,200} has Int64 binding",
        "An input or output is int64",
        "TensorRT 10 keeps int64, where 8 narrowed it to int32.",
        "Give that binding a buffer of 8 bytes an element.",
    ),
    KnownMessage(
        "dla-fallback",
        WARNING,
        r"(falling|switching) (back )?(this layer's device type )?to GPU|not supported on DLA|Unsupported on DLA",
        "Some layers run on the GPU, not on the DLA",
        "Each change of device costs a copy and a reformat.",
        "Replace those layers with ones that the DLA supports, or move them to the model's ends.",
    ),
    KnownMessage(
        "library-version",
        WARNING,
        r"was linked against .{0,60} but loaded",
        "A CUDA library is not the version that TensorRT was built with",
        "That mostly works, but can fail or be slower.",
        "Install the version that the message names first.",
    ),
    KnownMessage(
        "enqueue-bound",
        WARNING,
        r"bound by Enqueue Time",
        "Launching the kernels takes about as long as running them",
        "The host sets the pace, or waits for the GPU in the middle of an inference.",
        "Replay the inference as a CUDA graph (--useCudaGraph), or raise the batch.",
        from_11="Leave CUDA graphs on, as they are by default, or raise the batch.",
    ),
    KnownMessage(
        "transfer-bound",
        WARNING,
        r"bound by (host-to-device|device-to-host)",
        "Copying takes longer than computing",
        "The bus sets the throughput, not the engine.",
        "Keep inputs and outputs on the GPU, or make them smaller: a narrower type, or postprocessing in the model.",
    ),
    KnownMessage(
        "unstable",
        INFO,
        r"compute time is unstable",
        "The GPU's time varied between inferences",
        "Its clock changed, or something else used it. The median is safer than the mean.",
        "Lock the clock (nvidia-smi -lgc, or jetson_clocks), and measure on an idle GPU.",
    ),
    KnownMessage(
        "several-streams",
        INFO,
        r"Multiple (inference )?streams are used",
        "Several inferences ran at once",
        "Each one's time includes waiting for the others.",
        "Go by the throughput, or measure latency with one stream.",
    ),
    KnownMessage(
        "graph-capture",
        WARNING,
        r"cannot be captured|CUDA graph capture (on the stream )?has failed|launched without using CUDA graph",
        "The engine cannot be replayed as a CUDA graph",
        "It has a loop, a branch or a shape that depends on the data, so each kernel is launched by itself.",
        "Move those ops, such as NonZero and NMS, out of the model.",
    ),
    KnownMessage(
        "profile-in-graph",
        INFO,
        r"Skip layer timing collection|Failed to collect layer timing",
        "Layers were not timed while a CUDA graph was captured",
        "The profiler cannot record during the capture.",
        "If the table of layer times is missing, profile without CUDA graphs.",
    ),
    KnownMessage(
        "timing-cache",
        INFO,
        r"Could not read (timing )?cache from",
        "There was no timing cache yet",
        "Every kernel was timed afresh, and a cache was written.",
        "Keep that file: the next build with it is quicker.",
    ),
    KnownMessage(
        "lazy-loading",
        INFO,
        r"lazy loading is not enabled",
        "CUDA loads every kernel at start",
        "That takes more GPU memory and time than loading those that are used.",
        "Set CUDA_MODULE_LOADING=LAZY.",
    ),
    KnownMessage(
        "one-stream",
        INFO,
        r"Multi stream is disabled",
        "The engine runs its layers on one stream",
        "The builder found no way to run them side by side.",
        "Drop --maxAuxStreams.",
    ),
    KnownMessage(
        "type-ignored",
        INFO,
        r"Tensor DataType is determined at build time",
        "A type set on an inner tensor is ignored",
        "The builder chooses the types of tensors that are neither inputs nor outputs.",
        "To fix a layer's type, use --layerOutputTypes or --stronglyTyped.",
        from_11="To fix a tensor's type, put a Cast in the model.",
    ),
    KnownMessage(
        "weak-typing",
        INFO,
        r"Weakly-typed networks have been deprecated",
        "Choosing precision by flags ends with TensorRT 10",
        "From 11 the model carries its own types, and --fp16 and --int8 are gone.",
        "Convert the model to the precision that you want, and build with --stronglyTyped.",
        from_11="Convert the model to the precision that you want.",
    ),
    KnownMessage(
        "deprecated-flag",
        INFO,
        r"^--\w.{0,80} deprecated",
        "The command uses a deprecated flag",
        "A later trtexec will refuse it.",
        "Replace it as the message says.",
    ),
    KnownMessage(
        "preview-shapes",
        INFO,
        r"kFASTER_DYNAMIC_SHAPES_0805 can help",
        "A better builder for dynamic shapes is switched off",
        "It is a preview in 8.5, and the default from 8.6.",
        "Build with --preview=+fasterDynamicShapes0805, or use a newer TensorRT.",
    ),
    KnownMessage(
        "internal-error",
        HIGH,
        r"Internal Error \(Assertion (?!engine(Ptr)? != nullptr)",
        "TensorRT failed one of its own checks",
        "That is a fault in TensorRT or in a plugin, which this model or these shapes bring out.",
        "Try a newer TensorRT, fixed shapes, or the model with its constants folded.",
    ),
)

# Lowering both sides is several times quicker than IGNORECASE, and a log can hold thousands of messages.
_PATTERNS = [(re.compile(known.pattern.lower()), known) for known in KNOWN]


def recognise(message: str) -> KnownMessage | None:
    """The table's entry for a message, if it has one."""
    lowered = message.lower()
    return next((known for pattern, known in _PATTERNS if pattern.search(lowered)), None)
