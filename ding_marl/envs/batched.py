"""The one interface through which the library steps environments: many copies, as arrays."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ding_marl.envs.players import Player
from ding_marl.envs.spec import EnvSpec
from ding_marl.envs.variants import Mixture
from ding_marl.errors import ConfigError


class Outcome(NamedTuple):
    """What one step of B copies came to. All of it is zero before each step."""

    reward: np.ndarray  # [B, N]
    shared: np.ndarray  # [B] the rewards are copies of one team reward, to be counted once
    terminated: np.ndarray  # [B, N]
    truncated: np.ndarray  # [B, N]
    done: np.ndarray  # [B]


class BatchedEnv(ABC):
    """`num_envs` copies of one environment, which write into `observed` and `outcome` in place.

    A copy never resets itself: after its last step `observed` holds the true final observation.
    """

    # Only under `env_manager.max_restarts`: [B] the copies whose last step crashed, and which need a reset.
    rebuilt_copies: np.ndarray | None = None

    def __init__(self, spec: EnvSpec, num_envs: int) -> None:
        self.spec = spec
        self.num_envs = num_envs
        self.observed = spec.allocate(num_envs)
        team = (num_envs, spec.agent_num)
        self.outcome = Outcome(
            reward=np.zeros(team),
            shared=np.zeros(num_envs, bool),
            terminated=np.zeros(team, bool),
            truncated=np.zeros(team, bool),
            done=np.zeros(num_envs, bool),
        )

    @abstractmethod
    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        """Begin an episode in each copy of `indices`. Its seed must decide all that is random in it."""

    @abstractmethod
    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray] | None:
        """Advance the copies where `active` [B] holds, with one [B, n, K] array of actions for each group.

        The others wait for a reset, so they may be advanced too; what they write is ignored.
        May return named numbers to log, each [B], with NaN where a copy has none.
        """

    def calm_steps(self) -> int:
        """How many steps surely follow, in every copy, in which nobody is absent and nothing ends."""
        return 0

    def step_calls(self, actions: Sequence[np.ndarray], active: np.ndarray) -> list[functools.partial] | None:
        """Calls of numba functions on arrays and numbers, which together take a calm step with no `info`.

        They are repeated on the same arrays, with no Python between. A subclass does not inherit them.
        """
        return None

    def set_variants(self, mixture: Mixture) -> None:
        """Episodes that begin from now on draw their arguments from `mixture`."""
        if mixture.variants != (None,):
            raise ConfigError(
                f"The copies of a {type(self).__name__} cannot change their arguments. Use a built-in "
                "env_manager, or remove the schedule and the scenarios."
            )

    def set_opponents(self, lineup: Any) -> None:  # noqa: B027
        """With `env.others=pool`: who plays the others in the episodes that begin from now on."""

    def native(self, index: int) -> tuple[Any, Any]:
        """The observations and infos of one copy, as a rule-based actor takes them."""
        observations, infos = {}, {}
        for agent, (number, member, place) in self.spec.places.items():
            if self.observed.acts[index, place]:
                vector, *images = (part[index, member].copy() for part in self.observed.obs[number])
                observations[agent] = (
                    vector if not images else images[0] if not vector.size else (vector, *images)
                )
                mask = self.observed.mask[number]
                infos[agent] = {} if mask is None else {"action_mask": mask[index, member].astype(np.int8)}
        return self.spec.in_language(observations), self.spec.in_language(infos)

    def own_observations(self, index: int) -> Mapping[Any, Any] | None:
        """Those of one copy by agent, as the environment gave them; None if it only has `observed`."""
        return None

    def controlled_by(self, name: str, agents: Sequence[Any]) -> Player:
        """The controller FILE.py:CLASS as a player of `agents`, beside the copies wherever they are."""
        from ding_marl.envs.controllers import ControllerPlayer, load_controller  # which import this

        return ControllerPlayer(load_controller(name), self, agents)

    def simulator(self, index: int) -> Any:
        """One copy as the user's factory made it, for a controller that asks for it."""
        raise ConfigError(
            "The controller asks for `env`, but this environment is batched, so no object is one copy of "
            "it. Let the controller work from its observations."
        )

    def render(self, index: int) -> np.ndarray | None:
        """One copy as an [H, W, 3] uint8 picture, or None if it cannot be drawn."""
        return None

    def state_dict(self) -> dict[str, Any] | None:
        """Arrays that restore every running episode, or None if that cannot be done."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} has a state_dict, so it needs a load_state_dict.")

    def close(self) -> None:  # noqa: B027
        """Release what the copies hold."""


def step_calls_of(
    env: BatchedEnv, actions: Sequence[np.ndarray], active: np.ndarray
) -> list[functools.partial] | None:
    """Those of its own class alone, since a subclass may step otherwise."""
    return env.step_calls(actions, active) if "step_calls" in vars(type(env)) else None


class BatchedWrapper(BatchedEnv):
    """Changes how `env` resets and steps. Its copies are still those of `env`."""

    def __init__(self, env: Any, spec: EnvSpec) -> None:
        super().__init__(spec, env.num_envs)
        self._env = env

    def set_variants(self, mixture: Mixture) -> None:
        self._env.set_variants(mixture)

    def native(self, index: int) -> tuple[Any, Any]:
        return self._env.native(index)

    def own_observations(self, index: int) -> Mapping[Any, Any] | None:
        return self._env.own_observations(index)

    def simulator(self, index: int) -> Any:
        return self._env.simulator(index)

    def render(self, index: int) -> np.ndarray | None:
        return self._env.render(index)

    def close(self) -> None:
        self._env.close()
