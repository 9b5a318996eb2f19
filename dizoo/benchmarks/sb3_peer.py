"""Stable-Baselines3's PPO at its defaults, with one network for all agents and each on its own reward.

It sees each agent of one environment as a copy of a single-agent one. Shorter observations are padded with
zeros, and an action that an agent does not have becomes its first legal one.
"""

import contextlib
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from ding_marl.data import Observed
from ding_marl.envs import EnvSpec
from ding_marl.envs.episodes import SEED_BOUND, play_episodes
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Episodes, Runner
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError
from ding_marl.training.environments import team_wrapper

try:
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecEnv
except ImportError:
    raise ConfigError("Install the peer with `pip install stable-baselines3`.") from None

_ONE_COPY = np.arange(1)
_FUSED_ADAM = {"optimizer_kwargs": {"eps": 1e-5, "fused": True}}  # its own Adam, in one call


def _rows(observed: Observed) -> np.ndarray:
    """[N, D] for the first copy."""
    groups = [
        np.concatenate([part[0].reshape(part.shape[1], -1) for part in parts], 1) for parts in observed.obs
    ]
    width = max(group.shape[1] for group in groups)
    return np.concatenate([np.pad(group, ((0, 0), (0, width - group.shape[1]))) for group in groups]).astype(
        np.float32
    )


def _actions(spec: EnvSpec, observed: Observed, chosen: np.ndarray) -> list[np.ndarray]:
    actions = spec.allocate_actions(1)
    for group, mask, action in zip(spec.groups, observed.mask, actions):
        own = chosen[group.span]
        if group.action.continuous:
            action[0] = own[:, : group.action.continuous]
        else:
            legal = np.ones((group.size, group.action.choices), bool) if mask is None else mask[0]
            wanted = legal & (np.arange(group.action.choices) == own[:, None])
            action[0, :, 0] = np.where(wanted.any(1), own, legal.argmax(1))
    return actions


class _AgentsAsCopies(VecEnv):
    def __init__(self, runner: Runner, seed: int) -> None:
        self._runner, self._rng, codecs = (
            runner,
            np.random.default_rng(seed),
            [g.action for g in runner.env.spec.groups],
        )
        moves: spaces.Space = (
            spaces.Box(-1, 1, (max(codec.continuous for codec in codecs),))
            if codecs[0].continuous
            else spaces.Discrete(max(codec.choices for codec in codecs))
        )
        agents, width = _rows(runner.observed).shape
        super().__init__(agents, spaces.Box(-np.inf, np.inf, (width,)), moves)

    def reset(self) -> np.ndarray:
        self._runner.reset(_ONE_COPY, self._rng.integers(SEED_BOUND, size=1))
        return _rows(self._runner.observed)

    def step_async(self, actions: np.ndarray) -> None:
        runner = self._runner
        runner.step(_actions(runner.env.spec, runner.observed, actions), np.ones(1, bool))

    def step_wait(self) -> Any:
        outcome, seen = self._runner.outcome, _rows(self._runner.observed)
        done, reward = bool(outcome.done[0]), outcome.reward[0].astype(np.float32)
        infos = [
            {"terminal_observation": row, "TimeLimit.truncated": bool(cut)} if done else {}
            for row, cut in zip(seen, outcome.truncated[0])
        ]
        return self.reset() if done else seen, reward, np.full(self.num_envs, done), infos

    def close(self) -> None:
        """Whoever made the runner closes it."""

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs  # its base asks only for the render mode

    def set_attr(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError

    def env_method(self, *_: Any, **__: Any) -> list[Any]:
        raise NotImplementedError

    def env_is_wrapped(self, *_: Any, **__: Any) -> list[bool]:
        return [False] * self.num_envs


class _Player:
    def __init__(self, model: Any, spec: EnvSpec, greedy: bool) -> None:
        self._model, self._spec, self._greedy = model, spec, greedy

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        """It has no memory."""

    def forget(self, agents: np.ndarray) -> None:
        """It has no memory."""

    def act(self, observed: Observed) -> list[np.ndarray]:
        chosen, _ = self._model.predict(_rows(observed), deterministic=self._greedy)
        return _actions(self._spec, observed, chosen)


def train_and_play(options: EnvOptions, steps: int, seed: int, episodes: int, scoring_seed: int) -> Episodes:
    """The episodes of its final team, greedy or sampled, whichever returned more."""
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)  # they only cost time
    with (
        contextlib.closing(EnvSource(options)) as source,
        contextlib.closing(team_wrapper(source.spec, options)(source.make_one())) as env,
    ):
        runner = Runner(env, options)
        model = PPO(
            "MlpPolicy", _AgentsAsCopies(runner, seed), seed=seed, device="cpu", policy_kwargs=_FUSED_ADAM
        )
        model.learn(steps * env.spec.agent_num)  # it counts each agent's step
        ways = [
            play_episodes(runner, _Player(model, env.spec, greedy), episodes, scoring_seed)
            for greedy in (True, False)
        ]
    return max(ways, key=lambda played: played.returns.mean())
