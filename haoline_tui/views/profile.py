"""The pages of the Profile tab."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from haoline_analysis import Report
from haoline_analysis.base import text
from haoline_analysis.exports import benchmarks, diagnoses, trtexec_runs
from haoline_analysis.exports.sections import Section
from haoline_analysis.traces import families
from haoline_analysis.traces.diagnosis import Diagnosis
from haoline_analysis.traces.observation import Row, merged
from haoline_analysis.traces.timeline import Strip
from haoline_tui.views import look
from haoline_tui.views.look import BOLD, DIM, KEY, PLAIN, Line, Link, Page

_LEVELS = " ▁▂▃▄▅▆"  # short of the top, so that lanes do not touch
_LABEL = 14
_MOST_LANES = 5
_MOST_ROWS = 40
_EXPENDABLE = ("p95", "Min", "Max", "p90", "Result")


def running(stage: str, share: float | None, width: int) -> Page:
    bar = look.bar(share or 0, min(width - 6, 40)).replace(" ", "░")
    meter: Page = [] if share is None else [[(bar, look.ACCENT), (f" {text.percent(share)}", DIM)]]
    return [look.heading("Benchmark", width), [(f"{stage}…", BOLD)], *meter, [], look.keys([("esc", "stop")])]


def _invitation(width: int) -> Page:
    return [
        look.heading("Nothing is measured yet", width),
        [],
        [("x", KEY), (" runs this model here, at the sliders' sizes.", PLAIN)],
        [],
        *look.prose(
            "It takes a few seconds, in a child process. Measured time then stands beside the estimate in the tree.",
            width,
            DIM,
        ),
        [],
        *look.prose("To load a trace or a trtexec log instead: haoline MODEL --profile TRACE", width, DIM),
    ]


def _lane(name: str, shares: list[float], width: int, style: str) -> Line:
    cells = [float(part.mean()) for part in np.array_split(np.array(shares), min(width, len(shares)))]
    levels = "".join(_LEVELS[max(round(6 * share), share > 0)] for share in cells)
    return [(look.fit(name, _LABEL), DIM), (levels, style)]


def _timeline(strip: Strip, on_gpu: bool, width: int) -> Page:
    room = max(width - _LABEL, 8)
    lanes = sorted(strip.families.items(), key=lambda lane: -sum(lane[1]))
    busy = np.minimum(np.sum([shares for _, shares in lanes] or [[0.0]], axis=0), 1).tolist()
    return [
        look.heading("Timeline", width, strip.title),
        _lane("GPU busy" if on_gpu else "In operators", busy, room, PLAIN),
        *(_lane(f" {name}", shares, room, look.ACCENT) for name, shares in lanes[:_MOST_LANES]),
        *([_lane("Launch calls", strip.calls, room, PLAIN)] if any(strip.calls) else []),
        look.spread([(" " * _LABEL + "0", DIM)], [(text.duration(strip.window_ns / 1e6), DIM)], width),
        [],
    ]


def _top(found: Diagnosis, report: Report, width: int) -> Page:
    operators = sorted(found.attribution.operators, key=lambda operator: operator.time_ms)
    nodes = {name: o.node for o in operators if o.node is not None for name in (o.name, *o.kernels)}
    if found.unit == "layer":
        nodes = {node.name: index for index, node in enumerate(report.model.graph.nodes)}
    own_names = {o.name: o.node_name for o in operators if o.provider}  # a runtime renames the nodes that it fuses
    family = 12 if width >= 64 else 0
    room = width - 22 - family

    def line(row: Row) -> Line | Link:
        calls, time, share = diagnoses.cells(found, row)
        cells = [
            (look.fit(own_names.get(row.name) or families.short_name(row.name), room), PLAIN),
            (f" {row.family}".ljust(family)[:family], DIM),
            (calls.rjust(7), DIM),
            (time.rjust(10), PLAIN),
            (share.rjust(5), DIM),
        ]
        return Link(cells, nodes[row.name]) if row.name in nodes else cells

    return [
        look.heading(f"Top {found.unit}s", width, diagnoses.time_basis(found)),
        [(" " * room + " Family".ljust(family)[:family] + "Calls".rjust(7) + "Time".rjust(10), DIM)],
        *map(line, merged(found.rows)[:_MOST_ROWS]),
    ]


def _table(section: Section, width: int) -> Page:
    """Where it is too wide, the columns that say least are left out."""
    table = [list(section.header), *map(list, section.rows)]
    words = section.text_columns
    widths = [min(max(len(row[column]) for row in table), 32) for column in range(len(section.header))]
    kept = list(range(len(widths)))
    for title in _EXPENDABLE:
        if title in section.header and sum(widths[column] + 2 for column in kept) - 2 > width:
            kept.remove(section.header.index(title))

    def cell(row: list[str], column: int) -> str:
        return look.fit(row[column], widths[column]) if column < words else row[column].rjust(widths[column])

    lines = ["  ".join(cell(row, column) for column in kept) for row in table]
    return [[(look.clip(line, width), PLAIN if number else DIM)] for number, line in enumerate(lines)]


def _section(section: Section, width: int) -> Page:
    page: Page = [
        look.heading(section.title, width, section.detail if len(section.title + section.detail) + 4 < width else "")
    ]
    page += look.facts(section.facts, width)
    if section.rows:
        page += _table(section, width)
    for sentence, lines in section.items:
        page += look.prose(sentence, width, bullet=("· ", DIM))
        page += [wrapped for line in lines for wrapped in look.prose(line, width, DIM, ("  ", DIM))]
    return [*page, []]


def _sections(sections: Sequence[Section], width: int) -> Page:
    return [line for section in sections if section for line in _section(section, width)]


def measurements(report: Report, width: int) -> Page:
    """The main page: the headline, then a timeline or trtexec's times, and the slowest kernels or layers."""
    if (profiled := report.profiled) is None:
        return _invitation(width)
    found = profiled.diagnosis
    page = []
    page += look.facts(benchmarks.headline(report), width, _LABEL - 2)
    page += look.prose(report.stale_profile, width, look.SEVERITY["warning"]) if report.stale_profile else []
    if page:
        page.append([])
    if found and found.strip:
        page += _timeline(found.strip, bool(found.devices), width)
    if found is None:
        return page
    if found.log is None:
        return page + _top(found, report, width) if found.rows else page
    run = found.log.run
    if not run.passed:
        page += _sections([trtexec_runs.problems(found.findings)], width)
    page += _sections([trtexec_runs.times(run)], width)
    if found.rows:
        page += [*_top(found, report, width), []]
    page += _sections([trtexec_runs.memory(run), trtexec_runs.all_runs(found.log)], width)
    return page


def explanation(report: Report, width: int) -> Page:
    """The side page: causes, recommendations and the figures behind them."""
    sections = benchmarks.of_report(report, with_tables=False)
    found = report.profiled.diagnosis if report.profiled else None
    if found and found.log:
        on_main_page = (trtexec_runs.times(found.log.run), trtexec_runs.memory(found.log.run))
        sections = [section for section in sections if section not in on_main_page]
    else:
        # What to do about it comes before the figures behind it.
        sections.sort(key=lambda section: section.title not in ("Root causes", "Recommendations"))
    return _sections(sections, width)
