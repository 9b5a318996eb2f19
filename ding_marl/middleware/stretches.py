"""Many steps of a compiled task in one call: acting, stepping, checking and storing."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ding_marl.data import Batch
from ding_marl.envs.runner import Runner
from ding_marl.errors import notice
from ding_marl.exploration import EpsilonGreedy, Sampling
from ding_marl.policy.acting import NetworkPlayer


class Stretches:
    """Plays steps that are known to be calm, with the results and the random draws of one step at a time."""

    def __init__(
        self,
        player: NetworkPlayer,
        runner: Runner,
        storage: Batch,
        active: np.ndarray,
        writers: Sequence[Any],
    ) -> None:
        """`writers` store what is observed before a step, and its outcome."""
        self._player, self._runner, self._storage = player, runner, storage
        self._active, self._writers = active, writers
        self._made_for: tuple[Any, ...] = ()
        self._chain: Any = None

    def play(self, t: int, end: int, env_step: int, pace: float) -> int:
        """Play as many of the rows from `t` to `end` as can be, and give the next. `env_step` is row 0's."""
        player, runner, exploration = self._player, self._runner, self._player.exploration
        is_new = self._made_for != (made_for := (player.stepper, type(exploration)))
        if not (is_new or self._chain) or (end := min(end, t + runner.calm_steps())) <= t:
            return t
        if is_new:
            self._made_for, self._chain = made_for, self._make_chain()
        if self._chain is None:
            return t
        steps = [env_step + round(pace * (row * len(self._active))) for row in range(t, end)]
        if isinstance(exploration, EpsilonGreedy):
            self._epsilon[t:end] = [exploration.epsilon(step) for step in steps]
            player.rng.random(None, np.float32, self._noise[t:end])
        else:
            exploration.draw_penalties(self._noise[t:end], player.rng)  # type: ignore[attr-defined]
        with runner.watchdog:
            reached = self._chain(t, end)
        player.env_step = steps[min(reached, end - 1) - t]
        runner.after_calm_steps(reached == end, self._active)
        return end

    def _make_chain(self) -> Any:
        player, runner, storage, kernels = self._player, self._runner, self._storage, self._player.kernels
        observed, (group, *others) = runner.observed, player.acting.spec.groups
        is_greedy = type(player.exploration) is EpsilonGreedy
        if others or group.action.kind != "discrete" or type(player) is not NetworkPlayer:
            return None
        if player.stepper is None or not (is_greedy or type(player.exploration) is Sampling):
            return None
        (action,) = player.acting.spec.allocate_actions(len(self._active))
        acting, stepping = (
            player.stepper.calls(observed.obs, observed.acts),
            runner.calls([action], self._active),
        )
        if kernels is None or acting is None or stepping is None or storage.output is None:
            return None
        (scores,) = player.stepper.outputs
        length = len(storage.steps.done)
        self._noise = np.zeros((length, *scores.shape[:2], scores.shape[2] + is_greedy), np.float32)
        self._epsilon = np.zeros(length)
        before = self._writers[0], kernels.row_writer([(storage.memory, player.memory)])
        chosen = kernels.row_writer([(storage.steps.action[0], action), (storage.output[0], scores)])
        self._own_writers = before, chosen  # which hold their arrays
        calls: list[functools.partial | None] = [
            *(writer.call() for writer in before),
            *acting,
            *kernels.choosing(
                scores, observed.mask[0], self._noise, self._epsilon if is_greedy else None, action
            ),
            *stepping,
            *(writer.call() for writer in (chosen, self._writers[1])),
        ]
        try:
            return None if None in calls else kernels.chain(calls)
        except Exception as error:  # it uses parts of numba that a release may change
            notice(f"Steps are collected one at a time, which is slower: {type(error).__name__}: {error}")
            return None
