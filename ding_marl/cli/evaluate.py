"""`ding-marl eval`."""

from pathlib import Path
from typing import Annotated

import typer

from ding_marl.cli.shared import Env, Which, results_only, split_words


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN] [env.KEY=VALUE]...", help="A run folder, then overrides."),
    ] = None,
    actor: Annotated[
        str | None, typer.Option(metavar="random|FILE.py:CLASS", help="Score this in place of a run.")
    ] = None,
    env: Env = None,
    which: Which = "best",
    episodes: int = 100,
    seed: Annotated[int, typer.Option(help="Chooses the episodes.")] = 0,
    sample: Annotated[
        bool | None,
        typer.Option(
            "--sample/--greedy", help="Draw actions, or take the best. Default: as the run scored it."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record the first episode, as .gif or .mp4.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write each step's actions, rewards and info.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the score, as a reference line for `report`.")
    ] = None,
) -> None:
    """Score a run's team, or a random or rule-based one."""
    with results_only() as results:
        run, overrides = split_words(words)
        from ding_marl.deploy.named_evaluation import run_eval

        print(
            run_eval(run, actor, env, overrides, which, episodes, seed, video, trace, out, as_json, sample),
            file=results,
        )
