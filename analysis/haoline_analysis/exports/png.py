"""Charts as PNG files, for a Markdown card."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from haoline_analysis.base import files
from haoline_analysis.base.errors import HaolineError, install_advice
from haoline_analysis.exports.charts import Bars, Chart

_COLOUR = "#0c7c8c"


def _draw(chart: Chart, axes: Any) -> None:
    axes.set_title(chart.title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    if isinstance(chart, Bars):
        labels, values, shown = zip(*chart.bars, strict=True)
        axes.bar_label(
            axes.barh(range(len(values)), values, color=_COLOUR, tick_label=[name[-30:] for name in labels]),
            shown,
            padding=3,
        )
        axes.set(xticks=[], xlim=(0, 1.2 * max(values)))
        axes.invert_yaxis()
        return
    axes.set(
        xlabel=chart.axes[0],
        ylabel=chart.axes[1],
        xscale="log" if chart.log[0] else "linear",
        yscale="log" if chart.log[1] else "linear",
    )
    axes.plot([x for x, _ in chart.line], [y for _, y in chart.line], color=_COLOUR)
    for x, y, name in chart.points:
        axes.plot(x, y, "o", color=_COLOUR, markersize=7 if name else 4)
        axes.annotate(name[-30:], (x, y), (5, 7), textcoords="offset points")


def write_assets(charts: Sequence[Chart], folder: Path, card: Path | None) -> dict[str, str]:
    """Write a PNG file for each chart. Gives their addresses from where the card is, by the charts' names."""
    try:
        import matplotlib
        from matplotlib.figure import Figure

        folder.mkdir(parents=True, exist_ok=True)
    except ImportError:
        raise HaolineError(f"--assets-dir needs matplotlib. {install_advice('plots')}") from None
    except OSError as error:
        raise HaolineError(f"Cannot make {folder}: {error.strerror}. Choose a writable folder.") from None
    links = {}
    for chart in charts:
        # A name is text, not TeX, and may have glyphs that the font lacks.
        with (
            matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            figure = Figure(figsize=(6, 3.4), layout="constrained")
            image = io.BytesIO()
            axes = figure.subplots()
            _draw(chart, axes)
            for axis, is_log in zip((axes.xaxis, axes.yaxis), getattr(chart, "log", ()), strict=False):
                if is_log:
                    axis.set_major_formatter("{x:g}")
                    axis.set_minor_formatter("")
            figure.savefig(image, format="png", dpi=120)
        files.write_output(path := folder / f"{chart.name}.png", image.getvalue())
        links[chart.name] = quote(os.path.relpath(path, card.parent if card else Path()))
    return links
