"""Running episodes in a BatchedEnv: the clock, time limits, exact end flags, checks and returns."""

import functools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from ding_marl.data import tree
from ding_marl.envs.batched import BatchedEnv, step_calls_of
from ding_marl.envs.blame import blame
from ding_marl.envs.info import InfoNames
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.watchdog import Watchdog
from ding_marl.errors import DingMarlError, EnvError

_NEVER = 2**62  # a length that no episode has


def _any(flags: np.ndarray) -> bool:
    """Many times quicker than NumPy's own on small arrays, and a step makes a dozen such tests."""
    return 1 in flags.tobytes()


def _all(flags: np.ndarray) -> bool:
    return 0 not in flags.tobytes()


def sum_to_zero(team: np.ndarray, agents: np.ndarray) -> bool:
    """Whether each of the `team`'s rewards [R] is only rounding noise beside the `agents`' own [R, N]."""
    return bool((np.abs(team) <= 1e-5 * np.abs(agents).sum(-1)).all())


class Episodes(NamedTuple):
    """E finished episodes."""

    returns: np.ndarray  # [E] the team's
    agent_returns: np.ndarray  # [E, N]
    lengths: np.ndarray  # [E]
    info: dict[str, np.ndarray]  # each [E], NaN where an episode never reported it

    @staticmethod
    def join(parts: Sequence["Episodes"]) -> "Episodes":
        names = sorted({name for part in parts for name in part.info})
        info = {
            n: np.concatenate([p.info.get(n, np.full(len(p.returns), np.nan)) for p in parts]) for n in names
        }
        returns, agent_returns, lengths = (np.concatenate([part[i] for part in parts]) for i in range(3))
        return Episodes(returns, agent_returns, lengths, info)

    def in_order(self, order: np.ndarray) -> "Episodes":
        info = {name: values[order] for name, values in self.info.items()}
        return Episodes(self.returns[order], self.agent_returns[order], self.lengths[order], info)

    def costs(self, name: str) -> np.ndarray:
        """[E] a limited number, which is 0 in an episode that never reported it."""
        return np.nan_to_num(self.info.get(name, np.zeros(len(self.returns))))

    def by_scenario(self, names: Collection[str]) -> dict[str, "Episodes"]:
        """If the episodes played these in rotation."""
        places = np.arange(len(self.returns))
        return {name: self.in_order(places[first :: len(names)]) for first, name in enumerate(names)}

    def summary(self) -> dict[str, Any]:
        """A reference team's score, as a run records it."""
        count = len(self.returns)
        return {
            "mean_return": float(self.returns.mean()),
            "standard_error": float(self.returns.std(ddof=1)) / count**0.5 if count > 1 else None,
            "episodes": count,
            "info": self.info_means(),
        }

    def info_counts(self) -> dict[str, int]:
        """How many episodes reported each."""
        return {name: int(np.count_nonzero(~np.isnan(each))) for name, each in self.info.items()}

    def info_means(self) -> dict[str, float]:
        """Each over the episodes that reported it."""
        return {name: float(np.nanmean(each)) for name, each in self.info.items() if not np.isnan(each).all()}


