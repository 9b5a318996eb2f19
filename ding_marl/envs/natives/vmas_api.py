"""VMAS's own batched environment."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_marl.envs.adapters.base import lineage
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.natives import arrays
from ding_marl.envs.notes import Notes
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.spaces import children
from ding_marl.envs.spec import EnvSpec
from ding_marl.errors import ConfigError

_MOST_SEEDED_SINGLY = 64


class VmasEnvs(BatchedEnv):
    title = "VMAS"

    def __init__(self, env: Any, num_envs: int, options: EnvOptions, notes: Notes) -> None:
        self._env, self._agents = env, [agent.name for agent in env.agents]
        if len(set(self._agents)) < len(self._agents):
            raise ConfigError(f"The scenario's agents are {self._agents}. Give each a name of its own.")
        spaces = (self._by_agent(children(space)) for space in (env.observation_space, env.action_space))
        super().__init__(
            EnvSpec.from_spaces(*spaces, time_limit=env.max_steps, **options.reading_of_spaces()), num_envs
        )
        env.terminated_truncated = True  # otherwise a timeout looks like the task's real end

    @staticmethod
    def fits(env: Any) -> bool:
        return "vmas.Environment" in lineage(env)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        env = self._env
        if len(indices) == self.num_envs > _MOST_SEEDED_SINGLY:  # one by one would cost more than the steps
            env.reset(seed=int(seeds[0]), return_observations=False)
        else:
            for index, seed in zip(indices.tolist(), seeds.tolist()):
                env.seed(seed)
                env.reset_at(index, return_observations=False)
        (observations,) = env.get_from_scenario(
            get_observations=True, get_rewards=False, get_infos=False, get_dones=False
        )
        arrays.observe(self, self._by_agent(observations), indices)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray]:
        chosen = arrays.actions_by_agent(self, actions)
        observations, rewards, terminated, truncated, infos = self._env.step(
            [chosen[agent] for agent in self._agents]
        )
        arrays.observe(self, self._by_agent(observations), np.flatnonzero(active))
        for agent, reward in self._by_agent(rewards).items():
            self.outcome.reward[:, self.spec.places[agent][2]] = arrays.to_numpy(reward).ravel()
        terminated, truncated = arrays.to_numpy((terminated, truncated))
        self.outcome.done[:] = terminated | truncated
        self.outcome.truncated[:] = (truncated & ~terminated)[:, None]
        return arrays.info_means(list(self._by_agent(infos).values()), self.num_envs)

    def render(self, index: int) -> np.ndarray | None:
        return self._env.render(mode="rgb_array", env_index=index)

    def _by_agent(self, values: Any) -> dict[Any, Any]:
        if isinstance(values, Mapping):
            return {agent: values[agent] for agent in self._agents}
        return dict(zip(self._agents, values))
