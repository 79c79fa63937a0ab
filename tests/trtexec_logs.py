"""Synthetic trtexec logs and times files, in the layouts of versions 7 to 10, with figures that are easy to check."""

import json
from pathlib import Path

STAMP = "[03/04/2026-10:11:12] "
MIB = 2**20

DEVICE = """\
[I] === Device Information ===
[I] Selected Device: Tesla T4
[I] Compute Capability: 7.5
[I] SMs: 40
[I] Device Global Memory: 15360 MiB
[I] Memory Bus Width: 256 bits (ECC enabled)
[I] Application Compute Clock Rate: 1.59 GHz
[I] Application Memory Clock Rate: 5.001 GHz
"""
BUILD = """\
[I] Precision: FP32+FP16
[I] Input build shape (profile 0): x=1x3x8x8+2x3x8x8+4x3x8x8
[V] [TRT] Total Activation Memory: 1
[I] [TRT] Max Scratch Memory: 512 bytes
[I] [TRT] Total Activation Memory: 4096 bytes
[I] [TRT] Total Weights Memory: 2048 bytes
[I] Created engine with size: 1.5 MiB
[I] Engine built in 12.5 sec.
[I] [TRT] Loaded engine size: 1 MiB
"""
BUILT_LAYERS = """\
[V] [TRT] Engine Layer Information:
Layer(CaskConvolution): conv + relu, Tactic: 0x01, x (Float[-1,3,8,8]) -> (Unnamed Layer* 1) [Relu] (Half[-1,16:8,8,8])
Layer(CaskPooling): pool, Tactic: 0x02, (Unnamed Layer* 1) [Relu] (Half[-1,16:8,8,8]) -> y (Float[-1,16,4,4])
"""
OLD_BUILT_LAYERS = """\
[V] [TRT] Engine Layer Information:
Layer(CaskConvolution): conv + relu, Tactic: 1, x[Float(-2,3,8,8)] -> (Unnamed Layer* 1) [Relu][Half(-2,16,8,8)]
Layer(TiledPooling): pool, Tactic: 2, (Unnamed Layer* 1) [Relu][Half(-2,16,8,8)] -> y[Float(-2,16,4,4)]
"""
DUMPED_LAYERS = """\
[I] Layer Information:
[I] Layers:
Name: conv + relu, LayerType: CaskConvolution, \
Inputs: [ { Name: x, Location: Device, Dimensions: [2,3,8,8], Format/Datatype: Row major linear FP32 }], \
Outputs: [ { Name: {a, b}, Location: Device, Dimensions: [2,16,8,8], Format/Datatype: Half }], \
ParameterType: Convolution, Kernel: [3,3], OutMaps: 16, Groups: 1, Weights: {"Type": "Half", "Count": 432}, \
Bias: {"Type": "Half", "Count": 16}, TacticName: sm75_xmma_fprop, Metadata: [ONNX Layer: conv]\x1e[ONNX Layer: relu]
Name: pool, LayerType: CaskPooling, Inputs: [ { Name: {a, b}, Dimensions: [2,16,8,8], Format/Datatype: Half }], \
Outputs: [ { Name: y, Dimensions: [2,16,4,4], Format/Datatype: Float }, \
{ Name: spare, Dimensions: [1], Format/Datatype: Float }], ParameterType: Pooling, WindowSize: [2,2], Metadata:

Bindings:
x
y
"""
BINDINGS = """\
[I] Inference Streams: 1
[I] Data transfers: Enabled
[I] CUDA Graph: Disabled
[I] Input binding for x with dimensions 2x3x8x8 and type fp32 is created.
[I] Output binding for y with dimensions 2x16x4x4 and type fp32 is created.
"""
PROFILE = """\
[I] === Profile (1000 iterations ) ===
[I]    Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer
[I]     1500.00       1.5000       1.4000      60.0   conv + relu
[I]     1000.00       1.0000       0.9000      40.0   pool
[I]     2500.00       2.5000       2.3000     100.0   Total
"""
OLD_PROFILE = """\
[I] === Profile (1000 iterations ) ===
[I]         Layer   Time (ms)   Avg. Time (ms)   Time %
[I]   conv + relu     1500.00             1.50     60.0
[I]          pool     1000.00             1.00     40.0
[I]         Total     2500.00             2.50    100.0
"""
OLD_SUMMARY = """\
[I] Timing trace has 0 queries over 3.1 s
[I] Host Latency
[I] min: 2.1 ms (end to end 4.1 ms)
[I] median: 2.2 ms (end to end 4.2 ms)
[I] percentile: 2.9 ms at 99% (end to end 4.9 ms at 99%)
[I] throughput: 0 qps
[I] walltime: 3.1 s
[I] Enqueue Time
[I] median: 0.5 ms
[I] GPU Compute
[I] min: 1.9 ms
[I] median: 2 ms
[I] percentile: 2.7 ms at 99%
[I] total compute time: 3 s
"""
PARSER_ERROR = """\
[E] [TRT] ModelImporter.cpp:138: While parsing node number 3 [Secret -> "out"]:
[E] [TRT] ModelImporter.cpp:140: --- Begin node ---
input: "x"
name: "secret_node"
op_type: "Secret"
attribute {
  name: "scale"
}

[E] [TRT] ModelImporter.cpp:141: --- End node ---
[E] [TRT] ModelImporter.cpp:149: ERROR: checkers.cpp:923 In function check:
[6] creator && "Plugin not found"
[E] Failed to parse onnx file
[E] Engine set up failed
"""


