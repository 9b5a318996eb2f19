"""Learning curves, drawn with matplotlib. pyplot is not used, so no display or global figure is involved."""

import io
import itertools
import math
import textwrap
import warnings
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from ding_marl.studies.report import captions
from ding_marl.studies.report.comparison import RETURN, SECONDS, STEPS, Comparison, Section
from ding_marl.studies.report.tables import time_unit

# Okabe and Ito's colours, which colour-blind readers can tell apart, and two more.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b52ab", "#8c5a3c")
_CURVE_DASHES = ((), (6, 1.5), (1, 1.2), (5, 1.5, 1, 1.5))
_GREYS = ("#30363d", "#7d8590")
_REFERENCE_DASHES = ((4, 2.5), (1, 2), (7, 2, 1, 2))
_LOOK: Any = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa4af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "xtick.color": "#57606a",
    "ytick.color": "#57606a",
    "svg.fonttype": "none",  # text stays text, which the browser draws in any script
    "svg.hashsalt": "ding-marl",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


class Pen(NamedTuple):
    colour: str
    dashes: tuple[float, ...]

    def line(self, width: float) -> dict[str, Any]:
        return dict(color=self.colour, linestyle=(0, self.dashes) if self.dashes else "-", linewidth=width)


def pens(comparison: Comparison) -> dict[str, Pen]:
    """By label. They follow the alphabet, so that a config keeps its colour when the ranking changes."""
    curves = itertools.cycle(Pen(colour, dashes) for dashes in _CURVE_DASHES for colour in _COLOURS)
    lines = map(Pen, itertools.cycle(_GREYS), itertools.cycle(_REFERENCE_DASHES))
    labels = {entry.label: entry.reference for section in comparison.sections for entry in section.entries}
    return {label: next(lines if labels[label] else curves) for label in sorted(labels)}


def whole_figure(comparison: Comparison, title: str | None) -> Figure:
    """A row for each task, with its panels and a legend; then one for all tasks together, and a caption."""
    layouts = [_legend_layout(section) for section in comparison.sections]
    heights = [3.6 + 0.22 * lines for _, lines in layouts]
    words = captions.of_curves(comparison)
    if (overall := comparison.overall) is not None:
        heights.append(1.3 + 0.3 * len(overall.entries))
        words += f" In the last row: {captions.of_scores(comparison, overall)}"
    caption = textwrap.wrap(words, 150)
    heights.append(0.1 + 0.18 * len(caption))
    with matplotlib.rc_context(_LOOK):
        figure = Figure(
            figsize=(12 if comparison.training_metric else 10, sum(heights)), layout="constrained"
        )
        *rows, foot = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        foot.text(0.01, 0.9, "\n".join(caption), va="top", size=9, color=_GREYS[0])
        if overall is not None:
            _draw_aggregate(rows[-1].subplots(1, 2), comparison, overall)
            rows[-1].suptitle(overall.task)
        for row, section, (columns, _) in zip(rows, comparison.sections, layouts):
            kinds = panels(comparison)
            for axes, kind in zip(
                row.subplots(1, len(kinds), sharey=True, gridspec_kw={"wspace": 0.05}), kinds
            ):
                _draw(axes, comparison, section, *kind)
                if kind[1] == SECONDS:
                    axes.set_ylabel("")
            if title is None or len(rows) > 1:
                row.suptitle(textwrap.fill(section.task, 100))
            handles = [Line2D([], [], **pens(comparison)[entry.label].line(1.8)) for entry in section.entries]
            legend = row.legend(
                handles, ["-"] * len(handles), loc="outside lower center", ncols=columns, frameon=False
            )
            # Set afterwards, because matplotlib drops a label that starts with an underscore.
            for text, entry in zip(legend.get_texts(), section.entries):
                text.set_text(entry.label if len(entry.label) <= 110 else f"{entry.label[:107]}...")
        if title is not None:
            figure.suptitle(title, fontweight="bold")
    return figure


def panels(comparison: Comparison) -> list[tuple[str, str]]:
    """Each one's metric, and what that is plotted against."""
    training = [(comparison.training_metric, STEPS)] if comparison.training_metric else []
    return [(comparison.metric, STEPS), (comparison.metric, SECONDS), *training]


