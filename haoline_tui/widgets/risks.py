"""The Risks tab."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import Vertical

from haoline_analysis import Report
from haoline_analysis.report import Finding
from haoline_tui.views import look
from haoline_tui.views.details import node_links
from haoline_tui.widgets.explore import Details
from haoline_tui.widgets.lines import Hints, Pager, RowList
from haoline_tui.widgets.tab import Tab


class RiskList(RowList):
    HINTS: ClassVar[Hints] = [("j/k", "move"), ("enter", "show in the tree")]
    empty = "No rule fired for this scenario."

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.findings = report.risks

    @property
    def finding(self) -> Finding | None:
        return self.findings[self.cursor] if self.cursor < len(self.findings) else None

    def count(self) -> int:
        return len(self.findings)

    def header(self) -> look.Line:
        return [("Severity  Finding", look.DIM)]

    def row(self, index: int) -> look.Line:
        finding = self.findings[index]
        return [
            (f"{finding.severity:10}", look.SEVERITY[finding.severity]),
            (look.fit(finding.title, self.width - 10), ""),
        ]

    def action_choose(self) -> None:
        if self.finding and self.finding.nodes:
            self.post_message(Pager.Followed(self.finding.nodes[0]))


class RisksTab(Tab):
    TITLE = "Risks"

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.list = RiskList(report)
        self.details = Details(lambda width, _: self._page(width))

    def compose(self) -> ComposeResult:
        yield self.list
        with Vertical(classes="side"):
            yield self.details

    def _page(self, width: int) -> look.Page:
        if (finding := self.list.finding) is None:
            return []
        nodes = node_links(self.report, finding.nodes, width)
        return [
            *look.prose(finding.title, width, look.BOLD),
            [(str(finding.severity), look.SEVERITY[finding.severity]), (f" · {finding.id}", look.DIM)],
            *look.prose(finding.description, width),
            [],
            look.heading("Fix", width),
            *look.prose(finding.recommendation, width),
            *([[], look.heading("Nodes", width), *nodes] if nodes else []),
        ]

    def on_row_list_moved(self) -> None:
        self.details.redraw(rewind=True)

    def refresh_report(self) -> None:
        before, self.list.findings = self.list.finding, self.report.risks
        self.list.redraw(next((n for n, f in enumerate(self.report.risks) if before and f.id == before.id), None))

    def clipping(self) -> tuple[str, str]:
        if self.list.finding is None:
            return super().clipping()
        return "this finding", "\n".join(map(look.plain, self._page(120))) + "\n"
