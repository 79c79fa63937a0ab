"""The sets of GPUs that serve a language model, as sections and as JSON."""

from __future__ import annotations

from haoline_analysis.base import text
from haoline_analysis.exports import serving
from haoline_analysis.exports.numbers import Json, rounded
from haoline_analysis.exports.sections import Section
from haoline_analysis.hardware.runtimes import RUNTIME_NAMED
from haoline_analysis.hardware.serving.service import Service
from haoline_analysis.planning.launching import launch_command
from haoline_analysis.planning.serving import Fleet, Goal
from haoline_analysis.planning.sweeps import Sizing
from haoline_analysis.report import Report

_SHOWN = 12


def question(goal: Goal) -> str:
    """Put a goal into words."""
    parts = [text.plural(goal.users, "user")]
    if goal.tokens_per_second is not None:
        parts.append(f"{goal.tokens_per_second:g} tokens/s each")
    if goal.first_token_ms is not None:
        parts.append(f"first token within {text.duration(goal.first_token_ms)}")
    return ", ".join(parts)


def _sentence(fleet: Fleet) -> str:
    setup = fleet.service.setup
    speed = fleet.service.speed
    copies = f", as {fleet.copies:,} servers of {setup.layout.gpus}" if fleet.copies > 1 else ""
    parts = [
        f"{fleet.gpus:,} × {fleet.device.name} ({fleet.device.id}){copies}: first token "
        f"{text.duration(speed.first_token_ms)}, {text.rate(speed.per_user)} tokens/s each"
    ]
    doubts = {
        "uncalibrated": speed.doubt.remark,
        "the estimate's range includes a miss": not fleet.is_sure,
        "memory is tight": fleet.service.is_tight,
        "build the engines again there": not fleet.loads,
    }
    return "; ".join(parts + [words for words, holds in doubts.items() if holds])


def answers(plan: Sizing) -> list[tuple[str, str]]:
    """Give the best fleet and that of the scenario's own device, or why there is none."""
    if not plan.report.estimate.complete:
        return [("Fewest", "unknown, since the estimate is a lower bound")]
    if not plan.fleets:
        return [("Fewest", "no known device meets it; relax a target, shorten the prompt, or quantize the model")]
    best = plan.fleets[0]
    found = [("Fewest" if best.price is None else "Cheapest", _sentence(best))]
    if plan.own_fleet is None:
        found.append(("This device", f"no number of the {plan.report.estimate.device.name} meets it"))
    elif plan.own_fleet is not best:
        found.append(("This device", _sentence(plan.own_fleet)))
    return found


def header(plan: Sizing) -> list[str]:
    """Name the columns of `cells`."""
    return [
        "Device",
        "GPUs",
        "Servers",
        "First token",
        "Each user",
        "In all",
        "Price" if plan.demand.prices else "Power",
    ]


def cells(plan: Sizing, fleet: Fleet) -> list[str]:
    """Give one fleet's row."""
    speed = fleet.service.speed
    cost = text.UNKNOWN
    if plan.demand.prices and fleet.price is not None:
        cost = f"{fleet.price:,.2f}"
    elif not plan.demand.prices and fleet.power_w:
        cost = f"{fleet.power_w:,.0f} W"
    return [
        f"{fleet.device.id} *" if speed.doubt.remark else fleet.device.id,
        f"{fleet.gpus:,}",
        f"{fleet.copies:,}",
        text.duration(speed.first_token_ms),
        text.rate(speed.per_user),
        text.rate(fleet.tokens_per_second),
        cost,
    ]


def sections(plan: Sizing, goal: Goal) -> list[Section]:
    """Lay out the answer, and the best fleets."""
    rows = [cells(plan, fleet) for fleet in plan.fleets[:_SHOWN]]
    return [
        Section("To serve", question(goal), answers(plan)),
        Section("Sets of GPUs", "tokens/s; * uncalibrated", header=header(plan), rows=rows),
    ]


def command_section(report: Report, service: Service) -> Section:
    """Lay out the command that starts one server, after what to know before running it."""
    setup = service.setup
    launch = launch_command(report, service)
    where = f"{setup.layout.gpus} × {setup.device.name}, for {text.plural(setup.users, 'user')}"
    title = RUNTIME_NAMED[report.estimate.runtime].title
    return Section(
        "Serve", f"with {title} on {where}", items=[(each, ()) for each in launch.remarks], command=launch.line
    )


def command_document(plan: Sizing, service: Service) -> Json:
    """Give the command for one server, and what it is for."""
    launch = launch_command(plan.report, service)
    setup = service.setup
    return {
        "command": launch.line,
        "hardware": setup.device.id,
        "gpus": setup.layout.gpus,
        "remarks": list(launch.remarks),
    }


def to_document(plan: Sizing, fleet: Fleet) -> Json:
    """Give one entry of `deployments`. The times are those of the busiest server."""
    setup = fleet.service.setup
    scenario = plan.report.scenario
    return {
        "hardware": fleet.device.id,
        "gpus": fleet.gpus,
        "precision": scenario.precision or scenario.quantization,
        "batch_size": setup.users,
        "throughput_per_s": rounded(fleet.tokens_per_second),
        "p99_ms": None,
        "servers": fleet.copies,
        "tensor_parallel": setup.layout.tensor,
        "pipeline_parallel": setup.layout.pipeline,
        **serving.speed_document(fleet.service.speed),
        "memory_bytes": fleet.service.memory.total,
        "tight": fleet.service.is_tight,
        "calibrated": not fleet.service.speed.doubt.remark,
        "power_w": fleet.power_w,
        "price": rounded(fleet.price),
        "command": launch_command(plan.report, fleet.service).line,
    }
