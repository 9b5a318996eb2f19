"""`ding-marl sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from ding_marl.cli.shared import Env, MaxEnvStep, results_only, typed_value
from ding_marl.errors import RunError


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the runs and the report.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CONFIG]... [KEY=V1,V2]...", help="Zoo names or files, then the grid."),
    ] = None,
    env: Env = None,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME,NAME", help="The algorithms to compare.")
    ] = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="0,1,2", help="Or a range, 0-4. Default: each config's own.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="How many runs train at once. Default: 1, or with --ray all that fit."
        ),
    ] = None,
    max_env_step: MaxEnvStep = None,
    ray: Annotated[
        bool, typer.Option("--ray", help="Train on Ray Tune: at RAY_ADDRESS, or on a private instance.")
    ] = False,
    trials: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="With --ray: let Optuna try N points of KEY=LOW..HIGH and KEY=log:LOW..HIGH."
        ),
    ] = None,
) -> None:
    """Train configs, times a grid, times seeds, and rank them. Run it again to do what is unfinished."""
    with results_only() as results:
        from ding_marl.studies.sweep.words import parse_seeds, parse_sweep

        configs, grid = parse_sweep(words or [], env, policy)
        chosen = None if seeds is None else parse_seeds(seeds)
        from ding_marl.studies.sweep import api

        budget = typed_value(max_env_step)
        done = api.sweep(
            configs, grid, chosen, out_dir=out, jobs=jobs, max_env_step=budget, ray=ray, trials=trials
        )
        print(done, file=results, flush=True)
        if done.failed:
            raise RunError(
                f"{len(done.failed)} of {len(done.runs)} runs failed. Each one's train.log says why; "
                "the same command tries them again."
            )
