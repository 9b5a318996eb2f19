"""The final table: as rows, as text, as CSV and as LaTeX."""

import csv
import io
import re
from typing import Any

from ding_marl.studies.report import captions
from ding_marl.studies.report.comparison import SECONDS, STEPS, Comparison, Section

HEADINGS = ("rank", "config", "runs", "final IQM", "95% interval", "best IQM", "steps", "time")
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "#$%&_{}"}
    | {each: f"{{{each}}}" for each in "[]*"}  # at the start of a row, they would belong to the line break
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def table_rows(comparison: Comparison) -> list[dict[str, Any]]:
    return [row for section in comparison.tables for row in section_rows(section, comparison.metric)]


def section_rows(section: Section, metric: str) -> list[dict[str, Any]]:
    scores = [float(entry.final.value) for entry in section.entries]
    return [
        {
            "task": section.task,
            "rank": scores.index(score) + 1,  # equal scores share a rank
            "label": entry.label,
            "reference": entry.reference,
            "runs": len(entry.runs),
            "metric": section.metric or metric,
            "final": score,
            "low": None if entry.final.low is None else float(entry.final.low),
            "high": None if entry.final.high is None else float(entry.final.high),
            "best": entry.best,
            "env_step": entry.mean_of_last(STEPS),
            "wall_seconds": entry.mean_of_last(SECONDS),
            "only_range": entry.is_range,
        }
        for entry, score in zip(section.entries, scores)
    ]


def cells(row: dict[str, Any]) -> list[str]:
    """A row in words, under HEADINGS."""
    return [
        str(row["rank"]),
        row["label"],
        "reference" if row["reference"] else str(row["runs"]),
        show_number(row["final"]),
        "-"
        if row["low"] is None
        else f"{show_number(row['low'])} to {show_number(row['high'])}" + " (range)" * row["only_range"],
        show_number(row["best"]),
        "-" if row["env_step"] is None else f"{row['env_step']:,.0f}",
        "-" if row["wall_seconds"] is None else _show_seconds(row["wall_seconds"]),
    ]


def show_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:#.4g}"


def time_unit(seconds: float) -> tuple[str, int]:
    """The unit that suits this duration, and its length in seconds."""
    return ("s", 1) if seconds < 180 else ("min", 60) if seconds < 3 * 3600 else ("h", 3600)


def to_text(comparison: Comparison) -> str:
    from rich.console import Console  # here, since every run imports this file
    from rich.table import Table
    from rich.text import Text

    blocks = []
    for section in comparison.tables:
        table, text = Table(box=None, pad_edge=False), io.StringIO()
        for heading in HEADINGS:
            table.add_column(heading, justify="left" if heading == "config" else "right")
        for row in section_rows(section, comparison.metric):
            table.add_row(*map(Text, cells(row)))  # Text, so that brackets in a name are not read as markup
        Console(file=text, width=1000, color_system=None, force_jupyter=False).print(table)
        lines = [f"{section.task}: {section.metric or comparison.metric}", text.getvalue().rstrip()]
        blocks.append("\n".join(lines + captions.of_improvements(comparison, section)))
    return "\n\n".join(blocks)


def to_latex(comparison: Comparison) -> str:
    """A table for each task, which needs the package booktabs."""
    blocks = []
    for section in comparison.tables:
        words = [f"{section.task}.", captions.of_scores(comparison, section)]
        caption = " ".join(words + captions.of_improvements(comparison, section))
        rows = [HEADINGS, *map(cells, section_rows(section, comparison.metric))]
        heading, *body = (
            " & ".join(
                [_latex(row[1]), *(re.sub(r"(?<!\w)-(?=\d)", "$-$", _latex(cell)) for cell in row[2:5])]
            )
            + r" \\"
            for row in rows
        )
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{_latex(caption)}}}", r"\begin{tabular}{lrrr}"]
        lines += [r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def _latex(text: str) -> str:
    return text.translate(_LATEX)


def to_csv(comparison: Comparison) -> str:
    rows, text = table_rows(comparison), io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows({column: _as_text(cell) for column, cell in row.items()} for row in rows)
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    """A CSV cell that a spreadsheet will not run as a formula."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
        else cell
    )


def _show_seconds(seconds: float) -> str:
    unit, length = time_unit(seconds)
    return f"{seconds / length:.1f} {unit}"
