"""What the user asked to see, and the one way from there to a Report."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from haoline_analysis import Scenario
from haoline_analysis.config.settings import Settings, load_settings
from haoline_analysis.formats.discovery import SUFFIXES, opens_as_one
from haoline_analysis.formats.options import Options

if TYPE_CHECKING:
    from haoline_analysis import Report
    from haoline_analysis.config.triage import TriageFile

# Front ends do not import formats, so what they need of it to make a request comes through here.
__all__ = ["SUFFIXES", "Options", "Request", "opens_as_one"]


@dataclass(frozen=True)
class Request:
    scenario: Scenario = field(default_factory=Scenario)
    profile: Path | None = None
    settings: Settings = field(default_factory=load_settings)
    rules: Sequence[Path] = ()
    triage: Path | None = None
    redact_names: bool = False
    options: Options = field(default_factory=Options)
    provider: str | None = None  # for a benchmark from the explorer
    allow_code: bool = False

    def triage_file(self, path: Path) -> TriageFile:
        from haoline_analysis.config.triage import TriageFile

        return TriageFile(path, self.triage)

    def inputs(self, path: Path) -> list[Path | None]:
        """The files, beside the model, that no output may replace."""
        return [self.profile, self.triage_file(path).path, *self.rules, self.options.source, self.options.compiler_log]

    def report(self, path: Path, progress: Callable[[str], object] = lambda stage: None) -> Report:
        from haoline_analysis import analyze, formats
        from haoline_analysis.api import load_file
        from haoline_analysis.structure.redaction import input_alias

        model = load_file(path, replace(self.options, sizes=self.scenario), progress)
        profile = self.profile or formats.profile_beside(model.graph)
        model = model.redacted() if self.redact_names or self.settings["redact_names"] else model
        progress("Estimating")
        scenario = self.scenario
        triage = self.triage_file(path).read(model.is_redacted)
        if model.is_redacted:
            aliases = {port.name: input_alias(n) for n, port in enumerate(model.original.graph.inputs)}
            scenario = replace(
                scenario, shapes={aliases.get(name, name): dims for name, dims in scenario.shapes.items()}
            )
        return analyze(
            model,
            self.settings.fill(scenario, model),
            profile=profile,
            rules=[*filter(None, [self.settings["rules"]]), *self.rules],
            triage=triage,
            settings=self.settings,
        )
