"""JaxMARL's own SMAX as a PettingZoo parallel environment, which a team trained on `smax/MAP` can play.

ding-marl eval RUN env.env_id=dizoo.smax.reference:make env.kwargs.map_name=2s3z
"""

import dataclasses
import functools
import io
import sys
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ding_marl.errors import ConfigError, EnvError
from dizoo.smax.envs.combat import STOP
from dizoo.smax.envs.maps import Rules, armies


def make(map_name: str = "2s3z", **kwargs: Any) -> "ReferenceBattle":
    """Takes the same arguments as the compiled task."""
    armies(map_name)  # refuses an unknown map
    return ReferenceBattle(_load(map_name, Rules(**kwargs)))


class Simulator(NamedTuple):
    """JaxMARL's environment, and compiled calls that also give the masks and the key for the next call."""

    env: Any
    key: Callable[[int], Any]
    reset: Callable[..., Any]
    step: Callable[..., Any]


@functools.cache  # compiling takes seconds, so copies share it
def _load(map_name: str, rules: Rules) -> Simulator:
    try:
        # As JaxMARL is imported it resets both streams to the originals and prints, which would spoil --json.
        with mock.patch.multiple(sys, stdout=io.StringIO(), __stdout__=io.StringIO(), stderr=sys.stderr):
            import jax
            from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario
    except ImportError as error:
        raise ConfigError(
            f"JaxMARL's SMAX needs the package 'jaxmarl' ({error}). Run pip install jaxmarl==0.2.0, or use "
            f"the compiled task smax/{map_name}, which needs no JAX."
        ) from error
    env = HeuristicEnemySMAX(scenario=map_name_to_scenario(map_name), **dataclasses.asdict(rules))

    def reset(key: Any) -> Any:
        following, key = jax.random.split(key)
        observations, state = env.reset(key)
        state = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)  # or `step` would compile twice
        return following, state, (observations, env.get_avail_actions(state))

    def step(key: Any, state: Any, actions: Any) -> Any:
        following, key = jax.random.split(key)
        observations, state, rewards, dones, _ = env.step_env(key, state, dict(zip(env.agents, actions)))
        return following, state, (observations, env.get_avail_actions(state), rewards, dones)

    return Simulator(env, jax.random.PRNGKey, jax.jit(reset), jax.jit(step))


class ReferenceBattle(ParallelEnv):
    """The dead leave `agents`. Those that begin a step alive divide its reward, so that it counts once."""

    metadata = {"name": "smax_jaxmarl", "render_modes": []}  # noqa: RUF012

    def __init__(self, simulator: Simulator) -> None:
        self.simulator, env = simulator, simulator.env
        self.possible_agents = list(env.agents)
        self.agents: list[str] = []
        self.episode_limit = Rules(max_steps=env.max_steps).episode_limit
        self.state_space = spaces.Box(-np.inf, np.inf, (env.state_size,))
        self._observation_space = spaces.Box(-np.inf, np.inf, (env.obs_size,))
        self._action_spaces = {agent: spaces.Discrete(env.num_ally_actions) for agent in env.agents}
        self.key = simulator.key(int(np.random.default_rng().integers(2**31)))
        self.jax_state: Any = None
        self._world_state: Any = None

    def observation_space(self, agent: str) -> spaces.Box:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Discrete:
        return self._action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        key = self.key if seed is None else self.simulator.key(seed)
        self.key, self.jax_state, (observations, masks) = self.simulator.reset(key)
        self.agents = list(self.possible_agents)
        return self._show(observations, masks, won=False)

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        present = self.agents
        if not present:
            raise EnvError("No battle is under way. Call reset() first.")
        for agent in present:
            space, action = self.action_space(agent), actions.get(agent)
            if not space.contains(action):
                raise EnvError(f"The action of {agent} must be in {space}, got {action!r}.")
        orders = np.array([actions[a] if a in present else STOP for a in self.possible_agents], np.int32)
        self.key, self.jax_state, results = self.simulator.step(self.key, self.jax_state, orders)
        observations, masks, rewards, dones = results

        reward = float(rewards[present[0]])
        won = reward >= 1  # as JaxMARL's baselines count wins
        observations, infos = self._show(observations, masks, won)
        terminated = {agent: won or bool(dones[agent]) for agent in present}
        truncated = {agent: bool(dones["__all__"]) and not terminated[agent] for agent in present}
        self.agents = [agent for agent in present if not terminated[agent] and not truncated[agent]]
        return observations, dict.fromkeys(present, reward / len(present)), terminated, truncated, infos

    def state(self) -> np.ndarray:
        return np.array(self._world_state)

    def _show(self, observations: Any, masks: Any, won: bool) -> tuple[dict, dict]:
        self._world_state = observations["world_state"]
        infos = {a: {"action_mask": np.array(masks[a], np.int8), "battle_won": won} for a in self.agents}
        return {agent: np.array(observations[agent]) for agent in self.agents}, infos
