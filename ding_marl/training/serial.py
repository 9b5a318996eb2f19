"""A whole run in one call."""

from collections.abc import Sequence

from ding_marl.middleware.stages import Stage
from ding_marl.model.build import UserModel
from ding_marl.policy import Policy
from ding_marl.runs.folder import PathLike
from ding_marl.training.config import ConfigSource
from ding_marl.training.trainer import EnvFn, Trainer


def serial_pipeline(
    input_cfg: ConfigSource,
    seed: int | None = None,
    *,
    model: UserModel | None = None,
    env_fn: EnvFn | None = None,
    stages: Sequence[Stage] = (),
    max_env_step: int | None = None,
    max_train_iter: int | None = None,
    out_dir: PathLike | None = None,
) -> Policy:
    """Train a team, and return its policy. An argument left at None takes the config's value.

    `input_cfg` is a zoo name, a file's path, a mapping, or the pair (main_config, create_config).
    `env_fn` makes one environment from `env.kwargs`. `model` is a module, or a function of the
    environment's spec that returns one. `stages` are called with the Context in each iteration, just
    before the logger.
    """
    return Trainer(
        input_cfg,
        seed,
        model=model,
        env_fn=env_fn,
        stages=stages,
        max_env_step=max_env_step,
        max_train_iter=max_train_iter,
        out_dir=out_dir,
    ).run()


def resume(
    run: PathLike,
    max_env_step: int | None = None,
    model: UserModel | None = None,
    env_fn: EnvFn | None = None,
    *,
    stages: Sequence[Stage] = (),
    max_train_iter: int | None = None,
) -> Policy:
    """Continue a run from its latest checkpoint, to its own budget or to a larger one.

    If its list of stages was edited, each of `stages` goes back to its place, and what was removed stays out.
    """
    return Trainer.resume(
        run, max_env_step, model, env_fn, stages=stages, max_train_iter=max_train_iter
    ).run()
