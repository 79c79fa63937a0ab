"""A plain-language summary made from the Report alone, with no LLM."""

from __future__ import annotations

from collections.abc import Iterator

from haoline_analysis import Finding, Report, Severity
from haoline_analysis.base import text
from haoline_analysis.blocks.tree import PLUMBING, Block, Item
from haoline_analysis.exports import outline
from haoline_analysis.graph import PRODUCTS, Axis, Kind
from haoline_llm.digest import item_facts
from haoline_llm.topic import Topic

_BOUNDS = {
    "compute": "arithmetic, so a lower precision or a faster device helps most",
    "memory": "moving data, so smaller weights, fusion or a larger batch help most",
    "launch": "starting many small kernels, so a larger batch or CUDA graphs help most",
    "host": "the CPU issuing kernels, so a faster GPU would not help",
}
_FAMILIES = {
    Kind.CONV: "a convolutional network",
    Kind.RECURRENT: "a recurrent network",
    Kind.MATMUL: "a dense network",
}


def offline_summary(report: Report, topic: Topic) -> str:
    """Write the summary of a topic, in simple Markdown."""
    if isinstance(topic.selected, Finding):
        facts = [f"- {label}: {value}" for label, value in outline.finding_facts(report, topic.selected)]
        return "\n".join([f"{topic.selected.title}. {topic.selected.description}", "", *facts])
    if topic.selected is not None:
        return _explained(report, topic.selected)
    if topic.audience == "manager":
        return "\n\n".join(filter(None, _for_manager(report)))
    steps = "\n".join(f"- {step}" for step in list(_steps(report))[:6])
    return "\n\n".join([*overview(report), "### Recommendations", steps or "Nothing stands out in this scenario."])


def overview(report: Report) -> list[str]:
    """Describe the model for an engineer, in paragraphs of plain text."""
    return list(filter(None, _for_engineer(report)))


def _family(report: Report) -> str:
    if attentions := report.model.motifs.attentions:
        role = "decoder" if report.generation else "model"
        return f"a transformer {role} with {text.plural(len(attentions), 'attention layer')} ({attentions[0]})"
    macs = dict.fromkeys(PRODUCTS, 0.0)
    for node, count in zip(report.model.graph.nodes, report.costs.macs.tolist(), strict=True):
        if count > 0:
            macs[node.kind] += count
    return _FAMILIES.get(max(macs, key=macs.__getitem__), "a model") if any(macs.values()) else "a model"


def _need(report: Report) -> str:
    estimate = report.estimate
    if estimate.memory is None:
        return "Its memory use is unknown"
    need = f"an estimated {outline.memory(estimate)}" if estimate.memory_complete else outline.memory(estimate)
    return f"It needs {need} usable" if estimate.usable_bytes else f"It needs {need}"


def _fit(report: Report) -> str:
    if report.estimate.memory is None:
        return f"{_need(report)}."
    if report.estimate.tight:
        return f"{_need(report)}, which is tight: it may or may not fit."
    endings = {True: "so it fits", False: "so it does not fit", None: "and whether it fits is unknown"}
    return f"{_need(report)}, {endings[report.estimate.fits]}."


def _heaviest(report: Report, block: Block) -> Item | None:
    children = [c for c in block.children if report.share("time_ms", c) > 0 and getattr(c, "kind", "") != PLUMBING]
    return max(children, key=lambda child: report.share("time_ms", child), default=None)


def _where(report: Report) -> str:
    item = _heaviest(report, report.model.tree.root)
    while isinstance(item, Block) and item.repeats == 1 and (inner := _heaviest(report, item)) is not None:
        if report.share("time_ms", inner) < 0.5:
            break
        item = inner
    if item is None:
        return ""
    ops = text.listing([share.op for share in report.by_op[:3]])
    share = text.percent(report.share("time_ms", item))
    time = "the time" if report.figures["time_ms"].complete(report.model.tree.root) else "the time that is known"
    return (
        f"The largest part is {outline.prose_name(report, item)}, with {share} of {time}. The costliest ops are {ops}."
    )


