"""Apply fixes to a model, check the result against the original, and keep it if it holds."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from haoline_analysis.base import child, scratch, text
from haoline_analysis.base.errors import HaolineError, TimedOutError
from haoline_analysis.compare.agreement import Agreement, in_words
from haoline_analysis.graph import Function
from haoline_analysis.jobs import writing
from haoline_analysis.jobs.fix import offers
from haoline_analysis.jobs.fix.order import Order, cut_tensors, data_file, refuse_unfit, target_of
from haoline_analysis.report import Report
from haoline_analysis.risks.recipes import FigureChange
from haoline_analysis.risks.repair import Applied, Check, Repair, Ruling, Verification
from haoline_analysis.structure.stretching import own_shapes

Progress = Callable[[str, float | None], object]  # told the stage and the share of it done; cancels by raising
Reply = Mapping[str, Any]

_WORKER = f"{__package__}.worker"
_FRUGAL = {"MALLOC_MMAP_THRESHOLD_": str(2**20)}  # glibc then gives each freed tensor back to the system


def apply_fixes(report: Report, order: Order, progress: Progress = lambda stage, share: None) -> Repair:
    """Write a fixed copy of an ONNX model, run both, and analyse it again. One that fails its check is not kept.

    Raises HaolineError if the order cannot be carried out. Nothing is then left on disk.
    """
    with _drafted(report, order, progress) as (target, draft, reply):
        verification = _verify(report, order, draft, reply, progress)
        progress("Analysing the new file", None)
        size = writing.bytes_of([draft, data_file(draft)])
        is_kept = verification.result is not Ruling.FAILED
        written = _publish(draft, target, order.overwrite) if is_kept else []
        after = writing.analysed(written[0] if written else draft, report, reply["shapes"])
    steps = [Applied(**step) for step in reply["steps"]]
    if report.model.is_redacted:
        steps = [replace(step, names=[f"name {n}" for n in range(len(step.names))]) for step in steps]
    ours, theirs = map(offers.at_own_precision, (report, after))
    changes = (
        FigureChange("file_bytes", writing.bytes_of(list(report.model.original.graph.files)), size),
        FigureChange("nodes", report.model.graph.top_level_nodes, after.model.graph.top_level_nodes),
        *offers.changes(ours, theirs),
    )
    old, new = ({finding.key for finding in each.risks} for each in (report, after))
    return Repair(
        before=ours,
        after=theirs,
        written=written,
        steps=steps,
        verification=verification,
        changes=changes,
        gone=[finding for finding in report.risks if finding.key not in new],
        new=[finding for finding in after.risks if finding.key not in old],
        is_calibrated_on_noise=order.is_calibrated and order.inputs is None,
    )


def write_unchecked(report: Report, order: Order) -> tuple[Path, list[Applied]]:
    """Write a fixed copy of a model, for a caller that will judge it itself."""
    with _drafted(report, order, lambda stage, share: None) as (target, draft, reply):
        return _publish(draft, target, order.overwrite)[0], [Applied(**step) for step in reply["steps"]]


@contextlib.contextmanager
def _drafted(report: Report, order: Order, progress: Progress) -> Iterator[tuple[Path, Path, Reply]]:
    """Rewrite the model in a scratch folder. Gives where it is to go, where it is, and the child's reply."""
    refuse_unfit(report, order)
    target = target_of(report, order)
    model = report.model
    real = {alias: name for name, alias in model.input_aliases.items()}
    graph = model.original.graph
    request = {
        "source": str(graph.path),
        "steps": order.steps,
        "shapes": own_shapes(graph.inputs, {real[name]: dims for name, dims in report.binding.shapes.items()}),
        "cut_from": cut_tensors(model, order.cut_from, is_start=True),
        "cut_to": cut_tensors(model, order.cut_to, is_start=False),
        "inputs": order.inputs and str(order.inputs),
        "is_for_tensorrt": _is_for_tensorrt(report),
        **{name: getattr(order, name) for name in ("prune", "normalize", "opset", "target_db")},
    }
    # Beside the target, so that the finished file only has to be given its name.
    with scratch.folder(target.parent) as folder:
        draft = folder / "new" / target.name
        draft.parent.mkdir()
        request |= {"folder": str(folder), "target": str(draft)}
        try:
            reply = child.run(_WORKER, request, order.timeout_s, lambda: progress(*_stage(folder)), _FRUGAL)
        except TimedOutError as error:
            raise HaolineError(f"Nothing was written: {error}. Raise --timeout.") from None
        except HaolineError as error:
            raise HaolineError(f"Nothing was written: {error}.") from None
        yield target, draft, reply


