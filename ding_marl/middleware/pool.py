"""The stage that keeps earlier copies of the learners, and says how often each is played."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from ding_marl.envs.runner import Episodes
from ding_marl.middleware.context import Context
from ding_marl.policy import Policy
from ding_marl.policy.base import load_weights
from ding_marl.policy.opponents import OPPONENT, RANDOM, Lineup, Member

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

_EPISODES_REMEMBERED = 50  # against each member
_EVEN_SHARE = 0.5  # of the draws, so that an easy member is not forgotten


class Roster:
    """Earlier copies of `policy`, and the recent return of whoever plays against each."""

    def __init__(self, policy: Policy, size: int) -> None:
        self._policy, self._size = policy, size
        self._members: dict[int, Member] = {}
        self._results: dict[int, list[float]] = {RANDOM: [0.0, 0]}  # the mean return, and the episodes

    def add_copy(self) -> None:
        if len(self._members) == self._size:
            hardness = self._hardness()
            easiest = min(self._members, key=hardness.__getitem__)
            del self._members[easiest], self._results[easiest]
        number = self._policy.env_step
        self._members[number], self._results[number] = self._copy(number), [0.0, 0]

    def note(self, episodes: Episodes | None) -> None:
        """Takes the opponents' numbers out of the episodes' `info`."""
        if episodes is None or OPPONENT not in episodes.info:
            return
        for number, earned in zip(episodes.info.pop(OPPONENT).tolist(), episodes.returns.tolist()):
            if (result := self._results.get(number)) is not None:
                result[1] = min(result[1] + 1, _EPISODES_REMEMBERED)
                result[0] += (earned - result[0]) / result[1]

    def lineup(self) -> Lineup:
        """Prioritised fictitious self-play (Vinyals et al., 2019): chances grow with hardness squared."""
        weights = np.square(list(self._hardness().values())) + 1e-9
        chances = _EVEN_SHARE / len(weights) + (1 - _EVEN_SHARE) * weights / weights.sum()
        return Lineup(dict(self._members), dict(zip(self._results, chances)), self._policy.options.fused)

    def worst_return(self) -> float:
        return min((mean for mean, count in self._results.values() if count), default=np.nan)

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": [member.network.state_dict() for member in self._members.values()],
            "results": list(self._results.items()),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._results = dict(state["results"])
        self._members = {number: self._copy(number) for number in self._results if number != RANDOM}
        for member, weights in zip(self._members.values(), state["weights"], strict=True):
            load_weights(member.network, weights)

    def _copy(self, env_step: int) -> Member:
        return Member(self._policy.actor().network, copy.deepcopy(self._policy.exploration), env_step)

    def _hardness(self) -> dict[int, float]:
        """From 0 for the member against which most is earned, to 1 for the least and for the unplayed."""
        means = [mean for mean, count in self._results.values() if count] or [0.0]
        return {
            number: (max(means) - mean) / (float(np.ptp(means)) or 1) if count else 1.0
            for number, (mean, count) in self._results.items()
        }


class Pool:
    """Reads `ctx.episodes`, and writes `ctx.opponents` for the next rollout.

    With a rival, the team plays the rival's copies, and the rival takes an iteration against the team's.
    """

    checkpoint_key = "Pool"

    def __init__(self, trainer: "Trainer") -> None:
        options, self._rival = trainer.config.env.pool, trainer.rival
        self._every_steps, self._copied_at = options.every_steps or 1, 0
        self._own = self._opponents = Roster(trainer.policy, options.size)
        self._parts: dict[str, Any] = {"own": self._own}
        if self._rival is not None:
            self._opponents = Roster(self._rival.policy, options.size)
            self._parts |= {"opponents": self._opponents, "rival": self._rival}

    def start(self, ctx: Context) -> None:
        ctx.opponents = self._opponents.lineup()

    def __call__(self, ctx: Context) -> None:
        self._opponents.note(ctx.episodes)
        if self._rival is not None and ctx.stop_reason is None:
            self._own.note(self._rival.take_turn(ctx, self._own.lineup()))
        if ctx.env_step // self._every_steps > self._copied_at // self._every_steps:
            self._copied_at = ctx.env_step
            for roster in {self._own, self._opponents}:
                roster.add_copy()
        ctx.opponents = self._opponents.lineup()
        ctx.metrics["pool/worst_return"] = self._opponents.worst_return()

    def finish(self, ctx: Context) -> None:
        if self._rival is not None:
            self._rival.save(ctx.policy.run_dir / "rival")

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()} | {"at": self._copied_at}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._copied_at = state["at"]
        for name, part in self._parts.items():
            part.load_state_dict(state[name])
