"""`haoline compare`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from haoline_analysis import HaolineError, Scenario
from haoline_analysis.jobs.request import Request
from haoline_tui.cli import options, output


def _baseline_first(paths: Sequence[Path], baseline: str | None) -> list[int]:
    named = [
        n
        for n, path in enumerate(paths)
        if baseline in (None, str(path), path.name, path.stem) or Path(baseline or "") == path
    ]
    if not named:
        raise HaolineError(f"--baseline {baseline} is none of the models named. Give its path or file name.")
    return [named[0], *(n for n in range(len(paths)) if n != named[0])]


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
@click.option(
    "--fail-on", multiple=True, metavar="RULE", help="Exit 1 if it holds: weight_increase=10%, new_risk_signals..."
)
@click.option("--redact-names", is_flag=True, help="Replace the names of files, nodes, blocks and tensors.")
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
    from haoline_analysis.compare import comparison, gates
    from haoline_analysis.exports import charts, comparisons, html, png, tables
    from haoline_analysis.formats.eval_metrics import read_metrics
    from haoline_analysis.formats.onnx.variants import agreement
    from haoline_analysis.gates import judge_all
    from haoline_analysis.jobs.compare import load_variants
    from haoline_tui.cli.summary import comparison_summary

    if len(models) < 2 or (inputs and not run_them):
        raise HaolineError(
            "--inputs is for --run. Add that." if len(models) > 1 else "compare needs two models or more. Name another."
        )
    rules, order = gates.parse_gates(fail_on), _baseline_first(models, baseline)
    output.check_targets([*targets.paths, out_html, layer_csv], [*models, *profiles, *eval_metrics, inputs])
    records = [read_metrics(path) for path in eval_metrics]
    # Files that are given one for each model keep to their model.
    profiles = [profiles[n] for n in order] if len(profiles) == len(models) else profiles
    records = [records[n] for n in order] if len(records) == len(models) else records
    request = Request(scenario, redact_names=redact_names)
    variants, reports = load_variants([models[n] for n in order], request, profiles)
    found = comparison.compare(comparison.with_metrics(variants, records), accuracy_metric)
    runs = agreement(reports, inputs) if run_them else []
    verdicts = judge_all(rules, lambda rule: gates.judge(rule, found))
    drawn = list(charts.of_comparison(found)) if out_html or assets_dir else []
    images = png.write_assets(drawn, assets_dir, targets.markdown) if assets_dir else ""
    output.save(out_html, lambda: html.of_comparison(found, drawn, runs))
    output.save(layer_csv, lambda: tables.of_comparison(found))
    targets.deliver(
        lambda: comparisons.to_document(found, runs) | ({"gates": list(map(asdict, verdicts))} if rules else {}),
        lambda: comparisons.to_markdown(found, runs) + images,
        lambda: comparison_summary(found, runs),
    )
    return output.verdicts(verdicts)
