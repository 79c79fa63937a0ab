"""What the user asked to see, and the one way from there to a Report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from haoline_analysis import Scenario
from haoline_analysis.settings import Settings, load_settings

if TYPE_CHECKING:
    from haoline_analysis import Report


@dataclass(frozen=True)
class Request:
    scenario: Scenario = field(default_factory=Scenario)
    profile: Path | None = None
    settings: Settings = field(default_factory=load_settings)

    def report(self, path: Path, progress: Callable[[str], object] = lambda stage: None) -> Report:
        from haoline_analysis import analyze, load

        model = load(path, progress=progress)
        progress("Estimating")
        return analyze(model, self.settings.fill(self.scenario, model), profile=self.profile, settings=self.settings)
