"""`ding-marl export`."""

from pathlib import Path
from typing import Annotated

import typer

from ding_marl.cli.shared import Env, Run, Which, results_only


def command(
    run: Run,
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[env.KEY=VALUE]...", help="Export it for this environment's team instead."),
    ] = None,
    which: Which = "best",
    env: Env = None,
) -> None:
    """Write a run's team as ONNX, with a standalone Python class beside it."""
    with results_only() as results:
        from ding_marl.deploy.export import export
        from ding_marl.training.loading import load_actor_with_imports

        if words or env:
            from ding_marl.config.files import parse_overrides
            from ding_marl.deploy.named_evaluation import named_options
            from ding_marl.training.seating import seated_in

            options, load = named_options(str(run), which, env, parse_overrides(words or []))
            actor = seated_in(load(), options)
        else:
            actor = load_actor_with_imports(run, which)
        written = export(actor, file)
        print(
            f"Exported the {which} team. On random inputs, ONNX Runtime and PyTorch differ by at most "
            f"{written.difference:.1g}.\n{written.graph}\n{written.script}",
            file=results,
        )
