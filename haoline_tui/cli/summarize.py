"""`haoline summarize`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from haoline_analysis import HaolineError
from haoline_analysis.exports.json_text import dumps
from haoline_analysis.jobs.request import Request
from haoline_tui.cli import options, output


@click.command("summarize")
@click.argument("model", type=options.PATH)
@options.request
@options.llm
@click.option("--audience", type=click.Choice(["engineer", "manager"], False), default="engineer", show_default=True)
@click.option("--ask", "question", metavar="QUESTION", default="", help="Ask the LLM about the model instead.")
@click.option("--show-prompt", is_flag=True, help="Print exactly what would be sent, and send nothing.")
@click.option("--refresh", is_flag=True, help="Ask again, though an answer is cached.")
@options.outputs
def command(
    model: Path,
    request: Request,
    audience: str,
    question: str,
    show_prompt: bool,
    refresh: bool,
    as_json: bool,
    out_json: Path | None,
    out_md: Path | None,
) -> None:
    """Describe a model in plain language. Nothing is sent unless an LLM is named.

    --out-md writes a model card: the summary with the metrics, scenario, risks and triage state.
    """
    import asyncio

    from haoline_llm import summary as summaries
    from haoline_llm.digest import build_prompt
    from haoline_llm.providers import configured_endpoint
    from haoline_llm.topic import Topic

    endpoint = configured_endpoint(request.settings)
    topic = Topic(audience, question=question.strip())
    is_flag = request.settings["llm.model"] and request.settings.origin("llm.model") == "default"
    if show_prompt and (as_json or out_json or out_md):
        raise HaolineError("--show-prompt prints only the prompt. Drop the output flags.")
    if endpoint is None and not show_prompt and (topic.question or refresh or is_flag):
        raise HaolineError("--ask, --refresh and --llm-model need an LLM. Name one with --llm or --llm-base-url.")
    output.check_targets([out_json, out_md], [model, *request.inputs(model)])
    report = request.report(model)
    if show_prompt:
        output.write(str(build_prompt(report, topic)))
        return
    shown = ""

    def stream(partial: summaries.Summary) -> None:
        """Whole lines only, since a mark may still be added to the last one."""
        nonlocal shown
        lines = partial.text.rpartition("\n")[0]
        if sys.stdout.isatty() and not as_json and lines.startswith(shown):
            output.write(output.encodable(lines[len(shown) :]))
            shown = lines

    if endpoint:
        summary = asyncio.run(summaries.summarize(report, topic, endpoint, refresh, stream))
    else:
        summary = summaries.offline(report, topic)
    document = {
        "schema_version": 1,
        "summary": summary.text,
        "source": "llm" if summary.endpoint else "offline",
        "llm": summary.endpoint and {"provider": summary.endpoint.provider, "model": summary.endpoint.model},
        "cached": summary.cached,
        "unverified_figures": summary.unverified,
        "problem": summary.problem,
    }
    rest = summary.text[len(shown) :] if summary.text.startswith(shown) else f"\n\n{summary.text}"
    if summary.problem:
        output.complain(f"{summary.problem} This is the offline summary instead.")
    output.write(dumps(document) if as_json else output.encodable(f"{rest}\n\n{summary.origin}\n"))
    output.save(out_json, lambda: dumps(document))
    output.save(out_md, lambda: summaries.model_card(report, summary))
