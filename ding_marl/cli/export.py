"""`ding-marl export`."""

from pathlib import Path
from typing import Annotated

import typer

from ding_marl.cli.shared import Run, Which, results_only


def command(
    run: Run, file: Annotated[Path, typer.Argument(metavar="FILE.onnx")], which: Which = "best"
) -> None:
    """Write a run's team as ONNX, with a standalone Python class beside it."""
    with results_only() as results:
        from ding_marl.deploy.export import export
        from ding_marl.training.loading import load_actor_with_imports

        written = export(load_actor_with_imports(run, which), file)
        print(
            f"Exported the {which} team. On random inputs, ONNX Runtime and PyTorch differ by at most "
            f"{written.difference:.1g}.\n{written.graph}\n{written.script}",
            file=results,
        )
