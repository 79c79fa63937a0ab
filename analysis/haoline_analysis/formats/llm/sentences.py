"""The dense layers that sentence-transformers puts after a model, which lie in folders of their own."""

from __future__ import annotations

import json
from dataclasses import replace

from haoline_analysis.base import encoding, limits, text
from haoline_analysis.formats.llm.config import Config
from haoline_analysis.formats.llm.layers import Built
from haoline_analysis.formats.llm.quantization import Quantization
from haoline_analysis.formats.llm.sources import Folder, named_by, read_json
from haoline_analysis.formats.llm.store import WeightStore
from haoline_analysis.graph import Function, Kind


def with_dense_layers(built: Built, folder: Folder) -> Built:
    """Add the pooling and the dense layers that modules.json lists, if it lists any."""
    listing = folder.open("modules.json") if "last_hidden_state" in built.outputs else None
    if listing is None:
        return built
    limits.check_bytes(listing.size, listing.path)
    modules = json.loads(encoding.decode(listing.read(0, listing.size)))
    paths = [str(module["path"]) for module in modules if str(module["type"]).endswith(".Dense")]
    found = {path: source for path in paths if (source := named_by(listing, f"{path}/config.json"))}
    if not found:
        return built
    store = WeightStore(built.sketch.store.dtype, Quantization())
    sketch = built.sketch.at(store=store, prefix="", rows=("batch",), layer=None)
    states = [built.outputs["last_hidden_state"]]
    x = sketch.op("pooling", "Pool", Kind.REDUCE, states, sketch.width, function=Function.REDUCE_MEAN)
    for path, source in found.items():
        config = Config(read_json(source), "")
        dense = sketch.at(
            names={"dense": text.clean(path).replace("|", "")}, biased=["dense"] if config.flag("bias") else []
        )
        x = dense.linear("dense", x, config.size("in_features"), config.size("out_features"))
    return replace(built, outputs={**built.outputs, "sentence_embedding": x})
