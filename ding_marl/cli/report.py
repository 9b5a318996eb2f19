"""`ding-marl report`."""

from pathlib import Path
from typing import Annotated

import typer

from ding_marl.cli.shared import results_only


def command(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run folders, or folders with runs under them.")
    ],
    out: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help=".html, .pdf, .png, .svg, .csv, .tex, or .json for marl-eval. Repeatable."
        ),
    ] = None,
    metric: Annotated[str, typer.Option(metavar="KEY", help="A key of metrics.jsonl.")] = "eval/mean_return",
    lower_is_better: Annotated[
        bool, typer.Option("--lower-is-better", help="Rank the lowest first.")
    ] = False,
    label: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a curve. Repeatable.")
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="Of the page or figure.")] = None,
) -> None:
    """Compare runs over their seeds: print a ranked table, and write a page, figures or data."""
    with results_only() as results:
        from ding_marl.studies.report import api

        labels = api.labels_from_words(runs, label) if label else None
        made = api.report(
            runs, out or [], metric=metric, lower_is_better=lower_is_better, labels=labels, title=title
        )
        print(made, *(f"Wrote {file}" for file in out or []), sep="\n", file=results)
