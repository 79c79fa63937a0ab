"""What a reader of a run's figures should know about how they were taken."""

from __future__ import annotations

from collections.abc import Iterator

from haoline_analysis.base import releases, text
from haoline_analysis.traces.trtexec.run import Log


def about(log: Log) -> Iterator[str]:
    """Notes on the chosen run, and on the others in its file."""
    run = log.run
    if len(log.runs) > 1:
        yield f"The file holds {len(log.runs):,} runs, and this is run {log.chosen + 1:,}."
    failed = [str(number + 1) for number, other in enumerate(log.runs) if other.passed is False and other is not run]
    if failed:
        yield f"Run {text.listing(failed)} failed. `haoline diagnose --run N` says why."
    if run.lost_messages:
        lost = text.plural(run.lost_messages, "warning")
        yield f"The file lacks {lost} or more, which went to stderr. Save the log with 2>&1 to keep them."
    # From 11 the profiler always has a run of its own.
    if run.layer_times and not run.times and releases.numbers(run.version or "") < (11,):
        yield "With the layer profiler on, trtexec reports no latency. Before 11, --separateProfileRun gives both."
    if run.times and run.under_profiler:
        yield "The layer profiler was on, and slowed these inferences. Run without it for the latency."
    if run.times and run.transfers is False:
        yield "The inputs and outputs were not copied, so the latency is the GPU's compute alone."
    if run.compute_samples_ms:
        yield "Some versions of trtexec write the warm-up into a times file too, and nothing there marks it."
