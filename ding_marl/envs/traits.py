"""What random play shows of a task."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ding_marl.data import tree
from ding_marl.envs.runner import Episodes, Runner, sum_to_zero
from ding_marl.envs.sightings import Sightings

USUAL_LENGTH = 100  # of an episode, where nothing tells
_MOSTLY, _RARELY = 0.5, 0.1
_SIGNIFICANT = 4  # standard errors; many actions are tested at once


@dataclasses.dataclass(frozen=True)
class Traits:
    """The defaults are what is assumed of a task that has not been played."""

    length: int = USUAL_LENGTH  # of the longest episode
    steps: int = 0
    episodes: Episodes | None = None  # those that were played to their end
    terminates_on_time: bool = False  # the longest episodes end at one step, and no value follows it
    ends_early: bool = False  # some episodes terminate sooner, so play decides how they end
    rewarded_share: float = 1.0  # of the steps, on which the team's reward was not its usual one
    final_share: float = 1.0  # of the variation in rewards, that came on an episode's last step
    zero_sum: bool = False
    own_rewards: bool = False  # every agent is paid, and not as the others are
    spillover: bool = False  # an agent's choice visibly moved the others' rewards, at once or soon
    binary_observations: bool = False  # nothing but 0 and 1 was observed
    speakers: tuple[str, ...] = ()  # the agents whose choices are messages to others
    smooth: bool = False  # observations move as a body's do, a little at each step
    one_scale: bool = False  # no observed number varies far less than the rest

    @property
    def payoff(self) -> Literal["last", "rare", "contest", "steady"]:
        """When the team is paid. In a contest it is paid throughout, and also decides the episode's end."""
        if self.final_share > (0.75 if self.length == 2 else _MOSTLY):  # of two steps, half is an even share
            return "last"
        if self.rewarded_share < _RARELY:
            return "rare"
        return "contest" if self.ends_early else "steady"

    def baseline(self) -> dict[str, Any] | None:
        """The random team's score, as a run records it."""
        if (played := self.episodes) is None or len(played.returns) < 2 or self.zero_sum:
            return None
        return played.summary() | {"returns": played.returns.tolist()}


class PlayRecord:
    """Every step that a runner takes, as rows. Call `watch` as `play_episodes` does."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._clock = runner, runner.observed.clock.copy()
        self._acts = runner.observed.acts.copy()
        self._rows: list[tuple[Any, ...]] = []
        self._terminated_at: list[int] = []
        self._binary, self._sightings = True, Sightings(runner.env.spec, runner.observed)
        self._longest = self.steps = 0
        declared = runner.env.spec.time_limit or 0
        self._limit = min(declared, runner.time_limit or declared)  # the user may cut episodes sooner
        self.is_cut = False  # the runner's time limit is not the task's

    def watch(self, _: np.ndarray, actions: list[np.ndarray] | None) -> None:
        runner = self._runner
        observed, outcome = runner.observed, runner.outcome
        if actions is not None:
            moved = observed.clock > self._clock
            ended = outcome.done & ~(self.is_cut & (observed.clock == runner.time_limit))
            copy = np.arange(len(moved))
            row = outcome.reward, runner.team_reward, ended, self._acts, list(actions), copy
            self._rows.append(tree.index(row, moved))
            self._sightings.add(self._acts, actions, observed, moved & ~outcome.done)
            self._terminated_at += observed.clock[moved & ended & ~outcome.truncated.any(1)].tolist()
            self._longest = max(self._longest, int(observed.clock[moved].max(initial=0)))
            self.steps += int(moved.sum())
            self._binary = self._binary and all(
                ((part == 0) | (part == 1)).all() for part in tree.arrays(tree.index(observed.obs, moved))
            )
        else:
            self._sightings.begin_from(observed)
        self._clock, self._acts = observed.clock.copy(), observed.acts.copy()

    def traits(self, whole: Sequence[Episodes]) -> Traits:
        """`whole` are the episodes that were played to their ends."""
        episodes = Episodes.join(whole) if any(len(each.returns) for each in whole) else None
        reward, team, last, acts, actions, copy = tree.map_arrays(
            lambda *parts: np.concatenate(parts), *self._rows
        )
        unusual = np.abs(team - np.median(team))
        several = acts.sum(1) > 1
        longest = 0 if episodes is None else int(episodes.lengths.max())
        # Random play often fails early, where a trained team plays on to the limit.
        length = max(self._longest, self._limit)
        paying = self._movers(np.broadcast_to(team[:, None], acts.shape), acts, actions)
        returns = [_ahead(reward - reward.mean(0), last, copy, discount) for discount in (0, 0.8)]
        return Traits(
            length,
            self.steps,
            episodes,
            terminates_on_time=self._terminated_at.count(longest) > 1,
            ends_early=any(step < length for step in self._terminated_at),
            rewarded_share=float((unusual > 1e-6 * np.abs(team).max()).mean()),
            final_share=float(unusual[last].sum() / max(unusual.sum(), 1e-30)),
            zero_sum=bool(reward.any()) and sum_to_zero(reward.sum(1), reward),
            own_rewards=_are_own(reward[several], acts[several]),
            spillover=any(self._movers(own.sum(1, keepdims=True) - own, acts, actions) for own in returns),
            binary_observations=self._binary,
            speakers=tuple(agent for agent in self._sightings.speakers() if agent not in paying),
            smooth=self._sightings.are_smooth(),
            one_scale=self._sightings.are_on_one_scale(),
        )

    def _movers(self, outcome: np.ndarray, acts: np.ndarray, actions: list[np.ndarray]) -> list[str]:
        """The agents whose choices, or those of their like, go with their column of `outcome` [R, N].

        Random actions are an experiment: whatever goes with one, it caused.
        """
        outcome, found = outcome - outcome.mean(0), list[str]()
        for group, action in zip(self._runner.env.spec.groups, actions):
            branches = group.action.branches
            choices = [action[..., i, None] == np.arange(size) for i, size in enumerate(branches)]
            taken = np.concatenate([*choices, action[..., len(branches) :]], -1)  # [R, n, A]
            acting = acts[:, group.span, None]
            taken = acting * (taken - (taken * acting).sum(0) / np.maximum(acting.sum(0), 1))
            terms = (taken * outcome[:, group.span, None]).sum(1)  # [R, A]
            if (np.abs(terms.sum(0)) > _SIGNIFICANT * np.sqrt(np.square(terms).sum(0))).any():
                found += map(str, group.agents)
        return found


def _ahead(reward: np.ndarray, last: np.ndarray, copy: np.ndarray, discount: float) -> np.ndarray:
    """[R, N] each row's discounted sum over the rest of its episode."""
    sums, running = np.empty_like(reward), np.zeros((copy.max() + 1, reward.shape[1]))
    for row in reversed(range(len(reward))):
        sums[row] = running[copy[row]] = reward[row] + discount * ~last[row] * running[copy[row]]
    return sums


def _are_own(reward: np.ndarray, acts: np.ndarray) -> bool:
    """Whether each agent's reward [R, N] varies, and mostly not in step with the others'."""
    if not len(reward) or not np.ptp(reward, axis=0).any():
        return False
    # In a crowd, some are not paid in a few episodes by chance.
    if (np.ptp(reward, axis=0) == 0).mean() > (0.5 if reward.shape[1] > 8 else 0):
        return False
    own = np.where(acts, reward - reward.mean(0), 0)
    common = own.sum(1, keepdims=True) / acts.sum(1, keepdims=True)
    return bool(np.square(acts * (own - common)).sum() > 0.2 * np.square(own).sum())
