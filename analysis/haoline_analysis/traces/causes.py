"""Root causes. They coexist, so each is scored alone: its prior odds times a likelihood ratio for each signal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from haoline_analysis.base import text
from haoline_analysis.hardware.telemetry import Telemetry
from haoline_analysis.traces import families
from haoline_analysis.traces.attribution import Attribution
from haoline_analysis.traces.metrics import Metric, fallback_share
from haoline_analysis.traces.observation import Observation

PROOF, HINT, DOUBT, CONTRADICTION = 30.0, 3.0, 1 / 3, 0.1
SHORT_KERNEL_NS, BUSY, STARVED, TRANSFER_SHARE = 20_000, 0.8, 0.6, 0.25
_LIKELY = 0.6
_WITHIN_REACH = 0.7  # the share of a ceiling that well-tuned kernels get


@dataclass(frozen=True)
class Signal:
    text: str
    ratio: float


@dataclass(frozen=True)
class Cause:
    id: str
    title: str
    prior: float
    evidence: Sequence[Signal]
    recommendation: str
    recoverable_ms: float | None  # at most: for one inference, or for the whole trace if they are not counted
    recoverable_share: float | None

    @property
    def probability(self) -> float:
        odds = self.prior / (1 - self.prior) * math.prod(signal.ratio for signal in self.evidence)
        return odds / (1 + odds)

    @property
    def is_likely(self) -> bool:
        return self.probability >= _LIKELY


@dataclass(frozen=True)
class Case:
    """Everything that is known. Any part may be missing."""

    seen: Observation
    tied: Attribution
    use: Metric
    telemetry: Telemetry | None

    @property
    def median_kernel_ns(self) -> float | None:
        return float(np.median(self.seen.kernels.duration)) if len(self.seen.kernels) else None

    @property
    def roofline(self) -> tuple[float, float] | None:
        """The shares of the compute and of the bandwidth ceiling that were used."""
        compute, memory = (self.use.parts.get(f"{part}_share") for part in ("compute", "bandwidth"))
        return (compute, memory) if isinstance(compute, float) and isinstance(memory, float) else None

    @property
    def busy_ns(self) -> float:
        seen = self.seen
        return seen.busy_in_steps_ns or (seen.main.busy_ns if seen.main else sum(row.time_ns for row in seen.rows))


Found = tuple[list[Signal], float | None] | None  # the evidence and the nanoseconds at stake; None: no input for it


def _graded(sentence: str, value: float, hint: float, proof: float) -> Signal:
    return Signal(sentence, PROOF if value >= proof else HINT if value >= hint else CONTRADICTION)


def _starved(case: Case, by_launches: bool) -> Found:
    main, median = case.seen.main, case.median_kernel_ns
    if main is None or median is None:
        return None
    if len(case.seen.launches):
        waited = main.idle("host_wait")
        signal = _graded(
            f"the GPU waits for the host for {text.percent(main.share(waited))}", main.share(waited), 0.2, 0.4
        )
    else:
        waited = main.span_ns - main.busy_ns - main.stall_ns
        signal = _graded(f"the GPU is idle for {text.percent(main.share(waited))}", main.share(waited), 0.4, math.inf)
    fits = (median < SHORT_KERNEL_NS) == by_launches
    length = Signal(f"the median kernel takes {text.duration(median / 1e6)}", HINT if fits else CONTRADICTION)
    return [Signal(f"{signal.text} of its span", signal.ratio), length], waited


def _stall(case: Case) -> Found:
    if (main := case.seen.main) is None:
        return None
    share = text.percent(main.longest_gap_ns / max(main.span_ns, 1))
    sentence = f"the longest gap is {text.duration(main.longest_gap_ns / 1e6)}, {share} of the span"
    return [Signal(sentence, PROOF if main.stall_ns else CONTRADICTION)], main.longest_gap_ns


def _around(case: Case) -> Found:
    seen = case.seen
    if not len(seen.steps) or not (window := seen.window_ns):
        return None
    if seen.main:
        work, starts = seen.work[seen.work.device == seen.main.id], seen.steps.start
        reach, ends = np.maximum.accumulate(work.end), starts + seen.step_ns
        first = np.maximum(work.start[np.minimum(np.searchsorted(reach, starts), len(work) - 1)], starts)
        last = np.minimum(reach[np.maximum(np.searchsorted(work.start, ends) - 1, 0)], ends)
        inside = int(np.maximum(last - first, 0).sum())
        where = "before the first kernel or after the last"
    else:
        inside, where = int(seen.ops.duration.sum()), "between operators"
    outside = max(window - inside, 0)
    return [
        _graded(f"{text.percent(outside / window)} of an inference passes {where}", outside / window, 0.15, 0.3)
    ], outside


def _transfers(case: Case) -> Found:
    seen = case.seen
    if (main := seen.main) is None:
        share = seen.family_share(families.COPY)
        sentence = f"copies are {text.percent(share)} of the {seen.unit} time"
        return ([_graded(sentence, share, 0.1, TRANSFER_SHARE)], share * case.busy_ns) if share else None
    share = main.share(main.exposed_copy_ns)
    signals = [_graded(f"copies that hide behind no kernel take {text.percent(share)}", share, 0.1, TRANSFER_SHARE)]
    if share >= 0.05 and (pageable := int(seen.named("pageable")[seen.work.label].sum())):
        signals.append(Signal(f"{pageable:,} of the copies use pageable memory", HINT))
    return signals, main.exposed_copy_ns


def _communication(case: Case) -> Found:
    main, share = case.seen.main, case.seen.family_share(families.COMMUNICATION)
    if not share:
        return None
    time_ns = main.exposed_communication_ns if main else share * case.busy_ns
    share = main.share(time_ns) if main else share
    sentence = f"collectives{' that overlap no compute' * bool(main)} take {text.percent(share)}"
    return [_graded(sentence, share, 0.1, TRANSFER_SHARE)], time_ns


def _synchronisation(case: Case) -> Found:
    seen = case.seen
    if seen.main is None or not len(seen.launches):
        return None
    waits = seen.calls_named("synchronize").start
    count = int(((waits > seen.launches.start[0]) & (waits < seen.launches.start[-1])).sum())
    starved = seen.main.share(seen.main.idle("host_wait"))
    often = count > 2 * (seen.inferences or 1) and 50 * count > len(seen.launches)
    signals = [
        Signal(f"{count:,} synchronising calls to {len(seen.launches):,} launches", HINT if often else CONTRADICTION)
    ]
    if often:
        signals.append(Signal(f"host waits take {text.percent(starved)}", HINT if starved > 0.1 else DOUBT))
    return signals, None


def _on_device(case: Case, by_memory: bool) -> Found:
    seen, signals = case.seen, []
    if not seen.rows:
        return None
    share = seen.family_share(*(families.MEMORY_BOUND if by_memory else families.PRODUCTS))
    what = "elementwise, norm and copy" if by_memory else "matrix and attention"
    # A small product is limited by memory too, so only the other families prove anything.
    ratio = PROOF if by_memory and share >= 0.5 else HINT if share >= (0.35 if by_memory else 0.6) else DOUBT
    signals.append(Signal(f"{what} {seen.unit}s are {text.percent(share)} of the work", ratio))
    if seen.main:
        busy = seen.main.share(seen.main.busy_ns)
        ratio = HINT if busy > BUSY and case.roofline else CONTRADICTION if busy < STARVED else 1
        signals.append(Signal(f"the GPU is busy for {text.percent(busy)} of its span", ratio))
    at_stake = share * case.busy_ns / 2  # fusion, or a narrower type, halves it
    if case.roofline:
        own, other = case.roofline[::-1] if by_memory else case.roofline
        ceiling = "bandwidth" if by_memory else "compute"
        ratio = DOUBT if own < other else PROOF if 0.5 <= own <= 1 else HINT if own > 0.1 else 1
        signals.append(Signal(f"it uses {text.percent(own)} of the {ceiling} ceiling", ratio))
    return signals, at_stake


def _device_work(case: Case) -> Found:
    if (main := case.seen.main) is None or case.roofline or not case.seen.rows:
        return None
    busy, top = main.share(main.busy_ns - main.exposed_copy_ns - main.exposed_communication_ns), case.seen.by_family[0]
    share = text.percent(case.seen.family_share(top.family))
    sentence = f"it computes for {text.percent(busy)} of its span, {share} of that in {top.family} kernels"
    return [_graded(sentence, busy, STARVED, BUSY)], None


def _unused_device(case: Case) -> Found:
    seen = case.seen
    if case.use.value is None or case.use.value > 1 or not seen.window_ns or not case.busy_ns:
        return None
    use = case.use.value * seen.window_ns / case.busy_ns
    signal = _graded(f"while busy it reaches {text.percent(min(use, 1))} of a ceiling", 1 - use, 0.7, 0.85)
    return [signal], case.busy_ns * max(1 - use / _WITHIN_REACH, 0)


def _fallback(case: Case) -> Found:
    if not case.tied.placed or case.seen.is_on_cpu:
        return None
    fallbacks, share = case.tied.fallbacks, fallback_share(case.tied)
    if not fallbacks:
        return [Signal("no node runs on the CPU", CONTRADICTION)], None
    ops = text.listing(list(dict.fromkeys(operator.op for operator in fallbacks)))
    sentence = f"{text.plural(len(fallbacks), 'node')} on the CPU ({ops}) and their copies take {text.percent(share)}"
    return [_graded(sentence, share, 0.02, 0.1)], share * sum(o.time_ms for o in case.tied.operators) * 1e6 * (
        case.seen.inferences or 1
    )


def _throttling(case: Case) -> Found:
    if (sensors := case.telemetry) is None or sensors.throttled_share is None:
        return None
    why = f" ({', '.join(sensors.throttle_reasons)})" * bool(sensors.throttle_reasons)
    sentence = f"{text.percent(sensors.throttled_share)} of the samples are throttled{why}"
    signals = [_graded(sentence, sensors.throttled_share, 0.05, 0.25)]
    if sensors.clock_loss is None:
        return signals, None
    if sensors.clock_loss >= 0.05:
        signals.append(Signal(f"their clock is {text.percent(sensors.clock_loss)} under its peak", HINT))
    return signals, case.busy_ns * sensors.throttled_share * sensors.clock_loss or None


def _jitter(case: Case) -> Found:
    if len(times := case.seen.step_ns) < 10 or not (median := float(np.median(times))):
        return None
    ratio = float(np.percentile(times, 90)) / median
    return [_graded(f"p90 is {ratio:.2f} times the median", ratio, 1.25, 1.5)], float(
        np.maximum(times - median, 0).sum()
    )


_Rule = tuple[str, float, Callable[[Case], Found], str]
_RULES: dict[str, _Rule] = {
    "launch": (
        "The host cannot launch short kernels fast enough",
        0.25,
        lambda case: _starved(case, by_launches=True),
        "Replay the inference as a CUDA or HIP graph, compile it to fuse kernels, or raise the batch.",
    ),
    "host": (
        "Work on the host keeps the GPU waiting",
        0.15,
        lambda case: _starved(case, by_launches=False),
        "Replay the inference as a CUDA or HIP graph, or find the host's work between kernels and move it elsewhere.",
    ),
    "stall": (
        "One long stall",
        0.1,
        _stall,
        "Find what the host did in that gap. If it is compilation or allocation, warm up before serving.",
    ),
    "overhead": (
        "Time passes outside the model's own work",
        0.15,
        _around,
        "Overlap preprocessing and postprocessing with the model. Time it without the profiler, which adds to this.",
    ),
    "transfer": (
        "Copies are not hidden behind compute",
        0.15,
        _transfers,
        "Keep tensors on the device, pin host memory, and copy on a second stream.",
    ),
    "communication": (
        "Devices wait for each other",
        0.15,
        _communication,
        "Overlap collectives with compute, balance the ranks, or split the model across fewer devices.",
    ),
    "synchronisation": (
        "The host often stops to wait for the GPU",
        0.15,
        _synchronisation,
        "Remove reads of GPU values, such as .item(), from inside the inference.",
    ),
    "memory": (
        "The work is limited by memory traffic",
        0.25,
        lambda case: _on_device(case, by_memory=True),
        "Fuse elementwise ops, norms and attention with a compiler, and store tensors in fewer bits.",
    ),
    "compute": (
        "The work is limited by arithmetic",
        0.3,
        lambda case: _on_device(case, by_memory=False),
        "Use a narrower number type, a smaller model or a faster device.",
    ),
    "device": (
        "The GPU's own work sets the pace",
        0.3,
        _device_work,
        "Speed up the top kernels. With the model and the device given, this splits into compute and memory.",
    ),
    "underuse": (
        "The kernels reach little of the device's ceilings",
        0.2,
        _unused_device,
        "Raise the batch, or compile the model so that its kernels are tuned for these shapes.",
    ),
    "cpu_fallback": (
        "Nodes fall back to the CPU",
        0.2,
        _fallback,
        "Replace those ops, or export with an opset and types that the provider supports.",
    ),
    "throttling": (
        "The GPU is throttled",
        0.1,
        _throttling,
        "Check the cooling and the power limit. Compare runs only at the same clocks.",
    ),
    "jitter": (
        "Latency varies between inferences",
        0.1,
        _jitter,
        "Pin the threads, fix the input sizes, and keep other work off the machine.",
    ),
}


def _causes(case: Case) -> Iterator[Cause]:
    window = max(case.seen.window_ns or 0, case.seen.main.span_ns if case.seen.main and not case.seen.inferences else 0)
    for name, (title, prior, rule, advice) in _RULES.items():
        if found := rule(case):
            signals, time_ns = found
            time_ns = None if time_ns is None or not window else min(time_ns, window)
            each_ms = None if time_ns is None else time_ns / 1e6 / (case.seen.inferences or 1)
            yield Cause(name, title, prior, signals, advice, each_ms, None if time_ns is None else time_ns / window)


def find_causes(case: Case) -> list[Cause]:
    """Most probable first."""
    return sorted(_causes(case), key=lambda cause: (-cause.probability, -(cause.recoverable_ms or 0)))


def classify(case: Case, causes: Sequence[Cause]) -> tuple[str, float | None]:
    """The bottleneck, and the probability of the cause behind it."""
    seen, main = case.seen, case.seen.main
    chance = {cause.id: cause.probability for cause in causes}

    def likeliest(*names: str) -> float:
        return max(chance.get(name, 0) for name in names)

    if main is None:
        if seen.family_share(families.COPY, families.COMMUNICATION) > TRANSFER_SHARE:
            return "transfer", likeliest("transfer", "communication")
        if fallback_share(case.tied) > 0.5:
            return "cpu", chance["cpu_fallback"]
        return ("cpu", 1.0) if seen.is_on_cpu else ("unknown", None)
    if main.share(max(main.exposed_copy_ns, main.exposed_communication_ns)) > TRANSFER_SHARE:
        return "transfer", likeliest("transfer", "communication")
    busy, idle = main.share(main.busy_ns), main.span_ns - main.busy_ns - main.stall_ns
    if busy < STARVED and not len(seen.launches):
        return ("cpu", chance["cpu_fallback"]) if fallback_share(case.tied) > 0.5 else ("unknown", None)
    if busy < STARVED and 2 * main.idle("host_wait") > idle:
        is_short = (case.median_kernel_ns or 0) < SHORT_KERNEL_NS
        return ("launch", chance["launch"]) if is_short else ("cpu", chance["host"])
    if busy > BUSY and case.roofline:
        name = "compute" if case.roofline[0] >= case.roofline[1] else "memory"
        return name, chance.get(name)
    rivals = 1 - likeliest("launch", "host", "transfer", "communication")
    return ("gpu", chance.get("device", rivals)) if busy > BUSY else ("mixed", min(rivals, 1 - likeliest("device")))
