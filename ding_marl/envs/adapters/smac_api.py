"""The SMAC interface, and smaclite's mix of it and Gymnasium."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ding_marl.envs.adapters.base import Adapter, Tick, accepts
from ding_marl.envs.adapters.gym_api import step_gym
from ding_marl.envs.blame import call
from ding_marl.registry import ENV_REGISTRY


@ENV_REGISTRY.register("smac")
class SmacAdapter(Adapter):
    """A dead unit stays in the team with its no-op as the only legal action, and shares the team's reward."""

    title = "SMAC"
    language = "tuple"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._is_gym = hasattr(env, "observation_space") and hasattr(env, "action_space")
        self._steps = 0
        if self.find("get_env_info") is None:
            # Masks are as wide as the widest action space, whatever each agent's own space says.
            choices, self._limit = max(space.n for space in env.action_space), None
            observations = list(env.observation_space)
        else:
            facts = self.find("get_env_info")()
            choices, self._limit = facts["n_actions"], facts.get("episode_limit")
            space = spaces.Box(-np.inf, np.inf, np.atleast_1d(facts["obs_shape"]).tolist())
            observations = [space] * facts["n_agents"]
        self.observation_spaces = dict(enumerate(observations))
        self.action_spaces = dict.fromkeys(self.observation_spaces, spaces.Discrete(choices))
        self._agents = list(self.action_spaces)

    @staticmethod
    def fits(env: Any) -> bool:
        inner = getattr(env, "unwrapped", env)
        return all(hasattr(inner, name) for name in ("get_obs", "get_avail_actions", "step"))

    def reset(self, seed: int) -> Tick:
        self._steps = 0
        if accepts(self.env.reset, "seed"):
            call(self.env.reset, seed=seed)
        else:
            if accepts(getattr(self.env, "seed", None), "seed"):  # SMAC's own `seed()` only reads it
                self.env.seed(seed)
            call(self.env.reset)
        return Tick(*self._observe(), self._agents, self._agents, team_info={})

    def step(self, actions: dict[Any, Any]) -> Tick:
        joint = [actions[agent] for agent in self._agents]
        if self._is_gym:
            _, reward, terminated, truncated, info = step_gym(self.env, joint)
        else:
            reward, over, info = call(self.env.step, joint)
            truncated = bool(over and info.get("episode_limit"))
            terminated = over and not truncated
        self._steps += 1
        truncated = not terminated and (truncated or self._steps == self._limit)
        team, rewards = self._agents, dict(enumerate(reward)) if np.ndim(reward) else float(reward)
        ended, cut = team if terminated else [], team if truncated else []
        return Tick(*self._observe(), team, team, rewards, ended, cut, bool(ended or cut), info or {})

    def state(self) -> Any:
        return call(self.find("get_state"))

    def time_limit(self) -> int | None:
        return int(self._limit) if self._limit else super().time_limit()

    def _observe(self) -> tuple[dict[Any, Any], dict[Any, Any]]:
        masks = self.find("get_avail_actions")()
        return dict(enumerate(self.find("get_obs")())), {
            agent: {"action_mask": masks[agent]} for agent in self._agents
        }
