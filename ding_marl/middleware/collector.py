"""The stage that plays."""

import math
from typing import Any, Literal

import numpy as np

from ding_marl.config import Options, option
from ding_marl.data import Batch, Observed, Steps, tree
from ding_marl.envs.episodes import SEED_BOUND
from ding_marl.envs.runner import Episodes, Runner
from ding_marl.errors import ConfigError, EnvError, notice
from ding_marl.machine import format_bytes, free_memory
from ding_marl.middleware.context import Context
from ding_marl.policy import Policy
from ding_marl.policy.acting import NetworkPlayer

_LONGEST_WHOLE_EPISODE = 100_000


class CollectorOptions(Options):
    type: Literal["local"] = option("local", "Where rollouts are collected.")


class Collector:
    """Writes `ctx.rollout` and `ctx.episodes`, and advances `env_step`, `agent_step` and `episode`."""

    def __init__(self, policy: Policy, runner: Runner, seed: np.random.SeedSequence) -> None:
        options, self._copies = policy.options.collect, runner.env.num_envs
        self._runner, self._spec = runner, policy.spec
        self._player = NetworkPlayer(policy.acting, self._copies, policy.exploration, seed)
        self.n_episode: int | None = options.n_episode
        self._length = math.ceil((options.n_sample or policy.default_n_sample) / self._copies)
        self.steps_per_iteration = None if self.n_episode else self._length * self._copies
        self._running = False  # episodes are under way
        self.storage = self._allocate(min(self._length, 32) if self.n_episode else self._length)

    def __call__(self, ctx: Context) -> None:
        runner, player = self._runner, self._player
        player.refresh()
        active = np.arange(self._copies) < (self.n_episode or self._copies)
        to_start = self.n_episode - int(active.sum()) if self.n_episode else None
        if self.n_episode or not self._running:
            self._begin_episodes(np.flatnonzero(active))
        finals: list[Observed] = []
        ended: list[Episodes] = []
        t = 0
        while active.any() if self.n_episode else t < self._length:
            if t == len(self.storage.steps.done):
                self._grow(t)
            self._store_row(t)
            player.env_step = ctx.env_step
            actions = player.act(runner.observed)
            try:
                runner.step(actions, active)
                self._store_step(t, actions, active)
                ctx.env_step += int(np.count_nonzero(active))
                if len(done := np.flatnonzero(runner.outcome.done)):
                    finals.append(tree.index(runner.observed, done))
                    ended.append(runner.finished(done))
                    restarting = done[:to_start]
                    active[done[len(restarting) :]] = False
                    to_start = None if to_start is None else to_start - len(restarting)
                    self._begin_episodes(restarting)
            except EnvError as error:
                raise EnvError(
                    f"{error}\nThe run was at step {ctx.env_step:,}; its last checkpoint is intact."
                ) from error.__cause__
            t += 1
        self._store_row(t)

        stored = self.storage
        ctx.rollout = Batch(
            tree.index(stored.observed, slice(t + 1)),
            tree.index(stored.steps, slice(t)),
            stored.memory[: t + 1],
            tree.index(stored.output, slice(t)),
            tree.map_arrays(lambda *parts: np.concatenate(parts), *finals) if finals else None,
        )
        ctx.agent_step += int((ctx.rollout.observed.acts[:-1] & ctx.rollout.steps.valid[..., None]).sum())
        ctx.policy.env_step = ctx.env_step
        ctx.metrics.update(ctx.policy.exploration.metrics(ctx.env_step))
        if ended:
            ctx.episodes = Episodes.join(ended)
            ctx.episode += len(ctx.episodes.returns)

    def state_dict(self) -> dict[str, Any]:
        running = self._running and not self.n_episode
        return {
            "rng": self._player.rng.bit_generator.state,
            "memory": self._player.memory,
            "running": running,
            "runner": self._runner.state_dict() if running else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._player.rng.bit_generator.state = state["rng"]
        self._player.memory = state["memory"].copy()
        self._running = state["runner"] is not None
        if self._running:
            self._runner.load_state_dict(state["runner"])
        elif state["running"]:
            notice(
                "This environment cannot be saved, so its running episodes restart. Everything else goes "
                "on from the checkpoint."
            )

    def _begin_episodes(self, copies: np.ndarray) -> None:
        if len(copies):
            self._runner.reset(copies, self._player.rng.integers(SEED_BOUND, size=len(copies)))
            self._player.reset(copies)
        self._running = True

    def _store_row(self, t: int) -> None:
        for stored, now in self._row_pairs:
            stored[t] = now
        self.storage.memory[t] = self._player.memory

    def _store_step(self, t: int, actions: list[np.ndarray], active: np.ndarray) -> None:
        steps, outcome = self.storage.steps, self._runner.outcome
        for stored, now in zip(
            [*steps.action, *(self.storage.output or ())], [*actions, *self._player.outputs]
        ):
            stored[t] = now
        steps.reward[t], steps.team_reward[t] = outcome.reward, self._runner.team_reward
        steps.terminated[t], steps.truncated[t] = outcome.terminated, outcome.truncated
        steps.done[t], steps.valid[t] = outcome.done, active

    def _allocate(self, length: int) -> Batch:
        spec, leading = self._spec, (length, self._copies)
        # An update holds observations as float32, with a few temporary copies.
        needed = 12 * (length + 1) * sum(array.size for array in tree.arrays(self._runner.observed))
        if needed > free_memory():
            raise ConfigError(
                f"Learning from {length * self._copies:,} steps at once needs about "
                f"{format_bytes(needed)}, but only "
                f"{format_bytes(free_memory())} of memory is free. Lower policy.collect.n_sample or "
                "env.image_size."
            )
        team = (*leading, spec.agent_num)
        storage = Batch(
            spec.allocate(length + 1, self._copies),
            Steps(
                action=spec.allocate_actions(*leading),
                reward=np.zeros(team, np.float32),
                team_reward=np.zeros(leading, np.float32),
                terminated=np.zeros(team, bool),
                truncated=np.zeros(team, bool),
                done=np.zeros(leading, bool),
                valid=np.zeros(leading, bool),
            ),
            memory=np.zeros((length + 1, *self._player.memory.shape), np.float32),
            output=[
                np.zeros((*leading, group.size, group.action.output_size), np.float32)
                for group in spec.groups
            ],
        )
        self._row_pairs = list(zip(tree.arrays(storage.observed), tree.arrays(self._runner.observed)))
        return storage

    def _grow(self, filled: int) -> None:
        if self._runner.observed.clock.max() >= _LONGEST_WHOLE_EPISODE:
            raise EnvError(
                f"An episode has run for {_LONGEST_WHOLE_EPISODE:,} steps, and n_episode waits for its end. "
                "Set env.time_limit, or collect by policy.collect.n_sample."
            )
        old, self.storage = self.storage, self._allocate(2 * filled)
        tree.assign(self.storage, slice(filled), tree.index(old, slice(filled)))
