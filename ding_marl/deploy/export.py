"""Writing a team as an .onnx file with a standalone .py beside it."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ding_marl.deploy.export_script import is_unedited_script, make_script
from ding_marl.errors import ConfigError, import_extra, notice
from ding_marl.exploration import EpsilonGreedy, GaussianNoise, Sampling, SoftQ, SquashedSampling
from ding_marl.model.backend import torch_threads
from ding_marl.model.build import UserModel
from ding_marl.model.precision import in_float32
from ding_marl.policy import Actor
from ding_marl.runs.files import replacing, require_output, write_text
from ding_marl.runs.folder import PathLike
from ding_marl.training.loading import load_actor


@dataclass(frozen=True)
class Exported:
    graph: Path
    script: Path
    difference: float  # the largest between the graph and the actor, relative to an array's size


def export(
    actor_or_run: Actor | PathLike, path: PathLike, which: str | int = "best", model: UserModel | None = None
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


@in_float32
def export_actor(actor: Actor, path: Path) -> Exported:
    """Nothing is written, or replaced, unless the graph passes its check."""
    script = _script_beside(path)
    for package in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(package, "export")
    if torch.__version__ < "2.10":
        raise ConfigError(
            f"Export needs PyTorch 2.10 or later, and this is {torch.__version__}. Upgrade it; the run need "
            "not be trained again."
        )
    from ding_marl.deploy.export_graph import check_graph, make_graph  # needs those packages

    acting = actor.network
    about = {
        "spec": actor.spec.description,
        "memory_size": acting.memory_size,
        "last_action_size": acting.action_size,
        "autoregressive": acting.autoregressive,
    }
    graph = make_graph(acting, {"team": json.dumps(about)})
    with replacing(path) as draft:
        draft.write_bytes(graph)
        difference = check_graph(draft, acting)
        team = {"graph": about, "exploration": _describe_exploration(actor), "sampled": actor.sampled}
        write_text(script, make_script(team))
    if actor.sampled:
        notice(
            f"This team draws its actions, which '{script.name}' does. The graph's own actions are greedy."
        )
    if not script.stem.isidentifier():
        notice(
            f"`import` cannot name '{script.name}'. Rename both files, to letters, digits and underscores."
        )
    return Exported(path, script, difference)


def _script_beside(path: Path) -> Path:
    require_output(path, ".onnx")
    script = path.with_suffix(".py")
    if path.suffix != ".onnx":
        raise ConfigError(f"'{script.name}' would not find '{path.name}'. Write .onnx in lower case.")
    if script.stem in {*sys.stdlib_module_names, "numpy", "onnx", "onnxruntime"}:
        raise ConfigError(
            f"'{script.name}' would hide Python's module '{script.stem}'. Use a name such as team.onnx."
        )
    try:
        replaceable = not script.exists() or is_unedited_script(script.read_text(encoding="utf-8"))
    except (OSError, UnicodeError):
        replaceable = False
    if not replaceable:
        raise ConfigError(
            f"Export would replace '{script}', which it did not write or which has been edited since. "
            "Move that file, or choose another name for the .onnx file."
        )
    return script


def _describe_exploration(actor: Actor) -> dict[str, Any]:
    """By exact type, because a subclass may draw differently."""
    exploration: Any = actor.exploration
    if type(exploration) is EpsilonGreedy:
        return {"epsilon": exploration.metrics(actor.env_step)["epsilon"]}
    if type(exploration) in (Sampling, SoftQ, SquashedSampling):
        return {"temperature": exploration.temperature, "squashed": type(exploration) is SquashedSampling}
    if type(exploration) is GaussianNoise:
        return {"sigma": exploration.sigma, "warmup": max(exploration.warmup - actor.env_step, 0)}
    name = type(exploration).__name__
    notice(
        f"The exploration {name} is not exported, so the exported Actor acts only with deterministic=True."
    )
    return {"custom": name}
