"""Going on after a copy has crashed."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from ding_marl.envs.batched import BatchedWrapper
from ding_marl.envs.players import Player
from ding_marl.errors import DingMarlError, EnvError, notice

ADVICE = "To rebuild a copy that crashes and go on, set env_manager.max_restarts."
_ATTEMPTS = 3  # to rebuild one copy


class Crash(NamedTuple):
    copy: int
    message: str
    in_a_call: bool = True  # otherwise its process died while idle, and no seed is to blame


class Allowance:
    """The restarts that a run has left, for training and evaluation together."""

    def __init__(self, most: int) -> None:
        self.most, self._used = most, 0

    def spend(self, cause: str) -> None:
        if self._used == self.most:
            raise EnvError(
                f"{cause}\nAll {self.most:,} restarts are used. Mend the environment, or raise "
                "env_manager.max_restarts."
            )
        self._used += 1
        notice(f"{cause}\nRebuilding the copy: restart {self._used:,} of {self.most:,}.")


class Restarting(BatchedWrapper):
    """`env`, whose crashed copies are rebuilt. A seed that crashed is never played again."""

    rebuilt_copies: np.ndarray

    def __init__(self, env: Any, allowance: Allowance, watchdog: AbstractContextManager) -> None:
        """`env` is a BatchedEnv that adds to `crashes`, if that is a list, instead of raising. Its
        `rebuild(copy)` replaces a copy, and gives the slice of those that have lost their episodes.
        """
        super().__init__(env, env.spec)
        self.observed, self.outcome = env.observed, env.outcome
        self.rebuilt_copies = np.zeros(env.num_envs, bool)
        self._allowance, self._watchdog = allowance, watchdog
        # A process that dies may take idle copies with it, which are reported at their next step.
        self._without_episode = np.zeros(env.num_envs, bool)
        self._seeds = np.zeros(env.num_envs, np.int64)
        self._bad_seeds: set[int] = set()
        env.crashes = []

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._seeds[indices] = seeds
        while len(indices):
            self._seeds[indices] = [self._playable(seed) for seed in self._seeds[indices].tolist()]
            self._without_episode[indices] = False
            with self._watchdog:
                self._env.reset(indices, self._seeds[indices])
            self._mend()
            indices = indices[self._without_episode[indices]]

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray] | None:
        with self._watchdog:
            info = self._env.step(actions, active & ~self._without_episode)
        self._mend()
        self.rebuilt_copies = active & self._without_episode
        return info

    def controlled_by(self, name: str, agents: Sequence[Any]) -> Player:
        return self._env.controlled_by(name, agents)

    def _playable(self, seed: int) -> int:
        """The same stand-in each time, so that evaluations stay comparable."""
        while seed in self._bad_seeds:
            seed = int(np.random.default_rng([seed, 0xC4A5]).integers(2**31))
        return seed

    def _mend(self) -> None:
        while self._env.crashes:
            crash = self._env.crashes.pop(0)
            if crash.in_a_call:
                self._bad_seeds.add(int(self._seeds[crash.copy]))
            self._without_episode[self._rebuilt(crash)] = True

    def _rebuilt(self, crash: Crash) -> slice:
        cause = crash.message
        for _ in range(_ATTEMPTS):
            self._allowance.spend(cause)
            try:
                return self._env.rebuild(crash.copy)
            except DingMarlError as error:
                cause = f"Env copy {crash.copy} crashed, and could not be rebuilt. {error}"
        raise EnvError(cause)