class Runner:
    """After `step`, `env.outcome` is consistent: each agent that left has exactly one end flag."""

    def __init__(
        self,
        env: BatchedEnv,
        options: EnvOptions,
        time_limit: int | None = None,
        watchdog: AbstractContextManager | None = None,
    ) -> None:
        """`watchdog` is entered for each call of `env`."""
        self.env, self.watchdog = env, watchdog or Watchdog()
        self.observed, self.outcome = env.observed, env.outcome
        self.time_limit = time_limit or options.time_limit
        self.cut_at: int | None = None  # a length that is no part of the task, so its end is never terminal
        self.cut: np.ndarray | None = None  # [B] the copies whose last step reached it; None if none did
        self.team_reward = np.zeros(env.num_envs)  # of the last step, which the next overwrites
        self.step_info: Mapping[str, np.ndarray] = {}
        self.info_keys = options.info_keys
        self.joined: np.ndarray | None = None  # [B, N] who began a life in the last step; None if nobody
        self.lost: np.ndarray | None = None  # [B] the copies whose last step crashed; None if none did
        self.cut_short = 0  # episodes that `time_limit` ended
        self.episodes = 0  # that have been taken from `finished`
        self.in_workers = False  # so that this process only waits while they step
        self.abandoned = False  # another Runner has used the copies since the last reset
        self.options, self._takes_mean = options, options.team_reward == "mean"
        self._everyone = np.ones((env.num_envs, env.spec.agent_num), bool)
        self._returns = np.zeros(env.num_envs)
        self._agent_returns = np.zeros((env.num_envs, env.spec.agent_num))
        self._info: dict[str, np.ndarray] = {}  # each [2, B]: the running value, and how many reports made it
        self._info_names = InfoNames([*options.info_metrics, *options.info_keys])
        self._arrays = tree.arrays((env.observed, env.outcome))
        self._stepped = False
        self._calm: Any = None

    def accelerate(self, calm_steps: Any) -> None:
        """Let kernels take the steps in which nothing happens."""
        if calm_steps.covers(self.env):
            self._calm = calm_steps(self.env, (self.team_reward, self._returns, self._agent_returns))

    def calm_steps(self) -> int:
        """How many surely follow."""
        if self._calm is None or (count := self.env.calm_steps()) <= 0:
            return 0
        limit = min(self.time_limit or _NEVER, self.cut_at or _NEVER)
        return min(count, limit - int(self.observed.clock.max()) - 1)

    def calls(self, actions: Sequence[np.ndarray], active: np.ndarray) -> list[functools.partial] | None:
        """One of the `calm_steps`, as calls of kernels. The last gives False if the step was not calm."""
        calls = step_calls_of(self.env, actions, active)
        return None if calls is None else self._calm.around(calls, _NEVER, self._takes_mean)

    def after_calm_steps(self, were_calm: bool, active: np.ndarray) -> None:
        self.step_info, self.cut, self.joined, self.lost = {}, None, None, None
        if not were_calm:
            self._settle(active, True, self._everyone)  # which names a number that is at fault
            raise EnvError(
                "An agent left or an episode ended within the environment's calm_steps(). Give fewer."
            )

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self.abandoned = False
        self.observed.clock[indices] = 0
        self.observed.alive[indices] = self.observed.acts[indices] = True
        try:
            with self.watchdog:
                self.env.reset(indices, seeds)
        except DingMarlError:
            raise
        except Exception as error:
            raise blame("Starting an episode", error, "the environment's reset()") from error
        self._check_in_place()
        np.logical_and(self.observed.acts, self.observed.alive, out=self.observed.acts)
        self._returns[indices] = self._agent_returns[indices] = 0
        for running in self._info.values():
            running[:, indices] = 0
        starting = np.zeros(self.env.num_envs, bool)
        starting[indices] = True
        self._check_observed(starting, self.observed.alive | ~starting[:, None])

    def step(
        self,
        actions: Sequence[np.ndarray],
        active: np.ndarray,
        start_over: Callable[[np.ndarray], None] | None = None,
    ) -> None:
        """A copy that crashes takes no step, and is left in `lost` for a reset. Or else `start_over` resets
        such copies and mends their `actions`, and they take the first step of the new episode.
        """
        self._step(actions, active)
        while start_over is not None and (lost := self.lost) is not None:
            outcome, team_reward = tree.index((self.outcome, self.team_reward), ~lost)
            info, joined, cut = self.step_info, self.joined, self.cut
            start_over(lost)
            self._step(actions, lost)
            tree.assign((self.outcome, self.team_reward), ~lost, (outcome, team_reward))
            self.step_info = {
                name: np.where(lost, self.step_info.get(name, np.nan), info.get(name, np.nan))
                for name in {**info, **self.step_info}
            }
            if cut is not None:
                self.cut = cut if self.cut is None else cut | self.cut
            if joined is not None:
                self.joined = joined if self.joined is None else joined | self.joined

    def _step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        calm, all_active = self._calm, _all(active)
        if calm is None:
            self.outcome.reward.fill(0)
            for flags in self.outcome[1:]:
                if _any(flags):
                    flags.fill(False)
        if may_be_calm := calm is not None and calm.begin() and all_active:
            was_alive = self._everyone
        else:
            was_alive = self.observed.alive.copy() if all_active else self.observed.alive & active[:, None]
        try:
            with self.watchdog:
                self.step_info = self.env.step(actions, active) or {}
        except DingMarlError:
            raise
        except Exception as error:
            raise blame("Taking a step", error, "the environment's step()") from error
        if not self._stepped:
            self._check_in_place()
            self._stepped = True
        rebuilt, self.lost = self.env.rebuilt_copies, None
        if rebuilt is not None and _any(rebuilt):
            self.lost, active, was_alive = rebuilt, active & ~rebuilt, was_alive & ~rebuilt[:, None]
            all_active = may_be_calm = False
        if may_be_calm and calm.end(min(self.time_limit or _NEVER, self.cut_at or _NEVER), self._takes_mean):
            self.cut = self.joined = None
        else:
            self._settle(active, all_active, was_alive)
        if not self.step_info:
            return
        if len(names := self._info_names.admit(self.step_info)) < len(self.step_info):
            self.step_info = {name: self.step_info[name] for name in names}
        for name, values in self.step_info.items():
            self._track(name, np.where(active, values, np.nan))

    def _settle(self, active: np.ndarray, all_active: bool, was_alive: np.ndarray) -> None:
        observed, outcome = self.observed, self.outcome
        np.add(observed.clock, 1 if all_active else active, out=observed.clock)
        if not all_active:
            for array in outcome:
                array[~active] = 0
        present = observed.alive
        if (late := self._truncate_at(self.time_limit, active)) is not None:
            self.cut_short += int(late.sum())
        self.cut = self._truncate_at(self.cut_at, active)
        eventful = (
            _any(outcome.done) or _any(outcome.terminated) or _any(outcome.truncated) or not _all(present)
        )
        if eventful:
            self._settle_flags(was_alive)
            # Where values bootstrap, a dead agent's slot is as blank as on any other step.
            over = outcome.done & ~outcome.truncated.any(1)
            present = observed.alive | outcome.truncated | (outcome.terminated & over[:, None])
            if self.env.rebuilt_copies is not None:  # idle copies may be waiting for others to start over
                present |= ~active[:, None]
        self._score(was_alive)
        going_on = active & ~outcome.done if eventful else active
        self.joined = None
        if eventful or not _all(was_alive):
            joined = (
                observed.alive & (~was_alive | outcome.terminated | outcome.truncated) & going_on[:, None]
            )
            self.joined = joined if _any(joined) else None
        self._check_observed(going_on, present, None if all_active else ~active)

    def finished(self, indices: np.ndarray) -> Episodes:
        """The episodes that have just ended in the copies `indices`."""
        self.episodes += len(indices)
        info = {}
        for name, running in self._info.items():
            value, reports = running[:, indices]
            divisor = reports if self.options.info_metrics.get(name) == "mean" else 1
            info[name] = np.divide(value, divisor, out=np.full(len(indices), np.nan), where=reports > 0)
        return Episodes(
            self._returns[indices], self._agent_returns[indices], self.observed.clock[indices], info
        )

    def state_dict(self) -> dict[str, Any] | None:
        env = self.env.state_dict()
        if env is None:
            return None
        return {
            "env": env,
            "arrays": tree.arrays((self.observed, self._returns, self._agent_returns)),
            "info": self._info,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["env"])
        tree.restore((self.observed, self._returns, self._agent_returns), state["arrays"])
        self._info = {name: running.copy() for name, running in state["info"].items()}

    def _truncate_at(self, length: int | None, active: np.ndarray) -> np.ndarray | None:
        """[B] the copies whose episodes this ends; None if there are none."""
        observed, outcome = self.observed, self.outcome
        if length is None or not _any(late := observed.clock >= length):
            return None
        late &= active & ~outcome.done
        outcome.truncated[late] |= observed.alive[late]
        outcome.done[late] = True
        return late if _any(late) else None

    def _settle_flags(self, was_alive: np.ndarray) -> None:
        observed, (_, _, terminated, truncated, done) = self.observed, self.outcome
        left = was_alive & (done[:, None] | terminated | truncated | ~observed.alive)
        truncated &= (left | (done[:, None] & observed.alive)) & ~terminated  # one may join as time runs out
        if self.options.time_limit_is_terminal:
            truncated[done if self.cut is None else done & ~self.cut] = False
        terminated[:] = left & ~truncated
        # In a final observation, those that were cut short count as present: their value goes on from there.
        staying = observed.alive if self.env.spec.respawns else observed.alive & ~left
        observed.alive[:] = np.where(done[:, None], truncated, staying)
        np.logical_and(observed.acts, observed.alive, out=observed.acts)
        stuck = done & ~observed.acts.any(1)
        observed.acts[stuck] = observed.alive[stuck]

    def _score(self, was_alive: np.ndarray) -> None:
        reward = self.outcome.reward
        total = np.add.reduce(reward, 1)
        if not _all(np.abs(reward) < 3e38):  # beyond float32, or NaN
            copy, place = np.argwhere(~(np.abs(reward) < 3e38))[0]
            raise self._fault(copy, self.env.spec.agents[place], f"reward is {reward[copy, place]}")
        if self._takes_mean or _any(self.outcome.shared):
            paid = np.maximum((was_alive | (reward != 0)).sum(1), 1)
            total = np.where(self.outcome.shared | self._takes_mean, total / paid, total)
        self.team_reward[:] = total
        self._returns += total
        self._agent_returns += reward

    def _check_in_place(self) -> None:
        """The collector holds the arrays themselves, and would go on storing one that was replaced."""
        now = tree.arrays((self.env.observed, self.env.outcome))
        if len(now) != len(self._arrays) or not all(map(operator.is_, now, self._arrays)):
            raise EnvError(
                "The batched environment replaced an array of `observed` or `outcome`. "
                "Write into it, as in `self.observed.obs[0][0][:] = values`."
            )

    def _check_observed(
        self, going_on: np.ndarray, present: np.ndarray, idle: np.ndarray | None = None
    ) -> None:
        """Blank the slots of absent agents, then refuse what would poison learning."""
        observed, everyone = self.observed, _all(present)
        for part in () if idle is None else tree.arrays((observed.obs, observed.state)):
            if part.dtype.kind == "f" and not _all(np.isfinite(part)):
                part[idle] = 0  # a copy that cannot be held still may run on into nonsense
        for group, parts, mask in zip(self.env.spec.groups, observed.obs, observed.mask):
            for part in parts:
                if not everyone:
                    part[~present[:, group.span]] = 0
                if part.dtype.kind == "f" and not _all(np.isfinite(part)):
                    copy, member, *element = where = np.argwhere(~np.isfinite(part))[0].tolist()
                    field = group.observation.name_element(element)
                    raise self._fault(copy, group.agents[member], f"{field} is {part[tuple(where)]}")
            if mask is not None and not _all(has_choice := group.action.has_choice(mask)):
                stuck = ~has_choice & observed.acts[:, group.span] & going_on[:, None]
                if stuck.any():
                    copy, member = np.argwhere(stuck)[0]
                    raise self._fault(
                        copy,
                        group.agents[member],
                        "it must act, but its action_mask allows nothing. "
                        "Keep one action legal, such as a no-op",
                    )
                mask[~has_choice] = True  # for bootstrapping from a final observation
        for part in observed.state:
            if part.dtype.kind == "f" and not _all(np.isfinite(part)):
                where = np.argwhere(~np.isfinite(part))[0].tolist()
                raise self._fault(where[0], None, f"state{where[1:]} is {part[tuple(where)]}")

    def _track(self, name: str, values: np.ndarray) -> None:
        if name not in self._info:
            self._info[name] = np.zeros((2, self.env.num_envs))
        running, reports = self._info[name]
        reported, how = np.isfinite(values), self.options.info_metrics.get(name, "last")
        if how != "last":
            values = np.where(
                reports > 0, np.maximum(running, values) if how == "max" else running + values, values
            )
        np.copyto(running, values, where=reported)
        reports += reported

    def _fault(self, copy: int, agent: Any, problem: str) -> EnvError:
        who = "" if agent is None else f"agent {agent!r}: "
        return EnvError(f"Env copy {copy}, step {self.observed.clock[copy]} of its episode: {who}{problem}.")
