"""Opening a run's teacher."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ding_marl.data import Observed
from ding_marl.envs import BatchedEnv
from ding_marl.envs.controllers import load_controller, names_a_controller
from ding_marl.envs.legality import illegal, within_bounds
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.players import Player
from ding_marl.errors import ConfigError, RunError
from ding_marl.middleware import Teacher
from ding_marl.policy.acting import NetworkPlayer
from ding_marl.training.loading import load_actor
from ding_marl.training.seating import seated_if_needed

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer


def open_teacher(trainer: "Trainer", resumed: bool) -> Teacher:
    options: Any = trainer.config.teacher
    # Nothing here may hold the Trainer, which is closed when it is let go.
    env = options.actor and trainer.training_envs.env
    return Teacher(
        trainer, options, functools.partial(_advisor, options.actor, env, trainer.config.env), resumed
    )


def _advisor(name: str, env: BatchedEnv, options: EnvOptions) -> Player:
    if names_a_controller(name):
        load_controller(name)  # so that a wrong name is refused here, and not by a worker
        return _Checked(env.controlled_by(name, env.spec.agents), env)
    try:
        actor = seated_if_needed(load_actor(name), env.spec, options.model_copy(update={"team": None}))
    except ConfigError as error:
        raise ConfigError(f"teacher.actor is neither FILE.py:CLASS nor a run that fits. {error}") from None
    if [group.agents for group in actor.spec.groups] != [group.agents for group in env.spec.groups]:
        raise ConfigError(
            f"The run '{name}' plays {actor.spec.agents}, but this team is {env.spec.agents}. Use "
            "`ding-marl record` and teacher.data."
        )
    player = _WithinBounds(actor.network, env.num_envs, actor.exploration if actor.sampled else None)
    player.env_step = actor.env_step
    return player


class _WithinBounds(NetworkPlayer):
    """Advises what the environment would do with a draw, which a pupil behind tanh can reach."""

    def act(self, observed: Observed) -> list[np.ndarray]:
        actions = super().act(observed)
        return [within_bounds(group.action, each) for group, each in zip(self.acting.spec.groups, actions)]


class _Checked:
    def __init__(self, player: Player, env: BatchedEnv) -> None:
        self._player, self._spec = player, env.spec
        self._seeds = np.zeros(env.num_envs, np.int64)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._seeds[indices] = seeds
        self._player.reset(indices, seeds)

    def forget(self, agents: np.ndarray) -> None:
        self._player.forget(agents)

    def act(self, observed: Observed) -> list[np.ndarray]:
        actions = self._player.act(observed)
        for group, action, mask in zip(self._spec.groups, actions, observed.mask):
            for copy, member in np.argwhere(
                illegal(group.action, action, mask) & observed.acts[:, group.span]
            ):
                raise RunError(
                    f"At step {observed.clock[copy]} of the episode with seed {self._seeds[copy]}, the "
                    f"teacher gave agent {group.agents[member]!r} an action that its mask or its bounds "
                    f"forbid: {action[copy, member].tolist()}, with choices counted from 0 and bounds scaled "
                    "to 1. Mend the teacher."
                )
        return actions
