"""The opening of an exchange: a template, and a digest of the Report whose size does not depend on the model's."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from dataclasses import replace
from importlib import resources
from string import Template

from haoline_analysis import Finding, Report
from haoline_analysis.exports import outline
from haoline_llm.tools import structure
from haoline_llm.tools.results import Result, bounded, cut
from haoline_llm.topic import Topic

LONGEST_QUESTION = 4000


@functools.cache
def template(name: str) -> str:
    """Read one of the files in prompts/."""
    return (resources.files("haoline_prompts") / f"{name}.txt").read_text(encoding="utf-8")


def without_paths(result: Result, reports: Iterable[Report]) -> Result:
    """Take the models' folders out of a result, and their file names too where those are redacted."""
    hidden = []
    for report in reports:
        path = report.model.original.graph.path
        hidden += [f"{folder}/" for folder in (path.absolute().parent, path.parent) if folder.name]
        if report.model.is_redacted and path.suffix:
            hidden.append(path.name)
    if not hidden:
        return result
    pattern = re.compile(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, hidden))})+")
    facts = [replace(f, label=pattern.sub("", f.label), value=pattern.sub("", f.value)) for f in result.facts]
    return replace(result, about=pattern.sub("", result.about), facts=facts)


def digests(report: Report, topic: Topic) -> list[Result]:
    """Give the overview, and the facts of what is selected, if anything is."""
    found = [structure.overview_of(report)]
    about = f"the selected item, under {outline.scenario_line(report)}"
    if isinstance(topic.selected, Finding):
        found.append(bounded(about, structure.finding_facts(report, topic.selected)))
    elif topic.selected is not None:
        found.append(bounded(about, structure.item_facts(report, topic.selected)))
    return found


def opening(topic: Topic, results: dict[int, Result]) -> str:
    """Write the user's message: the results that the LLM has not yet seen, and what is asked."""
    reports = [f"<report>\n{result.as_sent(number)}\n</report>\n" for number, result in results.items()]
    request = Template(template(topic.template)).substitute(question=cut(topic.question, LONGEST_QUESTION))
    return "\n".join([*reports, request.strip()])
