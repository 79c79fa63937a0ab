"""Risks of serving a language model."""

from __future__ import annotations

from collections.abc import Iterator

from haoline_analysis.base import text
from haoline_analysis.hardware.estimate import context_of
from haoline_analysis.hardware.runtimes import RUNTIME_NAMED, VLLM
from haoline_analysis.report import Finding, Report, Severity


def over_context(report: Report) -> Iterator[Finding]:
    """An answer's length counts only if it was asked for."""
    language = report.model.graph.language
    asked = context_of(report.binding.sizes) + (report.scenario.output_tokens or 0)
    if language and language.context and asked > language.context:
        yield Finding(
            "over-context",
            Severity.HIGH,
            "The context is beyond the model's limit",
            f"A request holds {asked:,} tokens, and the model is made for {language.context:,}. Servers refuse or cut "
            "such a request, and a model that is forced past its limit answers badly.",
            "Shorten the prompt or the answer, or turn on the RoPE scaling that the model's card describes.",
            stake=f"{text.plural(asked - language.context, 'token')} too many",
        )


def pool_under_context(report: Report) -> Iterator[Finding]:
    """vLLM makes sure at start that one request of the model's full length fits."""
    service = report.estimate.service
    language = report.model.graph.language
    if not (service and service.fits and language and language.context and report.estimate.runtime == VLLM.name):
        return
    if not service.changed(users=1, past=0, prompt=language.context, output=0).fits:
        longest = service.changed(users=1).longest_context(language.context)
        yield Finding(
            "pool-under-context",
            Severity.WARNING,
            "vLLM will not start with its default context",
            f"It wants room for one request of the model's full {language.context:,} tokens, and the KV pool holds "
            f"one of about {longest:,}.",
            f"Start it with --max-model-len {service.safe_context(language.context)} or less. "
            "`haoline plan` prints the command.",
            subject=report.estimate.device.id,
        )


def unsupported_server(report: Report) -> Iterator[Finding]:
    service = report.estimate.service
    if service is None or service.runs or (report.model.graph.engine and not report.model.is_rebuilt):
        return
    setup = service.setup
    title = f"{RUNTIME_NAMED[report.estimate.runtime].title} does not run on the {setup.device.name}"
    remedy = "Try --runtime llama.cpp, or choose a device from `haoline plan`."
    if setup.server.runs_on(setup.device):
        title = f"A machine has only one {setup.device.name}"
        remedy = "Drop --gpus, or choose a device from `haoline plan`."
    description = "The estimate stands for a server that would run so."
    yield Finding("unsupported-server", Severity.WARNING, title, description, remedy, subject=setup.device.id)


RULES = (over_context, pool_under_context, unsupported_server)
