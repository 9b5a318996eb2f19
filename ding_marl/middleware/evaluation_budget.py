"""Fitting evaluation into a share of the simulator's steps."""

import dataclasses
import math

from ding_marl.envs.options import EVALUATION_EPISODES

SHORTEST_CUT = 1000
_FEWEST_POINTS, _MOST_POINTS = 3, 20  # on the curve


@dataclasses.dataclass
class EvaluationRecord:
    """What a checkpoint keeps. Lengths are means, and 0 until an episode has ended."""

    steps: int = 0
    training_length: float = 0.0  # of the episodes that ended last
    evaluation_length: float = 0.0  # of the last evaluation


class EvaluationBudget:
    def __init__(
        self, share: float, max_env_step: int, episodes: int | None, scenarios: int = 1, plays: int = 1
    ) -> None:
        """`episodes` is the user's number for each evaluation, if they gave one.

        An evaluation may play its episodes `plays` times.
        """
        self._share, self._allowance, self._episodes = share, share * max_env_step, episodes
        self.record, self._scenarios, self._plays = EvaluationRecord(), scenarios, plays
        self.longest_episode = max(
            int(self._allowance / _FEWEST_POINTS / max(episodes or 1, scenarios)), SHORTEST_CUT
        )

    def episodes(self, cut: int) -> int:
        """Where few can be afforded in all, the curve gets as many points as each point gets episodes."""
        affordable = self._allowance / self._length(cut)
        fitting = int(max(affordable / _MOST_POINTS, math.sqrt(affordable), 1))
        if self._plays > 1:  # or what `allows` keeps in reserve would leave the curve one point
            fitting = max(min(fitting, int(affordable / (2 * self._plays + 1))), 1)
        wanted = self._episodes or min(fitting, EVALUATION_EPISODES)
        return self._scenarios * math.ceil(wanted / self._scenarios)

    def allows(self, env_step: int, cut: int) -> bool:
        """Whether an evaluation now keeps to the share so far, and leaves enough for the final one."""
        cost = self.episodes(cut) * self._length(cut)
        return (
            cost
            <= min(self._share * env_step, self._allowance - (2 * self._plays - 1) * cost) - self.record.steps
        )

    def has_room(self, cut: int) -> bool:
        return self.record.steps + self.episodes(cut) * self._length(cut) <= self._allowance

    def _length(self, cut: int) -> float:
        return min(max(self.record.training_length, self.record.evaluation_length) or cut, cut)
