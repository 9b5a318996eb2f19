"""A trained team, as its user's environment sees it."""

from typing import Any

import numpy as np

from ding_marl.data import Observed
from ding_marl.envs.options import EnvOptions
from ding_marl.errors import ConfigError
from ding_marl.exploration import Exploration
from ding_marl.policy.acting import ActingNetwork, NetworkPlayer


class Actor:
    """Takes observations and gives actions in the environment's own language. It needs no environment."""

    def __init__(
        self,
        acting: ActingNetwork,
        exploration: Exploration,
        env_options: EnvOptions,
        env_step: int,
        sampled: bool = False,
    ) -> None:
        self.network = acting.eval()
        self.spec = acting.spec
        self.model: Any = None  # its run's `model=`, which a run in env.others may need too
        self.options: Any = None  # its policy's, from which networks for another team can be built
        self.has_own_model = False
        self.env_options = env_options  # how its environment was set up, for `evaluate`
        self.env_step = env_step  # how long it had trained
        self.sampled = sampled  # it draws its actions unless told otherwise, as its run scored it
        self.exploration, self._greedy = exploration, Exploration()
        self._player = NetworkPlayer(acting, 1, seed=None)
        self._player.env_step = env_step

    @property
    def memory(self) -> np.ndarray:
        """[1, N, M] each agent's recurrent state."""
        return self._player.memory

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. `seed` fixes any draws of `act`."""
        self._player.reset(np.arange(1))
        if seed is not None:
            self._player.rng = np.random.default_rng(seed)

    def forget(self, *agents: Any) -> None:
        """Clear the memory of agents that respawn within an episode, as training does."""
        try:
            self.memory[0, self.spec.places_of(agents)] = 0
        except ValueError as error:
            raise ConfigError(f"{error}.") from None

    def act(self, observations: Any, infos: Any = None, deterministic: bool | None = None) -> Any:
        """Actions for the agents in `observations`: a dict by agent, a tuple, or a single agent's value.

        `infos` is needed only if the environment puts its action masks there. `deterministic` chooses
        between the best actions and draws as in training. By default it is true unless `sampled` is.
        """
        try:
            obs, masks, acts = self.spec.encode(observations, infos)
        except ValueError as error:
            raise ConfigError(f"{error}.") from None
        draws = self.sampled if deterministic is None else not deterministic
        self._player.exploration = self.exploration if draws else self._greedy
        return self.spec.decode(self._player.act(Observed(obs, masks, [], acts, acts, None)), acts)