def panel_svg(comparison: Comparison, section: Section, metric: str, against: str) -> str:
    """One plot, as an element for a web page."""
    with matplotlib.rc_context(_LOOK):
        figure = Figure(figsize=(5.4, 3.6), layout="constrained")
        _draw(figure.subplots(), comparison, section, metric, against)
    return _element(figure)


def aggregate_svg(comparison: Comparison, overall: Section) -> str:
    with matplotlib.rc_context(_LOOK):
        figure = Figure(figsize=(10, 0.9 + 0.3 * len(overall.entries)), layout="constrained")
        _draw_aggregate(figure.subplots(1, 2), comparison, overall)
    return _element(figure)


def _element(figure: Figure) -> str:
    svg = encode(figure, "svg").decode()
    return svg[svg.index("<svg") :]


def encode(figure: Figure, kind: str) -> bytes:
    data = io.BytesIO()
    undated = {"svg": dict.fromkeys(("Date", "Creator", "Format", "Type")), "pdf": {"CreationDate": None}}
    with matplotlib.rc_context(_LOOK), warnings.catch_warnings():
        if kind == "svg":  # the viewer's fonts draw it
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(data, format=kind, dpi=200, metadata=undated.get(kind))
    return data.getvalue()


def _legend_layout(section: Section) -> tuple[int, int]:
    """Its columns and lines."""
    longest = max(len(entry.label) for entry in section.entries)
    columns = min(max(120 // (longest + 8), 1), len(section.entries))
    return columns, math.ceil(len(section.entries) / columns)


def _draw(axes: Axes, comparison: Comparison, section: Section, metric: str, against: str) -> None:
    pen_of = pens(comparison)
    curves = [
        (pen_of[entry.label], *curve)
        for entry in section.entries
        if not entry.reference and (curve := entry.curve(metric, against))
    ]
    unit, length = time_unit(max((x[-1] for _, x, _ in curves), default=0)) if against == SECONDS else ("", 1)
    for pen, x, (value, low, high) in reversed(curves):  # the best on top
        axes.plot(x / length, value, marker="o" if len(x) == 1 else "", **pen.line(1.8))
        if low is not None and high is not None:
            if len(x) == 1:
                axes.vlines(x / length, low, high, color=pen.colour)
            else:
                axes.fill_between(x / length, low, high, color=pen.colour, alpha=0.16, linewidth=0)
    for entry in section.entries:
        if entry.reference:
            axes.axhline(float(entry.final.value), zorder=1.9, **pen_of[entry.label].line(1.2))
    for team, label, dashes in (("random", "random team", (1, 1)), ("teacher", "teacher", (4, 2))):
        if (score := section.reference_score(comparison.metric, team)) is not None:
            axes.axhline(score, zorder=1.9, **Pen(_GREYS[1], dashes).line(1))
            place = axes.get_yaxis_transform()
            axes.text(1, score, label, transform=place, ha="right", va="bottom", color=_GREYS[1], size=8)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    if against == STEPS:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("Environment steps" if against == STEPS else f"Training time ({unit})")
    axes.set_ylabel({RETURN: "Evaluation return", "train/mean_return": "Training return"}.get(metric, metric))


def _draw_aggregate(both: Any, comparison: Comparison, overall: Section) -> None:
    """Each config's score over all tasks, and the chance that the leader beats it."""
    pen_of, labels = pens(comparison), [entry.label for entry in overall.entries]
    chances = overall.improvements(comparison.sign)
    estimates = [(entry, entry.final) for entry in overall.entries], [each[1:] for each in chances]
    for axes, points in zip(both, estimates):
        for entry, (value, low, high) in points:
            place, colour = labels.index(entry.label), pen_of[entry.label].colour
            axes.plot(value, place, "o", color=colour)
            if low is not None:
                axes.hlines(place, low, high, color=colour, alpha=0.3, linewidth=8)
        axes.set(xlim=(-0.03, 1.03), ylim=(len(labels) - 0.5, -0.5), yticks=[])
    both[0].set_yticks(range(len(labels)), [label[:40] for label in labels])
    both[0].set_xlabel("Normalised score (IQM)")
    both[1].axvline(0.5, **Pen(_GREYS[1], (1, 1)).line(1))
    both[1].set_xlabel(
        f"Probability that {chances[0][0].label[:40] if chances else 'the leader'} does better"
    )
