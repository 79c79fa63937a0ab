"""The prompt: a template, and a digest of the Report whose size does not depend on the model's."""

from __future__ import annotations

import json
from dataclasses import dataclass
from importlib import resources
from string import Template
from typing import Any

from haoline_analysis import Finding, Report
from haoline_analysis.base import text
from haoline_analysis.blocks.tree import Block, Item
from haoline_analysis.exports import outline
from haoline_llm.topic import Topic

_LONGEST_TEXT = 240
_LONGEST_NAME = 60
_LONGEST_QUESTION = 1000
_MOST_BLOCKS = 14
_MOST_OPS = 5
_MOST_RISKS = 8
_MOST_ASSUMPTIONS = 8


@dataclass(frozen=True)
class LlmPrompt:
    system: str
    user: str
    digest: str

    def __str__(self) -> str:
        return f"[system]\n{self.system}\n[user]\n{self.user}"


def _cut(value: str, limit: int = _LONGEST_TEXT) -> str:
    return value if len(value) <= limit else value[: limit - 1] + "…"


def _facts(rows: outline.Facts) -> list[str]:
    return [_cut(f"{label}: {value}") for label, value in rows]


def item_facts(report: Report, item: Item) -> str:
    figures = {"parameters": "parameters", "flops": "FLOPs", "time_ms": "measured" if report.measured else "estimated"}
    parts = [f"{outline.figure(report, name, item, 'at least ')} {unit}" for name, unit in figures.items()]
    return f"{', '.join(parts)}, {text.percent(report.share('time_ms', item))} of the time"


def _item(report: Report, item: Item) -> str:
    if isinstance(item, Block):
        name = text.repeated(item.path.removesuffix("[]"), item.repeats)
    else:
        name = report.model.name_of(item)
    kind = _cut(outline.kind_of(report, item), _LONGEST_NAME)
    return f"{_cut(name, _LONGEST_NAME)}{f' ({kind})' if kind else ''}: {item_facts(report, item)}"


def _finding(report: Report, finding: Finding) -> dict[str, str]:
    fields = {"severity": finding.severity, "title": finding.title, "evidence": finding.description}
    fields |= {"at_stake": finding.stake or "", "fix": finding.recommendation, "triage": report.decision(finding).state}
    return {key: _cut(str(value)) for key, value in fields.items() if value}


def _selected(report: Report, selected: Item | Finding) -> Any:
    if isinstance(selected, Finding):
        return _finding(report, selected)
    children: list[Item] = []
    if isinstance(selected, Block):
        children = selected.children[: 1 if selected.repeats > 1 else _MOST_BLOCKS]
    bound = report.estimate.bound_of(report.model.tree.nodes(selected))
    return {"item": _item(report, selected), "bound": bound, "parts": [_item(report, child) for child in children]}


def digest(report: Report, topic: Topic) -> dict[str, Any]:
    found: dict[str, Any] = {
        "file": _cut(text.clean(report.model.graph.title), _LONGEST_NAME),
        "format": outline.heading(report),
        # No metadata: it is free text, where exporters leave paths and user names.
        "model": _facts(outline.total_facts(report) + outline.structure_facts(report, 3)),
        "scenario": _cut(outline.scenario_line(report)),
        "estimate": _facts(
            outline.estimate_facts(report) + outline.measured_facts(report) + outline.profile_facts(report)
        ),
        "main_blocks": [_item(report, line.item) for line in outline.main_blocks(report, _MOST_BLOCKS)],
        "time_by_op": [
            f"{_cut(s.op, _LONGEST_NAME)} ×{s.count}: {text.duration(s.time_ms)}" for s in report.by_op[:_MOST_OPS]
        ],
        "risk_count": outline.risk_counts(report),
        "risks": [_finding(report, finding) for finding in report.risks[:_MOST_RISKS]],
        "assumptions": [_cut(note.anonymous().prose) for note in report.notes[:_MOST_ASSUMPTIONS]],
    }
    return found if topic.selected is None else found | {"selected": _selected(report, topic.selected)}


def build_prompt(report: Report, topic: Topic) -> LlmPrompt:
    def template(name: str) -> Template:
        return Template((resources.files("haoline_prompts") / f"{name}.txt").read_text(encoding="utf-8"))

    data = json.dumps(digest(report, topic), indent=0, ensure_ascii=False)
    # No name can close the tag that marks it as data.
    fenced = data.replace("<", "\\u003c").replace("\\u003c1%", "<1%")
    user = template(topic.template).substitute(report=fenced, question=_cut(topic.question, _LONGEST_QUESTION))
    return LlmPrompt(template("system").template, user, data)
