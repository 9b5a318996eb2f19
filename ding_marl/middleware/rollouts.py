"""Playing rollouts with an acting network, in the training process or in a worker."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ding_marl.data import Batch, Observed, Steps, tree
from ding_marl.data.record import StepInfo
from ding_marl.envs import EnvSpec
from ding_marl.envs.episodes import SEED_BOUND
from ding_marl.envs.runner import Episodes, Runner
from ding_marl.envs.variants import Mixture
from ding_marl.errors import ConfigError, EnvError
from ding_marl.machine import format_bytes, free_memory
from ding_marl.middleware.cuts import Cuts
from ding_marl.middleware.lesson import Lesson
from ding_marl.middleware.stretches import Stretches
from ding_marl.policy.acting import ActingNetwork, NetworkPlayer
from ding_marl.policy.opponents import Lineup

_LONGEST_WHOLE_EPISODE = 100_000


class Quota(NamedTuple):
    """What one rollout holds: `length` steps of each copy, or else `n_episode` whole episodes."""

    copies: int
    length: int
    n_episode: int | None

    @property
    def steps(self) -> int | None:
        return None if self.n_episode else self.length * self.copies

    @property
    def first_length(self) -> int:
        """Of the storage, which grows to fit whole episodes."""
        return min(self.length, 32) if self.n_episode else self.length


class Conditions(NamedTuple):
    """Of the episodes that a rollout begins."""

    variants: Mixture = Mixture()
    opponents: Lineup | None = None
    cut_at: int | None = None  # a length at which they are truncated, and not scored


class Played(NamedTuple):
    rollout: Batch
    episodes: Episodes | None  # those that ended, in the order of `rollout.final`; not those cut short by us


def played_as_state(played: Played) -> dict[str, Any]:
    episodes = None if played.episodes is None else played.episodes._asdict()
    return {"rollout": tree.arrays(played.rollout), "episodes": episodes}


def played_from_state(state: dict[str, Any], like: Batch) -> Played:
    episodes = None if state["episodes"] is None else Episodes(**state["episodes"])
    shape = like._replace(final=None, advice=None)
    if len(state["rollout"]) > len(tree.arrays(shape)):
        shape = shape._replace(final=like.observed)
    return Played(tree.refill(shape, [np.array(array) for array in state["rollout"]]), episodes)


class Rollouts:
    """Each rollout goes on from where the last one left the copies."""

    def __init__(self, player: NetworkPlayer, runner: Runner, quota: Quota) -> None:
        self.player, self._runner, self._quota = player, runner, quota
        self._running = False  # episodes are under way
        self.lesson: Lesson | None = None
        self._active = np.zeros(quota.copies, bool)
        self._allocate(quota.first_length)
        if player.kernels:
            runner.accelerate(player.kernels.calm_steps)

    def play(self, env_step: int, pace: float = 1, conditions: Conditions | None = None) -> Played:
        """In arrays that the next call overwrites. The run takes `pace` steps for each one here."""
        runner, player, (copies, length, n_episode) = self._runner, self.player, self._quota
        player.refresh()
        variants, opponents, runner.cut_at = conditions or Conditions()
        runner.env.set_variants(variants)
        runner.env.set_opponents(opponents)
        active = np.less(np.arange(copies), n_episode or copies, out=self._active)
        to_start = n_episode - int(active.sum()) if n_episode else None
        if n_episode or not self._running or runner.abandoned:
            self._begin_episodes(np.flatnonzero(active))
        finals: list[Observed] = []
        ended: list[Episodes] = []
        cuts = Cuts(runner, player, self._begin_episodes, self._act)
        is_usual = player.kernels and not (n_episode or self.lesson or runner.info_keys)
        stretches, t, taken = self._stretches if is_usual else None, 0, 0
        while active.any() if n_episode else t < length:
            if t == len(self.storage.steps.done):
                self._grow(t)
            if stretches is not None and (reached := self._stretch(stretches, t, env_step, pace)) > t:
                t, taken = reached, reached * copies
                if t == length:
                    break
            self._store_row(t)
            player.env_step = env_step + round(pace * taken)
            actions = self._act(t, runner.observed, active)
            try:
                runner.step(actions, active, functools.partial(cuts.start_over, self.storage, t, actions))
                self._store_step(t, actions)
                if runner.joined is not None:
                    player.forget(runner.joined)
                    if self.lesson is not None:
                        self.lesson.advisor.forget(runner.joined)
                taken += int(np.count_nonzero(active)) if n_episode else copies
                if len(done := runner.outcome.done.nonzero()[0]):
                    finals.append(tree.index(runner.observed, done))
                    if len(whole := done if runner.cut is None else done[~runner.cut[done]]):
                        ended.append(runner.finished(whole))
                        if self.lesson is not None:
                            self.lesson.end(whole, ended[-1])
                    restarting = done[:to_start]
                    active[done[len(restarting) :]] = False
                    to_start = None if to_start is None else to_start - len(restarting)
                    self._begin_episodes(restarting)
            except EnvError as error:
                raise _at_step(error, env_step + round(pace * taken)) from error.__cause__
            t += 1
        self._store_row(t)

        stored = self.storage
        rollout = Batch(
            tree.index(stored.observed, slice(t + 1)),
            tree.index(stored.steps, slice(t)),
            stored.memory[: t + 1],
            tree.index(stored.output, slice(t)),
            tree.map_arrays(lambda *parts: np.concatenate(parts), *finals) if finals else None,
            advice=None if self.lesson is None else tree.index(stored.advice, slice(t)),
        )
        return Played(cuts.added_to(rollout), Episodes.join(ended) if ended else None)

    def state_dict(self) -> dict[str, Any]:
        running = self._running and not self._quota.n_episode and not self._runner.abandoned
        return self.player.state_dict() | {
            "running": running,
            "runner": self._runner.state_dict() if running else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.player.load_state_dict(state)
        self._running = state["runner"] is not None
        if self._running:
            self._runner.load_state_dict(state["runner"])

    def _stretch(self, stretches: Stretches, t: int, env_step: int, pace: float) -> int:
        try:
            return stretches.play(t, self._quota.length, env_step, pace)
        except EnvError as error:
            raise _at_step(error, self.player.env_step) from error.__cause__

    def _act(self, t: int, observed: Observed, active: np.ndarray) -> list[np.ndarray]:
        actions = self.player.act(observed)
        if self.lesson is None:
            return actions
        advice, led = self.lesson.advise(observed, active), self.lesson.led & active
        tree.assign(self.storage.advice, (t, active), tree.index(advice, active))
        tree.assign(actions, led, tree.index(advice, led))
        return actions

    def _begin_episodes(self, copies: np.ndarray) -> None:
        if len(copies):
            seeds = self.player.rng.integers(SEED_BOUND, size=len(copies))
            self._runner.reset(copies, seeds)
            self.player.reset(copies)
            if self.lesson is not None:
                self.lesson.begin(copies, seeds)
        self._running = True

    def _store_row(self, t: int) -> None:
        self._write_observed(t)
        if self.player.memory.size:
            self.storage.memory[t] = self.player.memory

    def _store_step(self, t: int, actions: list[np.ndarray]) -> None:
        for stored, now in zip(self._stored_choices, [*actions, *self.player.outputs]):
            stored[t] = now
        self._write_outcome(t)
        for name, stored in (self.storage.steps.info or {}).items():
            values = self._runner.step_info.get(name, np.nan)
            stored[t] = np.where(self._active & ~np.isnan(values), values, 0)

    def _allocate(self, length: int) -> None:
        self.storage = allocate_rollout(
            self.player.acting, length, self._quota.copies, self._runner.info_keys
        )._replace(advice=self.player.acting.spec.allocate_actions(length, self._quota.copies))
        runner, steps, outcome = self._runner, self.storage.steps, self._runner.outcome
        self._stored_choices = [*steps.action, *(self.storage.output or ())]
        self._write_observed = self._writer(self.storage.observed, runner.observed)
        self._write_outcome = self._writer(
            (steps.reward, steps.team_reward, steps.terminated, steps.truncated, steps.done, steps.valid),
            (
                outcome.reward,
                runner.team_reward,
                outcome.terminated,
                outcome.truncated,
                outcome.done,
                self._active,
            ),
        )
        writers = self._write_observed, self._write_outcome
        self._stretches = Stretches(self.player, runner, self.storage, self._active, writers)

    def _writer(self, stored: Any, now: Any) -> Callable[[int], None]:
        """What copies the record `now` into a row of `stored`."""
        pairs = list(zip(tree.arrays(stored), tree.arrays(now), strict=True))
        return (
            self.player.kernels.row_writer(pairs) if self.player.kernels else functools.partial(_write, pairs)
        )

    def _grow(self, filled: int) -> None:
        if self._runner.observed.clock.max() >= _LONGEST_WHOLE_EPISODE:
            raise EnvError(
                f"An episode has run for {_LONGEST_WHOLE_EPISODE:,} steps, and n_episode waits for its end. "
                "Set env.time_limit, or collect by policy.collect.n_sample."
            )
        old = self.storage
        self._allocate(2 * filled)
        tree.assign(self.storage, slice(filled), tree.index(old, slice(filled)))


def _at_step(error: EnvError, env_step: int) -> EnvError:
    return EnvError(f"{error}\nThe run was at step {env_step:,}; its last checkpoint is intact.")


def _write(pairs: Sequence[tuple[np.ndarray, np.ndarray]], t: int) -> None:
    for stored, now in pairs:
        stored[t] = now


def allocate_rollout(acting: ActingNetwork, length: int, copies: int, info_keys: Sequence[str] = ()) -> Batch:
    spec: EnvSpec = acting.spec
    # An update holds observations as float32, with a few temporary copies.
    needed = 12 * (length + 1) * copies * sum(array.size for array in tree.arrays(spec.allocate(1)))
    if needed > free_memory():
        raise ConfigError(
            f"Learning from {length * copies:,} steps at once needs about {format_bytes(needed)}, but only "
            f"{format_bytes(free_memory())} of memory is free. Lower policy.collect.n_sample or "
            "env.image_size."
        )
    leading, team = (length, copies), (length, copies, spec.agent_num)
    return Batch(
        spec.allocate(length + 1, copies),
        Steps(
            action=spec.allocate_actions(*leading),
            reward=np.zeros(team, np.float32),
            team_reward=np.zeros(leading, np.float32),
            terminated=np.zeros(team, bool),
            truncated=np.zeros(team, bool),
            done=np.zeros(leading, bool),
            valid=np.zeros(leading, bool),
            info=StepInfo({name: np.zeros(leading, np.float32) for name in info_keys}),
        ),
        memory=np.zeros((length + 1, copies, spec.agent_num, acting.memory_size), np.float32),
        output=[
            np.zeros((*leading, group.size, group.action.output_size), np.float32) for group in spec.groups
        ],
    )