def _is_for_tensorrt(report: Report) -> bool:
    return report.estimate.runtime == "tensorrt"


def _stage(folder: Path) -> tuple[str, float | None]:
    try:
        stage, share = json.loads((folder / "progress.json").read_text(encoding="utf-8"))
    except FileNotFoundError:
        return "Starting", None
    return stage, share


def _verify(report: Report, order: Order, draft: Path, reply: Reply, progress: Progress) -> Verification:
    limit = order.target_db
    if reply["unrunnable"]:
        return Verification(Ruling.UNCHECKED, limit, reason=reply["unrunnable"])
    is_random = any(node.function is Function.RANDOM for node in report.model.graph.nodes)
    checks: list[Check] = []
    for feed in reply["feeds"]:
        shapes = {name: tuple(dims) for name, dims in feed["shapes"].items()}
        sizes = text.listing(list(dict.fromkeys(map(text.shape, shapes.values()))))
        try:
            agreement = _judged(report, order, draft, reply, feed, lambda: progress("Running both models", None))
        except TimedOutError:
            return Verification(Ruling.UNCHECKED, limit, checks, f"the two did not finish in {order.timeout_s:g} s")
        except HaolineError as error:
            return Verification(Ruling.FAILED, limit, checks, f"at {sizes}: {str(error).rstrip('.')}")
        checks.append(Check({report.model.input_aliases[name]: dims for name, dims in shapes.items()}, agreement))
        if (worst := agreement.worst) is None:
            return Verification(Ruling.UNCHECKED, limit, checks, "every output is empty or all zero on these inputs")
        if worst.standing_db < limit and is_random:
            return Verification(Ruling.UNCHECKED, limit, checks, "the model draws random numbers, so no two runs agree")
        if worst.standing_db < limit:
            return Verification(Ruling.FAILED, limit, checks, f"at {sizes}, {in_words(worst)}")
    return Verification(Ruling.PASSED, limit, checks, lacks_second_size=reply["lacks_second_size"])


def _judged(
    report: Report, order: Order, draft: Path, reply: Reply, feed: Reply, watch: Callable[[], object]
) -> Agreement:
    from haoline_analysis.formats.onnx.judge import judge

    inputs = report.model.original.graph.inputs
    ports = [{"name": port.name, "dtype": port.dtype, "shape": feed["shapes"][port.name]} for port in inputs]

    def run(looks_inside: bool) -> Agreement:
        return judge(
            Path(reply["baseline"]),
            draft,
            ports,
            inputs=Path(feed["path"]),
            is_cut=order.is_cut,
            looks_inside=looks_inside,
            fuses_int8=not _is_for_tensorrt(report),
            timeout_s=order.timeout_s,
            watch=watch,
        )

    found = run(looks_inside=False)
    if found.below(order.target_db):
        with contextlib.suppress(HaolineError):  # the verdict stands without a layer to blame
            found = run(looks_inside=True)
    found = replace(found, inputs="seeded random inputs" if feed["is_random"] else "given inputs")
    return found.anonymous() if report.model.is_redacted else found


def _publish(draft: Path, target: Path, overwrite: bool) -> list[Path]:
    return writing.publish([draft, data_file(draft)], [target, data_file(target)], overwrite)
