"""The GPU that a trtexec log ran on, where no profile or engine says what it is."""

from __future__ import annotations

from typing import TYPE_CHECKING

from haoline_analysis.graph import Engine
from haoline_analysis.hardware import catalog

if TYPE_CHECKING:
    from haoline_analysis.traces.trtexec.run import Log


def ran_where_built(log: Log | None, engine: Engine | None) -> bool:
    """Tell whether the engine already says which device it is, which it does more exactly than a name."""
    if log is None or engine is None or engine.compute_capability is None:
        return False
    return (log.run.gpu.compute_capability, log.run.gpu.sm_count) == (engine.compute_capability, engine.sm_count)


def unlisted_gpu(log: Log | None, engine: Engine | None) -> Engine | None:
    """Give what the log says of its GPU, unless a profile has that name or the engine was built on it."""
    if log is None or log.run.gpu.name is None or ran_where_built(log, engine):
        return None
    if any(catalog.is_named(device, log.run.gpu.name) for device in catalog.devices().values()):
        return None
    from haoline_analysis.formats.tensorrt.log import engine_of

    return engine_of(log.run)
