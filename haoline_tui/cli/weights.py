"""`haoline weights`."""

from __future__ import annotations

from pathlib import Path

import click

from haoline_analysis import HaolineError, Scenario
from haoline_tui.cli import options, output
from haoline_tui.request import Request

_SCHEMES = ["fp16", "bf16", *(f"{name}{way}" for name in ("fp8", "int8", "int4") for way in ("", "_channel"))]


@click.command("weights")
@click.argument("model", type=options.PATH)
@click.option("--rank-by", type=click.Choice(_SCHEMES, False), default="int8_channel", show_default=True)
@click.option(
    "--top", type=click.IntRange(1), default=15, show_default=True, help="Tensors to print. JSON has them all."
)
@click.option(
    "--prune",
    type=click.FloatRange(0, 1, max_open=True),
    default=0,
    help="What if this share of each matrix were zero.",
)
@click.option(
    "--try", "recipe", metavar="fp16|int8|prune=0.5", help="Write that variant beside an ONNX model, and measure it."
)
@click.option(
    "--inputs", type=options.PATH, metavar="FILE", help="With --try, an .npz of inputs. Default: seeded random data."
)
@options.scenario
@click.option("--redact-names", is_flag=True, help="Replace the names of layers and tensors.")
@options.outputs
@options.ascii_only
def command(
    model: Path,
    rank_by: str,
    top: int,
    prune: float,
    recipe: str | None,
    inputs: Path | None,
    scenario: Scenario,
    redact_names: bool,
    as_json: bool,
    out_json: Path | None,
    out_md: Path | None,
    ascii_only: bool,
) -> None:
    """Read the weights' values: ranges, outliers, sparsity, and the error that quantizing would add."""
    from haoline_analysis.exports import comparisons, markdown, surveys
    from haoline_analysis.weights.survey import survey
    from haoline_tui.cli import summary

    if recipe is None and (inputs or scenario != Scenario()):
        raise HaolineError("--inputs and the scenario flags are for --try. Add that, or drop them.")
    output.check_targets([out_json, out_md], [model, inputs])
    request = Request(scenario, redact_names=redact_names)
    report = request.report(model)
    if recipe is not None:
        from haoline_analysis.compare.comparison import compare
        from haoline_analysis.formats.onnx.variants import agreement, write_variant
        from haoline_tui.variants import load_variants

        output.note(f"Wrote {(variant := write_variant(report, recipe))}")
        variants, reports = load_variants([model, variant], request)
        found, runs = compare(variants), agreement(reports, inputs)
        document, page, parts = (
            comparisons.to_document(found, runs),
            comparisons.to_markdown(found, runs),
            summary.comparison_summary(found, runs),
        )
    else:
        with output.progress("Reading weights") as advance:
            read = survey(report.model, None, rank_by, prune, advance)
        header, rows = surveys.table(read, top)
        tables = [
            markdown.table(["Fact", "Value"], surveys.facts(read), 2),
            surveys.LEGEND,
            markdown.table(header, rows, 2),
        ]
        document, page = surveys.to_document(read), "\n\n".join(["# Weights", *tables]) + "\n"
        parts = iter(
            [
                summary.facts(surveys.facts(read)),
                summary.title(f"Worst first, by {rank_by}"),
                summary.table(header, rows, (0, 1, len(header) - 1)),
                f"\n  {surveys.LEGEND}",
            ]
        )
    output.save(out_json, lambda: output.dumps(document))
    output.save(out_md, lambda: page)
    if as_json:
        output.write(output.dumps(document))
    else:
        output.show(parts, ascii_only or request.settings["ascii"])