def _for_engineer(report: Report) -> Iterator[str]:
    estimate = report.estimate
    yield (
        f"This is {_family(report)}. It has {outline.total(report, 'parameters')} parameters in "
        f"{outline.total(report, 'weight_bytes')}, and one run takes {outline.total(report, 'flops')} FLOPs."
        if report.totals.parameters is not None and report.totals.flops is not None
        else f"The file gives only part of this model: parameters {outline.total(report, 'parameters')}, "
        f"FLOPs {outline.total(report, 'flops')}."
    )
    speed = "its latency is unknown" if estimate.latency_ms is None else f"it should take {outline.latency(estimate)}"
    bound = f" The limit is {_BOUNDS[estimate.bottleneck]}." if estimate.bottleneck and estimate.complete else ""
    doubt = "" if estimate.calibration.calibrated else " This estimate is uncalibrated, so treat that as rough."
    setting = ", ".join(outline.scenario_parts(report))
    yield f"On the {estimate.device.name} ({setting}), {speed}.{doubt}{bound} {_fit(report)}"
    if (found := report.generation) and found.tokens_per_second:
        yield (
            f"It should decode {text.rate(found.tokens_per_second)} tokens a second, and each token adds "
            f"{text.size(found.kv_bytes_per_token)} to the KV cache."
        )
    yield " ".join(
        [_where(report), *(f"The profile's layer times are {value}." for _, value in outline.measured_facts(report))]
    ).strip()
    yield " ".join(f"The {label.lower()} is {value}." for label, value in outline.profile_facts(report))


def _steps(report: Report) -> Iterator[str]:
    estimate = report.estimate
    serious = [finding for finding in report.unsettled if finding.severity is not Severity.INFO]
    yield from (f"{finding.title}. {finding.recommendation}" for finding in serious[:4])
    if (
        sum(estimate.flops_by_type().get(wide, 0) for wide in ("fp32", "tf32")) > 0.5
        and "fp16" in estimate.device.peak_tops
    ):
        yield "Most of the work is in fp32. Try fp16, which halves the weights, and check the accuracy."
    if estimate.runtime in ("eager", "onnxruntime") and estimate.bottleneck in ("host", "launch", "memory"):
        yield "A compiling runtime would fuse kernels and launch fewer. Try the tensorrt or compiled scenario."
    if estimate.batch == 1 and Axis.BATCH in report.model.dimensions.dynamic and estimate.bottleneck != "compute":
        yield "If requests can wait, batch them: the Hardware tab and `haoline plan` show where the gain ends."
    yield from (f"{f.title}. {f.recommendation}" for f in report.unsettled if f.severity is Severity.INFO)


def _for_manager(report: Report) -> Iterator[str]:
    estimate = report.estimate
    span = estimate.latency_range_ms
    verdict = {True: "should fit", False: "does not fit", None: "may or may not fit"}[estimate.fits]
    if estimate.tight:
        verdict = "is a tight fit"
    yield f"The model {verdict} on the {estimate.device.name}. {_need(report)}."
    if span and estimate.complete:
        basis = (
            "checked against published measurements"
            if estimate.calibration.calibrated
            else "not checked on this device"
        )
        yield (
            f"One run should take {text.duration_range(*span)}, which is about {text.rate(estimate.throughput)} inputs "
            f"a second. That is an estimate, from a method {basis}; measure before committing to it."
        )
    else:
        yield "Its speed cannot be estimated in full from this file, so it has to be measured."
    yield " ".join(f"The {label.lower()} is {value}." for label, value in outline.profile_facts(report)[:1])
    serious = [finding for finding in report.unsettled if finding.severity is not Severity.INFO]
    lines = [f"- {'Blocking' if f.severity is Severity.HIGH else 'To check'}: {f.title}." for f in serious[:6]]
    yield "### Before release\n\n" + ("\n".join(lines) or "No deployment risk is left open. Accuracy was not assessed.")


def _explained(report: Report, item: Item) -> str:
    kind = item.kind if isinstance(item, Block) else report.model.graph.nodes[item].op
    nodes = report.model.tree.nodes(item)
    sentences = [f"{outline.prose_name(report, item)} ({kind}) has {item_facts(report, item)}."]
    if isinstance(item, Block) and item.attention:
        sentences.append(f"Its attention has {item.attention}.")
    if bound := report.estimate.bound_of(nodes):
        sentences.append(f"Its limit is {_BOUNDS[bound]}.")
    if isinstance(item, Block) and item.repeats == 1 and (inner := _heaviest(report, item)) is not None:
        sentences.append(f"Its largest part is {outline.prose_name(report, inner)}.")
    inside = set(nodes.tolist())
    risks = [f"- {f.title}. {f.recommendation}" for f in report.risks if inside.intersection(f.nodes)]
    return "\n\n".join(filter(None, [" ".join(sentences), "\n".join(risks)]))
