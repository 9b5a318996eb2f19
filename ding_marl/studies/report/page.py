"""The report as one web page, with no script and nothing to fetch."""

from typing import Any

import jinja2

from ding_marl.studies.report import captions
from ding_marl.studies.report.comparison import Comparison, Section
from ding_marl.studies.report.estimates import RESAMPLES
from ding_marl.studies.report.figures import aggregate_svg, panel_svg, panels, pens
from ding_marl.studies.report.reading import Run
from ding_marl.studies.report.settings import differing, printable, show_value
from ding_marl.studies.report.tables import HEADINGS, cells, section_rows, show_number
from ding_marl.studies.report.template import TEMPLATE


def to_html(comparison: Comparison, title: str | None) -> str:
    engine = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return engine.from_string(TEMPLATE).render(
        title=title or "Training report",
        comparison=comparison,
        notes=map(printable, comparison.notes),
        sections=[_section(comparison, section) for section in comparison.tables],
        runs=[_run_cells(run, comparison.metric) for run in comparison.runs],
        trained=sum(not run.reference for run in comparison.runs),
        pens=pens(comparison),
        headings=HEADINGS,
        caption=captions.of_curves(comparison),
        resamples=f"{RESAMPLES:,}",
    )


def _section(comparison: Comparison, section: Section) -> dict[str, Any]:
    rows = section_rows(section, comparison.metric)
    ends = [row[key] for row in rows for key in ("low", "final", "high") if row[key] is not None]
    span = max(ends) - min(ends)

    def percent(value: float | None) -> float | None:
        return None if value is None else round(100 * (value - min(ends)) / span if span else 50, 1)

    trained = [entry for entry in section.entries if not entry.reference]
    is_task = any(section is each for each in comparison.sections)
    return {
        "task": section.task,
        "overall": section is comparison.overall,
        "plots": [
            (f"{metric} against {against}", panel_svg(comparison, section, metric, against))
            for metric, against in (panels(comparison) if trained and is_task else ())
        ],
        "aggregate": aggregate_svg(comparison, section) if section is comparison.overall else "",
        "captions": [captions.of_scores(comparison, section), *captions.of_improvements(comparison, section)],
        "rows": [
            {"cells": cells(row), "label": row["label"]}
            | {key: percent(row[key]) for key in ("low", "final", "high")}
            for row in rows
        ],
        "trained": [entry.label for entry in trained],
        "settings": _settings([entry.settings for entry in trained if is_task]),
    }


def _settings(configs: list[dict[str, Any]]) -> dict[str, list[tuple[str, list[str | None]]]]:
    """The keys that differ, in two lists."""
    parts: dict[str, list[tuple[str, list[str | None]]]] = {"shared": [], "own": []}
    for key in differing(configs):
        values = [show_value(config[key]) if key in config else None for config in configs]
        # An algorithm's own options are many, and say little unless two configs disagree on one.
        only_its_own = key.startswith("policy.") and None in values and len(set(values)) == 2
        parts["own" if only_its_own else "shared"].append((printable(key), values))
    return parts


def _status(run: Run) -> str:
    if run.reference:
        return "reference"
    return "finished" if run.finished else "crashed" if run.crashed else "unfinished"


def _run_cells(run: Run, metric: str) -> list[str]:
    steps, values = run.series(metric)
    return [
        printable(str(run.path)),
        _status(run),
        str(run.seed),
        f"{steps[-1]:,.0f}" if len(steps) and not run.reference else "-",
        show_number(values[-1] if len(values) else None),
    ]
