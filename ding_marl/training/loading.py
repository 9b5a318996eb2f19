"""Reading a team back from its run folder. `load_actor` runs no code that the folder names."""

from collections.abc import Callable, Mapping
from typing import Any

from ding_marl.config.imports import load_module
from ding_marl.envs import EnvSpec
from ding_marl.envs.options import EnvOptions
from ding_marl.errors import ConfigError, notice
from ding_marl.model.build import UserModel
from ding_marl.model.precision import in_float32
from ding_marl.policy import Actor
from ding_marl.policy.base import load_weights
from ding_marl.runs.checkpoint import DamagedCheckpoint, read_checkpoint
from ding_marl.runs.folder import NoCheckpoint, PathLike, RunFolder
from ding_marl.training.moving import announce_code, with_mended_paths
from ding_marl.training.schema import PolicyOnly
from ding_marl.training.seating import build_policy, options_to_play, seated_in


@in_float32
def load_actor(
    run: PathLike,
    which: str | int = "best",
    model: UserModel | None = None,
    *,
    env_fn: Callable[..., Any] | str | None = None,
    env_options: Mapping[str, Any] | None = None,
) -> Actor:
    """The team of a run: the one that scored "best" in evaluation, the "latest", or one kept at a step.

    A run that was given a `model` needs it again; a module's weights are overwritten. With `env_fn`, and
    any `env_options`, both as in `evaluate`, the same weights are seated for that environment's team.
    """
    folder = RunFolder.existing(run)
    header, team = read_team(folder, which)
    actor = build_actor(header, with_mended_paths(folder, header), team, model)
    if env_fn is None:
        if env_options is not None:
            raise ConfigError("`env_options` say how to make `env_fn`'s environment. Give that too.")
        return actor
    return seated_in(actor, options_to_play(actor, env_fn, env_options), env_fn, model)


@in_float32
def load_actor_with_imports(run: PathLike, which: str) -> Actor:
    """Imports the run's `import_names`, but only if its policy names a part that is not registered."""
    folder = RunFolder.existing(run)
    header, team = read_team(folder, which)
    values = with_mended_paths(folder, header)
    try:
        PolicyOnly.parse({"policy": values["policy"]})
    except ConfigError:
        announce_code(folder, {"import_names": values["import_names"]})
        for name in values["import_names"]:
            load_module(name)
    return build_actor(header, values, team, None)


def build_actor(
    header: dict[str, Any], values: dict[str, Any], team: dict[str, Any], model: UserModel | None
) -> Actor:
    """`values` are the run's config."""
    require_again(header, model=model)
    try:
        options = PolicyOnly.parse({"policy": values["policy"] | {"cuda": False, "device": None}}).policy
    except ConfigError as error:
        if not values["import_names"]:
            raise
        raise ConfigError(
            f"{error}\nThe run imported {values['import_names']}; load_actor does not. Import them first."
        ) from None
    env_options = EnvOptions.parse(values["env"])
    policy = build_policy(EnvSpec(header["spec"]), options, env_options, model)
    load_weights(policy.acting, team["weights"])
    policy.env_step, policy.plays_sampled = team["env_step"], team.get("sampled", False)
    return policy.actor()


def read_team(folder: RunFolder, which: str | int) -> tuple[dict[str, Any], dict[str, Any]]:
    """A checkpoint's header, and the acting weights."""
    if which not in ("best", "latest"):
        if str(which) not in (steps := [str(step) for step in folder.kept_steps()]):
            kept = f", or one of the steps {', '.join(steps)}" if steps else ""
            raise ConfigError(f"Unknown checkpoint '{which}'. Choose best or latest{kept}.")
        state = read_checkpoint(folder.kept(int(which)))
        return state["header"], state["team"]
    best = folder.load_best() if which == "best" else None
    if best is not None:
        return best["header"], best["team"]
    try:
        state = folder.load_latest(["header", "team", "best"])
    except (NoCheckpoint, DamagedCheckpoint):
        if which == "best" or (best := folder.load_best()) is None:
            raise
        notice(f"The run has no whole checkpoint. Using its best team, from step {_step(best['team'])}.")
        return best["header"], best["team"]
    team = state["team"]
    if which == "best" and state["best"] is not None:
        team = state["best"]
        notice(
            f"'{folder.best}' is missing or damaged. Using the checkpoint's best, from step {_step(team)}."
        )
    elif which == "best":
        notice(f"This run has no evaluated team, so its latest stands in, from step {_step(team)}.")
    elif (best := folder.load_best()) is not None and best["team"]["env_step"] > team["env_step"]:
        notice(
            f"The latest checkpoint is from step {_step(team)}. The best team is later, from step "
            f"{_step(best['team'])}."
        )
    elif not team["env_step"]:
        notice(f"The latest team is from step {_step(team)}.")
    return state["header"], team


def _step(team: dict[str, Any]) -> str:
    return f"{team['env_step']:,}" if team["env_step"] else "0, before any training"


def require_again(header: dict[str, Any], **given: Any) -> None:
    """Refuse if the run was started with one of these arguments, and it is now missing."""
    for name, value in given.items():
        if value is None and name in header["given"]:
            other = " To score it from the command line, give --env." if name == "env_fn" else ""
            raise ConfigError(
                f"This run was started from Python with `{name}`, or with objects in its place, which a run "
                f"folder cannot record. From Python, pass `{name}=` again.{other}"
            )
