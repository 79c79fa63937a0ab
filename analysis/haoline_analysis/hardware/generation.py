"""Prefill and decode of a decoder."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.graph import Axis
from haoline_analysis.hardware.decoder import Decoder, find_decoder
from haoline_analysis.hardware.estimate import Estimate, context_of
from haoline_analysis.hardware.latency import Bound, time_kernels
from haoline_analysis.hardware.workload import Workload, workload
from haoline_analysis.model import Model
from haoline_analysis.scenario import Scenario
from haoline_analysis.structure.dimensions import Binding


class Generation(NamedTuple):
    context: int  # tokens of each sequence
    kv_bytes_per_token: int
    prefill_ms: float | None  # the time to the first token
    decode_ms: float | None  # one more token for every sequence in the batch
    decode_bound: Bound | None
    tokens_per_second: float | None  # over the whole batch


def generation(model: Model, binding: Binding, estimate: Estimate) -> Generation | None:
    decoder = model.once(find_decoder)
    if decoder is None or estimate.kv_bits is None:
        return None
    context = context_of(binding.sizes)
    step_ms, bound = _decode_step(model, decoder, estimate, context, estimate.kv_bits)
    return Generation(
        context=context,
        kv_bytes_per_token=decoder.elements(1) * estimate.kv_bits // 8,
        prefill_ms=estimate.latency_ms if estimate.complete else None,
        decode_ms=step_ms,
        decode_bound=bound,
        tokens_per_second=1000 * (estimate.batch or 1) / step_ms if step_ms else None,
    )


def _decode_step(
    model: Model, decoder: Decoder, estimate: Estimate, context: int, kv_bits: int
) -> tuple[float | None, Bound | None]:
    """The graph at one token, plus each layer's attention over its cache, whether or not the file has one."""
    try:
        binding = model.dimensions.bind(Scenario(batch_size=estimate.batch, sequence=1))
    except HaolineError:
        return None, None  # exported for one length only
    work = workload(model, model.costs(binding.shapes), estimate.runtime, estimate.device, estimate.precision)
    flops = work.product_flops.copy()
    traffic = work.bytes.copy()
    outputs = work.outputs.copy()
    for layer in decoder.layers:
        kernel = work.kernels.of_node[layer.attention.scores]
        cached = (estimate.batch or 1) * layer.tokens(context - binding.sizes.get(Axis.PAST, 0))
        flops[kernel] += 4 * cached * layer.query_width
        traffic[kernel] += cached * layer.kv_width * kv_bits / 8
        outputs[kernel] += cached * layer.query_width  # decoding kernels split the cache across the device
    work = work._replace(product_flops=flops, bytes=traffic, outputs=outputs)
    if model.graph.language and model.graph.language.prompt_nodes:
        work = _without(work, model.graph.language.prompt_nodes)
    timing = time_kernels(work, estimate.device, estimate.calibration.constants)
    if math.isnan(timing.device.sum()):
        return None, None
    return timing.total_ms, replace(estimate, work=work, timing=timing).bound_of(np.arange(len(model.graph.nodes)))


def _without(work: Workload, nodes: Sequence[int]) -> Workload:
    """Leave out the kernels of these nodes, such as an encoder's, which a decode step does not run."""
    runs = ~np.isin(work.kernels.lead, nodes)
    names = ("launches", "product_flops", "vector_flops", "bytes")
    return work._replace(**{name: getattr(work, name) * runs for name in names})