def summary(compute=2.0, enqueue=0.5, copy=0.1):
    """Each phase runs from 0.9 to 2 times its median, with p90 at 1.1 times and p99 at 1.5."""
    medians = {
        "Latency": compute + 2 * copy,
        "End-to-End Host Latency": 99,
        "Enqueue Time": enqueue,
        "H2D Latency": copy,
        "GPU Compute Time": compute,
        "D2H Latency": copy,
    }
    lines = [
        "[I] Timing trace has 1500 queries over 3 s",
        "[I] === Performance summary ===",
        "[I] Throughput: 480.5 qps",
    ]
    for phase, ms in medians.items():
        lines.append(
            f"[I] {phase}: min = {0.9 * ms:g} ms, max = {2 * ms:g} ms, mean = {ms:g} ms, median = {ms:g} ms, "
            f"percentile(90%) = {1.1 * ms:g} ms, percentile(99%) = {1.5 * ms:g} ms"
        )
    return "\n".join([*lines, "[I] Total GPU Compute Time: 3 s\n"])


def run(*parts, flags="--onnx=/models/net.onnx --fp16", verdict="PASSED", version="100300"):
    """The text of one run. With no verdict, it is cut short."""
    banner = f"TensorRT.trtexec [TensorRT v{version}] # trtexec {flags}\n"
    lines = "".join(["[I] === Model Options ===\n", DEVICE, *parts]).split("\n")[:-1]
    body = "".join(f"{STAMP}{line}\n" if line[:3] in ("[V]", "[I]", "[W]", "[E]") else f"{line}\n" for line in lines)
    closing = f"&&&& {verdict} {banner}" if verdict else ""
    return f"&&&& RUNNING {banner}{body}{closing}"


def whole_run():
    """A verbose build, then a timed and profiled run."""
    warning = "[W] * GPU compute time is unstable, with coefficient of variance = 9%.\n[W]   Lock the clock.\n"
    return run(BUILD, BUILT_LAYERS, BINDINGS, summary(), warning, PROFILE)


def write_log(*runs, path="run.log"):
    Path(path).write_text("".join(runs) or whole_run())
    return Path(path)


def write_times(compute_ms=range(1, 101), path="run.times.json"):
    """Inferences one after the other. Each has copies of 0.25 ms in and out, and takes 0.125 ms to enqueue."""
    rows = []
    now = 200.0
    for ms in compute_ms:
        end = now + ms + 0.5
        marks = {"startEnqMs": now, "endEnqMs": now + 0.125, "startH2dMs": now, "endD2hMs": end}
        rows.append(marks | {"h2dMs": 0.25, "computeMs": ms, "d2hMs": 0.25, "latencyMs": ms + 0.5})
        now = end
    Path(path).write_text(json.dumps(rows))
    return Path(path)
