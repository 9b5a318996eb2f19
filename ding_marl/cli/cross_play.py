"""`ding-marl cross-play`."""

import dataclasses
import json
from typing import Annotated

import typer

from ding_marl.cli.shared import Env, Which, results_only
from ding_marl.errors import ConfigError


def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run folders of one task.")],
    side: Annotated[
        list[str] | None,
        typer.Option(metavar="AGENT", help="Whom a row's run plays. Repeatable. Default: the first half."),
    ] = None,
    env: Env = None,
    which: Which = "best",
    episodes: int = 100,
    seed: Annotated[int, typer.Option(help="Chooses the episodes.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Score teams that are half of one run and half of another, in the first run's environment."""
    with results_only() as results:
        if len(runs) < 2:
            raise ConfigError("Give two or more run folders.")
        from ding_marl.deploy.cross_play import cross_play_in
        from ding_marl.deploy.named_evaluation import named_options

        options, loaders = zip(*(named_options(run, which, env, {}) for run in runs))
        table = cross_play_in([load() for load in loaders], options[0], None, episodes, seed, side)
        as_data = {"runs": runs} | dataclasses.asdict(table)
        print(json.dumps(as_data) if as_json else table.in_words(runs), file=results)
