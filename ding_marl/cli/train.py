"""`ding-marl train`."""

from pathlib import Path
from typing import Annotated

import typer

from ding_marl.cli.shared import (
    ConfigWords,
    Env,
    MaxEnvStep,
    PolicyName,
    config_from,
    outcome,
    results_only,
    typed_value,
)


def command(
    words: ConfigWords = None,
    env: Env = None,
    policy: PolicyName = None,
    seed: Annotated[int | None, typer.Option(help="Default: the config's, or 0.")] = None,
    max_env_step: MaxEnvStep = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="N", help="A budget in wall-clock time, in place of the config's.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder. Default: a new one under runs/.")
    ] = None,
) -> None:
    """Train a team from a config, or from just --env."""
    with results_only() as results:
        config = config_from(words, env, policy, max_minutes=minutes, max_env_step=typed_value(max_env_step))
        from ding_marl.training.serial import serial_pipeline

        trained = serial_pipeline(config.as_given(), seed, out_dir=out)
        print(outcome(trained.run_dir), file=results)
