"""`haoline compare`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from haoline_analysis import HaolineError, Scenario
from haoline_analysis.jobs.request import Request
from haoline_tui.cli import options, output


@click.command("compare")
@click.argument("models", type=options.PATH, nargs=-1, required=True)
@click.option("--baseline", metavar="MODEL", help="Which of them the others are measured against. Default: the first.")
@options.scenario
@click.option(
    "--profile", "profiles", type=options.PATH, multiple=True, metavar="FILE", help="One for each engine, in order."
)
@click.option(
    "--eval-metrics", type=options.PATH, multiple=True, metavar="FILE", help="Measured accuracy and speed. Repeatable."
)
@click.option(
    "--accuracy-metric", metavar="NAME", help="Which eval metric stands for accuracy. For an error, NAME:lower."
)
@click.option(
    "--run", "run_them", is_flag=True, help="Run ONNX variants on the same inputs, and compare their outputs."
)
@click.option(
    "--inputs", type=options.PATH, metavar="FILE", help="With --run, an .npz of inputs. Default: seeded random data."
)
@click.option("--fail-on", multiple=True, metavar="RULE", help="Exit 1 if it holds: weight_increase=10%, 'snr<20'...")
@options.redact_names
@options.targets
@options.reports
def command(
    models: Sequence[Path],
    baseline: str | None,
    scenario: Scenario,
    profiles: Sequence[Path],
    eval_metrics: Sequence[Path],
    accuracy_metric: str | None,
    run_them: bool,
    inputs: Path | None,
    fail_on: Sequence[str],
    redact_names: bool,
    targets: output.Targets,
    out_html: Path | None,
    layer_csv: Path | None,
    assets_dir: Path | None,
) -> int:
    """Show what changed between variants of a model. A report saved with --out-json can stand for one."""
    from haoline_analysis.compare import gates
    from haoline_analysis.exports import charts, comparisons, html, png, tables
    from haoline_analysis.exports.verdicts import with_verdicts
    from haoline_analysis.gates import judge_all
    from haoline_analysis.jobs.compare import compare_files

    if len(models) < 2:
        raise HaolineError("compare needs two models or more. Name another.")
    if inputs and not run_them:
        raise HaolineError("--inputs is for --run. Add that.")
    rules = gates.parse_gates(fail_on)
    if not run_them and any(rule.needs_run for rule in rules):
        raise HaolineError("A gate on the SNR needs the models' outputs. Add --run.")
    output.check_targets([*targets.paths, out_html, layer_csv], [*models, *profiles, *eval_metrics, inputs])
    found = compare_files(
        models,
        Request(scenario, redact_names=redact_names),
        baseline=baseline,
        profiles=profiles,
        eval_metrics=eval_metrics,
        accuracy_metric=accuracy_metric,
        run=run_them,
        inputs=inputs,
    )
    verdicts = judge_all(rules, lambda rule: gates.judge(rule, found))
    drawn = list(charts.of_comparison(found))
    images = png.write_assets(drawn, assets_dir, targets.markdown) if assets_dir else {}
    document = with_verdicts(comparisons.describe(found, drawn), verdicts)
    output.save(out_html, lambda: html.render(document))
    output.save(layer_csv, lambda: tables.of_comparison(found, verdicts))
    targets.deliver(lambda: output.with_gates(comparisons.to_document(found), verdicts), lambda: document, images)
    return output.verdicts(verdicts)
