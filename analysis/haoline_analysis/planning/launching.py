"""The command that starts a server as it was estimated.

The flags are from vLLM's engine arguments, SGLang's server arguments, trtllm-serve's reference, and the README of
llama.cpp's server.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from haoline_analysis.base.addresses import hub_address
from haoline_analysis.hardware.runtimes import LLAMA_CPP, RUNTIME_NAMED, SGLANG, TENSORRT_LLM, VLLM
from haoline_analysis.hardware.serving.choice import HUB_FORMATS
from haoline_analysis.hardware.serving.room import whole_bytes
from haoline_analysis.hardware.serving.service import Service
from haoline_analysis.hardware.serving.sharding import NODE_GPUS
from haoline_analysis.report import Report
from haoline_analysis.scenario import GGUF_MIXES

Flags = Iterator[tuple[object, ...]]

_DTYPES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_GGML_TYPES = {"fp32": "f32", "fp16": "f16"}
_FIRST_WITH_BF16 = 8.0
_USUAL_MICRO_BATCH = 512


class Launch(NamedTuple):
    line: str
    remarks: Sequence[str]


def _is_sized(report: Report) -> bool:
    scenario = report.scenario
    return bool(scenario.sequence or scenario.past or scenario.output_tokens or scenario.shapes)


def _length(report: Report, service: Service) -> int:
    """A request's tokens. An answer whose length is only assumed may not push that past the model's limit."""
    setup = service.setup
    language = report.model.graph.language
    limit = language.context if language else None
    if limit and setup.server.is_paged and not _is_sized(report) and not report.model.graph.engine:
        return service.safe_context(limit)  # the pool is the same, so there is no reason to refuse long requests
    if limit and report.scenario.output_tokens is None and setup.past + setup.prompt <= limit:
        return min(setup.context, limit)
    return setup.context


def _is_servable(report: Report) -> bool:
    graph = report.model.graph
    return graph.format in HUB_FORMATS or graph.engine is not None


def _path(report: Report) -> str:
    """A server takes a GGUF file, or the folder of any other model."""
    graph = report.model.graph
    if report.model.is_redacted or not _is_servable(report):
        return "MODEL"
    if address := hub_address(graph.path):
        return address.repository
    path = graph.path.parent if graph.format != "gguf" and graph.path.is_file() else graph.path
    return f"./{path}" if str(path).startswith("-") else str(path)


def _revision(report: Report) -> Flags:
    address = None if report.model.is_redacted else hub_address(report.model.graph.path)
    if address and address.revision:
        yield "--revision", address.revision


def _narrowing(report: Report) -> str | None:
    """The scheme that the weights must be given, where the file does not have it."""
    precision = report.scenario.precision
    return report.scenario.quantization or (None if precision in _DTYPES else precision)


def _dtype(report: Report, service: Service) -> Flags:
    if report.scenario.precision in _DTYPES:
        yield "--dtype", _DTYPES[report.scenario.precision]
    elif (service.setup.device.generation or _FIRST_WITH_BF16) < _FIRST_WITH_BF16:
        yield "--dtype", _DTYPES["fp16"]
    if _narrowing(report) == "fp8":
        yield "--quantization", "fp8"


def _layout(service: Service, tensor: str, pipeline: str) -> Flags:
    layout = service.setup.layout
    yield from ((flag, ways) for flag, ways in ((tensor, layout.tensor), (pipeline, layout.pipeline)) if ways > 1)


def _vllm(report: Report, service: Service) -> Flags:
    setup = service.setup
    yield "vllm", "serve", _path(report)
    yield from _revision(report)
    yield from _layout(service, "--tensor-parallel-size", "--pipeline-parallel-size")
    yield "--max-model-len", _length(report, service)
    if setup.users > setup.step_users:
        yield "--max-num-seqs", setup.users
    yield "--gpu-memory-utilization", f"{setup.memory_share:g}"
    yield from _dtype(report, service)
    if setup.kv_type == "fp8":
        yield "--kv-cache-dtype", "fp8"


def _pool_share(service: Service, with_weights: bool) -> str:
    """SGLang's share is of the GPU, for weights and cache. TensorRT-LLM's is of what is free, for the cache."""
    pool = service.room.bytes if service.room else 0
    whole = whole_bytes(service.setup.device) or 1
    if with_weights:
        return f"{(pool + service.memory.weights) / whole:.2f}"
    return f"{pool / max(whole - (service.memory.total - service.memory.kv_cache), 1):.2f}"


def _sglang(report: Report, service: Service) -> Flags:
    yield "python", "-m", "sglang.launch_server", "--model-path", _path(report)
    yield from _revision(report)
    yield from _layout(service, "--tp-size", "--pp-size")
    yield "--context-length", _length(report, service), "--mem-fraction-static", _pool_share(service, True)
    yield from _dtype(report, service)
    if service.setup.kv_type == "fp8":
        yield "--kv-cache-dtype", "fp8_e4m3"


def _tensorrt_llm(report: Report, service: Service) -> Flags:
    yield "trtllm-serve", _path(report)
    yield from _revision(report)
    yield from _layout(service, "--tp_size", "--pp_size")
    yield "--max_seq_len", _length(report, service), "--max_batch_size", service.setup.users
    yield "--kv_cache_free_gpu_memory_fraction", _pool_share(service, False)
    if report.scenario.kv_precision == "fp8" and report.model.graph.engine is None:
        yield "--kv_cache_dtype", "fp8"


def _llama_cpp(report: Report, service: Service) -> Flags:
    setup = service.setup
    is_own = report.model.graph.format == "gguf" and not _narrowing(report)
    address = None if report.model.is_redacted else hub_address(report.model.graph.path)
    if not is_own:
        yield "llama-server", "--model", f"model-{_narrowing(report) or 'f16'}.gguf"
    elif address:
        yield "llama-server", "--hf-repo", address.repository, "--hf-file", address.file
    else:
        yield "llama-server", "--model", _path(report)
    # The slots share one context.
    yield "--ctx-size", setup.users * _length(report, service), "--parallel", setup.users
    offload = service.offload
    if setup.device.kind != "cpu":
        # The head counts as a layer.
        yield "--n-gpu-layers", len(setup.stack.layers) + 1 - (offload.layers if offload else 0)
    if offload and offload.expert_layers:
        yield "--n-cpu-moe", offload.expert_layers
    if setup.step_tokens != _USUAL_MICRO_BATCH:
        yield "--ubatch-size", setup.step_tokens
    yield "--flash-attn", "on"
    if setup.kv_type != "fp16":
        kind = _GGML_TYPES.get(setup.kv_type, setup.kv_type)
        yield "--cache-type-k", kind, "--cache-type-v", kind


_WRITERS: dict[str, Callable[[Report, Service], Flags]] = {
    VLLM.name: _vllm,
    SGLANG.name: _sglang,
    TENSORRT_LLM.name: _tensorrt_llm,
    LLAMA_CPP.name: _llama_cpp,
}


def _remarks(report: Report, service: Service) -> Iterator[str]:
    runtime = RUNTIME_NAMED[report.estimate.runtime]
    graph = report.model.graph
    scheme = _narrowing(report)
    if graph.engine and report.model.is_rebuilt:
        yield "Build the engines again for this set-up first."
    elif graph.engine:
        yield "Add --tokenizer with the folder of the model that the engines were built from."
    elif runtime is LLAMA_CPP and (scheme or graph.format != "gguf"):
        yield f"Get the model as a {scheme or 'f16'} GGUF file first, and give its path."
    elif not _is_servable(report):
        yield f"{runtime.title} cannot load this file. Give the Hugging Face model that it came from as MODEL."
    elif scheme and (scheme != "fp8" or runtime is TENSORRT_LLM):
        yield f"Give the path of a checkpoint that is quantized to {scheme}: {runtime.title} reads the scheme from it."
    if runtime is LLAMA_CPP and scheme not in (None, *GGUF_MIXES):
        yield f"GGUF has no {scheme}. Choose the nearest with --quantization, such as q8_0 or q4_k_m."
    if not (service.fits or service.offload):
        yield "It does not fit as it stands, so expect it to fail or to keep users waiting."
    if service.setup.users > service.setup.server.most_users:
        yield f"{runtime.title} takes at most {service.setup.server.most_users} users at once. Start several servers."
    if service.offload and service.offload.expert_layers and service.setup.layout.gpus > 1:
        yield "The first layers are light without their experts, so even out the GPUs with --tensor-split."
    if not _is_sized(report):
        yield f"The estimate is for requests of only {service.setup.context:,} tokens. Give yours with --sequence."
    if service.setup.kv_type == "int8" and graph.engine is None:
        yield "An int8 cache needs a checkpoint that was calibrated for it."
    if graph.language and graph.language.context and _length(report, service) > graph.language.context:
        yield "The context is beyond the model's limit, so the server may refuse to start."
    if runtime is not LLAMA_CPP and service.setup.layout.gpus > NODE_GPUS:
        yield "It spans machines, which need the server's own set-up for that."


def launch_command(report: Report, service: Service) -> Launch:
    """Write the quoted shell line that serves the report's model as `service` has it."""
    words = [str(word) for flag in _WRITERS[report.estimate.runtime](report, service) for word in flag]
    return Launch(shlex.join(words), list(_remarks(report, service)))
