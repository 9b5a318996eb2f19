"""One-step cooperative games, given by a table of the team's payoff for each joint action."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.compiled import check_actions
from ding_marl.errors import ConfigError


class MatrixGame(BatchedEnv):
    """`payoff` has an axis for each agent. There is nothing to observe but a constant."""

    def __init__(self, num_envs: int, payoff: Any) -> None:
        try:
            self._payoff = np.array(payoff, float)
        except (TypeError, ValueError):
            self._payoff = np.array([])
        if self._payoff.ndim == 0 or self._payoff.size == 0 or not np.isfinite(self._payoff).all():
            raise ConfigError(
                f"env.kwargs.payoff must be a table of numbers such as [[8, 0], [0, 4]], got {payoff!r}."
            )
        actions = {f"agent_{i}": spaces.Discrete(size) for i, size in enumerate(self._payoff.shape)}
        super().__init__(
            EnvSpec.from_spaces(dict.fromkeys(actions, spaces.Box(0, 1, (1,))), actions, time_limit=1),
            num_envs,
        )

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        for parts in self.observed.obs:
            parts[0][indices] = 1

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        chosen = [
            check_actions([theirs], (self.num_envs, group.size, 1), group.action.choices)
            for group, theirs in zip(self.spec.groups, actions)
        ]
        places = (self.spec.places[agent] for agent in self.spec.description["env_agents"])
        joint = tuple(chosen[number][:, member, 0] for number, member, _ in places)
        self.outcome.reward[:] = self._payoff[joint][:, None]
        self.outcome.shared[:] = self.outcome.done[:] = True

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """An episode is one step, so there is nothing to restore."""


def climbing(num_envs: int) -> MatrixGame:
    """Claus and Boutilier, 1998."""
    return MatrixGame(num_envs, [[11, -30, 0], [-30, 7, 0], [0, 6, 5]])


def penalty(num_envs: int, k: float = -100) -> MatrixGame:
    """Claus and Boutilier, 1998."""
    if isinstance(k, bool) or not isinstance(k, numbers.Real) or not -np.inf < float(k) <= 0:
        raise ConfigError(f"env.kwargs.k is a penalty, so it must be a number of 0 or less; got {k!r}.")
    return MatrixGame(num_envs, [[k, 0, 10], [0, 2, 0], [10, 0, k]])


def non_monotonic(num_envs: int) -> MatrixGame:
    """Son et al., 2019."""
    return MatrixGame(num_envs, [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]])
