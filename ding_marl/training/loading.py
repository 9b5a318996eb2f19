"""Reading a team back from its run folder. No code that the folder names is run."""

from typing import Any

import numpy as np
import torch

from ding_marl.config.files import parse_yaml
from ding_marl.envs import EnvSpec
from ding_marl.envs.options import EnvOptions
from ding_marl.errors import ConfigError, notice
from ding_marl.model.build import UserModel
from ding_marl.model.precision import in_float32
from ding_marl.policy import Actor
from ding_marl.policy.base import load_weights
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.runs.checkpoint import DamagedCheckpoint, read_checkpoint
from ding_marl.runs.folder import PathLike, RunFolder
from ding_marl.training.config import Config


@in_float32
def load_actor(run: PathLike, which: str = "best", model: UserModel | None = None) -> Actor:
    """The team of a run: the one that scored "best" in evaluation, or the "latest".

    A run that was given a `model` needs it again; a module's weights are overwritten.
    """
    header, team = read_team(RunFolder.existing(run), which)
    require_again(header, model=model)
    values = parse_yaml(header["config"])
    try:
        options = Config.parse({"policy": values["policy"] | {"cuda": False, "device": None}}).policy
    except ConfigError as error:
        if not values["import_names"]:
            raise
        raise ConfigError(
            f"{error}\nThe run imported {values['import_names']}; load_actor does not. Import them first."
        ) from None
    env_options = EnvOptions.parse(values["env"])
    with torch.random.fork_rng(
        devices=[]
    ):  # building draws initial weights, which must not shift the caller's stream
        policy = POLICY_REGISTRY.get(options.type)(
            EnvSpec(header["spec"]), options, env_options, model, np.random.SeedSequence(0)
        )
    load_weights(policy.acting, team["weights"])
    policy.env_step = team["env_step"]
    return policy.actor()


def read_team(folder: RunFolder, which: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A checkpoint's header, and the acting weights."""
    if which not in ("best", "latest"):
        raise ConfigError(f"Unknown checkpoint '{which}'. Choose best or latest.")
    if which == "best" and folder.best.exists():
        try:
            state = read_checkpoint(folder.best)
            return state["header"], state["team"]
        except DamagedCheckpoint as error:
            notice(f"{error} Using the copy in the latest checkpoint.")
    state = folder.load_latest(["header", "team", "best"])
    if which == "best" and state["best"] is None:
        notice("This run has not been evaluated yet, so its latest team stands in for the best.")
    return state["header"], (which == "best" and state["best"]) or state["team"]


def require_again(header: dict[str, Any], **given: Any) -> None:
    """Refuse if the run was started with one of these arguments, and it is now missing."""
    for name, value in given.items():
        if value is None and name in header["given"]:
            other = " To score it from the command line, give --env." if name == "env_fn" else ""
            raise ConfigError(
                f"This run was started from Python with `{name}`, or with objects in its place, which a run "
                f"folder cannot record. From Python, pass `{name}=` again.{other}"
            )
