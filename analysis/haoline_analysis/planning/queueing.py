"""How long a frame waits on one device: for its batch to fill, and behind other batches.

Each stream sends frames at a steady rate, from a moment of its own. A batch starts once it is full and the device
is free, and always takes the same time.
"""

from __future__ import annotations

import math

_TAIL = 0.01
_Z = 2.326  # the standard normal's quantile for that tail


def p99_ms(streams: int, fps: float, batch: int, service_ms: float) -> float:
    """Give the time from arrival to result that 99% of frames stay within. It errs on the long side."""
    gap_ms = 1000 / (streams * fps)
    share_ms = service_ms / batch
    load = share_ms / gap_ms
    if load >= 1:
        return math.inf
    # A frame's batch is held up either by the frames after it or by the work before it, never by their sum.
    filling = gap_ms * _span(batch - 1, streams)
    queueing = share_ms * (batch - 1 + _backlog(streams, load))
    return service_ms + max(filling, queueing)


def _span(frames: int, streams: int) -> float:
    """The 99th percentile of the time that this many more frames take to come, in mean gaps."""
    part = frames % streams  # a whole round takes exactly one period
    if not part:
        return frames
    # Wilson and Hilferty's quantile of the gamma distribution, narrowed since no stream comes twice in a round.
    random = part * (1 - 1 / (9 * part) + _Z / (3 * math.sqrt(part))) ** 3
    return frames - part + min(part + (random - part) * math.sqrt(1 - part / streams), streams)


def _backlog(streams: int, load: float) -> float:
    """The 99th percentile of the frames that are ahead of one that arrives, in an N·D/D/1 queue.

    The tail falls as exp(-decay·x - 2x²/N): as for random arrivals, and faster since each stream is regular.
    """
    decay = _decay(load)
    curve = 2 / streams
    ahead = (math.sqrt(decay**2 - 4 * curve * math.log(_TAIL)) - decay) / (2 * curve)
    return min(ahead, streams - 1)


def _decay(load: float) -> float:
    """The positive root of load·(exp(x) - 1) = x, by Newton's method from above."""
    root = min(2 * (1 - load) / load, 2 * math.log(1 / load) + 2)
    for _ in range(8):
        slope = load * math.exp(root) - 1
        if slope <= 0:
            break
        root -= (load * math.expm1(root) - root) / slope
    return root
