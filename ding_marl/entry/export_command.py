"""`ding-marl export`, and the same from Python."""

import os
from pathlib import Path

import torch

from ding_marl.entry.loading import load_actor
from ding_marl.entry.process import torch_threads
from ding_marl.errors import ConfigError
from ding_marl.model.build import UserModel
from ding_marl.policy import Actor
from ding_marl.runs.export import Exported, export_actor
from ding_marl.runs.folder import PathLike


def export(
    actor_or_run: Actor | PathLike, path: PathLike, which: str = "best", model: UserModel | None = None
) -> Exported:
    """Write a team to `path`, an .onnx file, and a standalone `Actor` to the .py file of the same name.

    For a run folder, `which` and `model` are as in `load_actor`.
    """
    if isinstance(actor_or_run, str | os.PathLike):
        actor = load_actor(actor_or_run, which, model)
    elif not isinstance(actor_or_run, Actor):
        raise ConfigError(
            f"Cannot export a {type(actor_or_run).__name__}. Give a run folder, or a trained actor from "
            "load_actor() or policy.actor()."
        )
    elif which != "best" or model is not None:
        raise ConfigError("`which` and `model` load a team from a run folder. With an actor, leave them out.")
    else:
        actor = actor_or_run
    with torch_threads(1), torch.inference_mode(False):
        return export_actor(actor, Path(path))


def run_export(run: Path, file: Path, which: str) -> str:
    written = export(run, file, which)
    return (
        f"Exported the {which} team. On random inputs, ONNX Runtime and PyTorch differ by at most "
        f"{written.difference:.1g}.\n{written.graph}\n{written.script}"
    )
