"""Store a traced model's weights as its configuration says. transformers builds it in floats."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats.llm.patterns import plain_name
from haoline_analysis.formats.llm.quantization import Quantization
from haoline_analysis.graph import Graph, Weight, WeightRole

_BY_HOLDER = {"embedding": WeightRole.EMBEDDING, "head": WeightRole.HEAD}
_BY_NAME = [
    (re.compile(r"^(vision_|visual\.|audio_|multi_modal_|mm_)"), WeightRole.TOWER),
    (re.compile(r"(\.gate|router(\.\w+)?|_gate)\.weight$"), WeightRole.ROUTER),
    (re.compile(r"\.k_proj\."), WeightRole.KEY),
    (re.compile(r"\.v_proj\."), WeightRole.VALUE),
    (re.compile(r"\.(qkv_proj|query_key_value|c_attn)\."), WeightRole.QKV),
    (re.compile(r"\.o_proj\."), WeightRole.ATTENTION_OUT),
    (re.compile(r"\.(down_proj|fc2|w2|dense_4h_to_h)\b"), WeightRole.DOWN),
]
_LAYER = re.compile(r"\.(\d+)\.")
_STACKED = re.compile(r"experts\.(?:gate_)?up_proj$|(experts\.down_proj)$")


def _stored(name: str, weight: Weight, holder: str, quantization: Quantization) -> Weight:
    named = (role for pattern, role in _BY_NAME if pattern.search(name))
    role = _BY_HOLDER.get(holder) or next(named, WeightRole.PROJECTION)
    layer = _LAYER.search(name)
    weight = replace(weight, role=role, layer=int(layer[1]) if layer else None)
    module = _STACKED.sub(lambda found: "experts.down" if found[1] else "experts.gate_up", name)
    if scheme := quantization.scheme_for(module, role, weight.shape):
        return replace(
            weight, dtype=scheme.dtype, bytes=scheme.bytes_of(weight.shape), product_type=scheme.product_type
        )
    return weight


def as_quantized(graph: Graph, holders: Mapping[str, str], quantization: Quantization) -> Graph:
    """Give each matrix its role and its stored bytes. `holders` says what kind of module each belongs to."""
    weights = dict(graph.weights)
    for tensor, weight in graph.weights.items():
        if holder := holders.get(graph.tensors[tensor]):
            weights[tensor] = _stored(plain_name(graph.tensors[tensor]), weight, holder, quantization)
    notes = list(graph.notes)
    if not quantization.is_known:
        notes.append(Note(About.PRECISION, "Its quantization is not one that HaoLine knows, so its bytes are unknown."))
    if "experts" in holders.values() and not any(node.facts.experts for node in graph.nodes):
        notes.append(Note(About.FILE, "transformers runs all of this family's experts for each token, as costed here."))
    metadata = {**graph.metadata, "quantization": quantization.name} if quantization.name else graph.metadata
    return replace(graph, weights=weights, notes=notes, metadata=metadata)
