"""`ding-marl record`."""

from pathlib import Path
from typing import Annotated

import typer

from ding_marl.cli.shared import Env, results_only, split_words


def command(
    actor: Annotated[str, typer.Option(metavar="random|FILE.py:CLASS|RUN", help="Who plays.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, for `teacher.data`.")],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[env.KEY=VALUE]...", help="Overrides.")
    ] = None,
    env: Env = None,
    episodes: int = 100,
    seed: Annotated[int, typer.Option(help="Chooses the episodes.")] = 0,
) -> None:
    """Save the episodes of any actor, for a run to learn from."""
    with results_only() as results:
        stray, overrides = split_words(words)
        from ding_marl.deploy.named_evaluation import run_record

        print(run_record(actor, env, stray, overrides, episodes, seed, out), file=results)
