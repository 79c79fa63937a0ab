"""What a trtexec log records, as JSON and as sections of text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from haoline_analysis.base import text
from haoline_analysis.exports.document import Json
from haoline_analysis.exports.sections import Section
from haoline_analysis.report import Finding
from haoline_analysis.traces.trtexec.run import Log, LoggedBinding, Phase, Run, Spread

_MOST_BINDINGS = 6
_MOST_RUNS = 40
_PHASES = {
    Phase.COMPUTE: "GPU compute",
    Phase.LATENCY: "With copies",
    Phase.H2D: "Copy in",
    Phase.D2H: "Copy out",
    Phase.ENQUEUE: "Enqueue",
}
_MEMORY = {
    "weight_bytes": "Weights",
    "activation_bytes": "Activations",
    "scratch_bytes": "Scratch",
    "device_persistent_bytes": "Persistent, GPU",
    "host_persistent_bytes": "Persistent, host",
    "context_bytes": "One context",
    "engine_bytes": "Engine file",
}


def _spread(spread: Spread | None) -> Json | None:
    if spread is None:
        return None
    tail = {f"p{rank:g}": ms for rank, ms in spread.percentiles.items()}
    return {"min": spread.min, "max": spread.max, "mean": spread.mean, "median": spread.median, "p99": None} | tail


def _bindings(bindings: Mapping[str, LoggedBinding]) -> list[Json]:
    return [{"name": name, "shape": list(each.shape), "dtype": each.dtype} for name, each in bindings.items()]


def _run(run: Run) -> Json:
    gpu = asdict(run.gpu)
    return {
        "passed": run.passed,
        "version": run.version,
        "command": run.command,
        "device": gpu.pop("name"),
        "gpu": gpu,
        "precision": run.precision,
        "build_s": run.build_s,
        "inputs": _bindings(run.inputs),
        "outputs": _bindings(run.outputs),
        "implicit_batch": run.implicit_batch,
        "streams": run.streams,
        "cuda_graph": run.cuda_graph,
        "transfers": run.transfers,
        "inferences": run.inferences,
        "throughput_per_s": run.throughput_per_s,
        **{f"{phase}_ms": _spread(run.times.get(phase)) for phase in Phase},
        **asdict(run.memory),
    }


def to_document(log: Log, findings: Sequence[Finding]) -> Json:
    """The chosen run and its findings, then every run of the file."""
    said = [
        {
            "id": finding.id,
            "severity": str(finding.severity),
            "title": finding.title,
            "description": finding.description,
            "recommendation": finding.recommendation,
        }
        for finding in findings
    ]
    return {**_run(log.run), "findings": said, "run": log.chosen + 1, "runs": list(map(_run, log.runs))}


def outcome(run: Run) -> str:
    """How the run ended, in a word or two."""
    if run.passed is None:
        return "unfinished" if run.started else "not stated"
    return "passed" if run.passed else "failed"


def _device(run: Run) -> str:
    gpu = run.gpu
    parts = [gpu.name] if gpu.name else []
    if gpu.compute_capability:
        parts.append(f"compute capability {gpu.compute_capability}")
    if gpu.sm_count:
        parts.append(text.plural(gpu.sm_count, "SM"))
    if gpu.memory_bytes:
        parts.append(text.size(gpu.memory_bytes))
    return ", ".join(parts)


def _counted(run: Run) -> str:
    return "sample" if run.implicit_batch and run.implicit_batch > 1 else "inference"


def _conditions(run: Run) -> str:
    parts = [text.plural(run.streams, "stream")] if run.streams else []
    if run.implicit_batch and run.implicit_batch > 1:
        parts.append(f"batch {run.implicit_batch:,}")
    if run.cuda_graph is not None:
        parts.append("a CUDA graph" if run.cuda_graph else "no CUDA graph")
    if run.transfers is not None:
        parts.append("with copies" if run.transfers else "no copies")
    return ", ".join(parts)


def _binding_facts(label: str, bindings: Mapping[str, LoggedBinding]) -> Iterator[tuple[str, str]]:
    for name, each in list(bindings.items())[:_MOST_BINDINGS]:
        yield label, f"{name}  {text.shape(each.shape)} {each.dtype or ''}".rstrip()
    if len(bindings) > _MOST_BINDINGS:
        yield label, f"and {len(bindings) - _MOST_BINDINGS:,} more"


def _facts(run: Run, with_bindings: bool) -> Iterator[tuple[str, str | None]]:
    if run.started or run.passed is not None:
        yield "Result", outcome(run)
    yield "Model", run.subject
    yield "TensorRT", run.version
    yield "Device", _device(run)
    yield "Precision", run.precision
    if run.build_s is not None:
        yield "Built in", f"{run.build_s:,.1f} s"
    if with_bindings:
        yield from _binding_facts("Input", run.inputs)
        yield from _binding_facts("Output", run.outputs)
    if run.times:
        yield "Timed with", _conditions(run)
    if run.throughput_per_s:
        yield "Throughput", f"{text.rate(run.throughput_per_s)} {_counted(run)}s/s"


def summary(run: Run, with_bindings: bool = True) -> Section:
    """What was run, where, and how it ended."""
    return Section("trtexec", facts=[(label, value) for label, value in _facts(run, with_bindings) if value])


def _size(size_bytes: int) -> str:
    """A size that was logged in whole MiB gets no decimals."""
    mebibytes, rest = divmod(size_bytes, 2**20)
    return text.size(size_bytes) if rest or mebibytes >= 1000 else f"{mebibytes} MiB"


def memory(run: Run) -> Section:
    """The totals that TensorRT logged."""
    sizes = asdict(run.memory)
    facts = [(label, _size(sizes[name])) for name, label in _MEMORY.items() if sizes[name]]
    return Section("Memory", "as logged", facts)


def times(run: Run) -> Section:
    """Each phase of an inference, by percentile."""
    ranks = sorted({rank for spread in run.times.values() for rank in spread.percentiles})[-3:]
    rows = []
    for phase, label in _PHASES.items():
        spread = run.times.get(phase)
        if spread is not None and spread.max != 0:
            figures = [spread.min, spread.median, *map(spread.percentiles.get, ranks), spread.max]
            rows.append([label, *map(text.duration, figures)])
    detail = f"over {text.plural(run.inferences, _counted(run))}" if run.inferences else ""
    return Section(
        "Times", detail, header=["Phase", "Min", "Median", *(f"p{rank:g}" for rank in ranks), "Max"], rows=rows
    )


def problems(findings: Sequence[Finding]) -> Section:
    """The warnings and errors, each with its remedy."""
    items = [(f"{f.severity}: {f.title}", [f.description, f"Fix: {f.recommendation}"]) for f in findings]
    return Section("Warnings and errors", items=items)


def all_runs(log: Log) -> Section:
    """One row for each run, where a file has several."""
    if len(log.runs) < 2:
        return Section("Runs")
    rows = []
    for number, run in list(enumerate(log.runs, 1))[-_MOST_RUNS:]:
        compute = run.times.get(Phase.COMPUTE)
        median = text.duration(compute.median) if compute else ""
        rows.append([f"{number} {run.subject or ''}", f"{outcome(run)} {run.precision or ''}".rstrip(), median])
    return Section(
        "Runs", f"this is run {log.chosen + 1}", header=["Run", "Result", "GPU compute"], rows=rows, text_columns=2
    )
