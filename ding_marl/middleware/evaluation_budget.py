"""Fitting evaluation into a share of the simulator's steps."""

import dataclasses
import math

from ding_marl.envs.options import EVALUATION_EPISODES

_MOST_POINTS = 20  # on the curve


@dataclasses.dataclass
class EvaluationRecord:
    """What a checkpoint keeps. Lengths are means, and 0 until an episode has ended."""

    steps: int = 0
    training_length: float = 0.0  # of the episodes that ended last
    evaluation_length: float = 0.0  # of the last evaluation


class EvaluationBudget:
    def __init__(self, share: float, max_env_step: int, episodes: int | None) -> None:
        """`episodes` is the user's number for each evaluation, if they gave one."""
        self._share, self._allowance, self._episodes = share, share * max_env_step, episodes
        self.record = EvaluationRecord()

    def episodes(self) -> int:
        """Where few can be afforded in all, the curve gets as many points as each point gets episodes."""
        affordable = self._allowance / max(self._length, 1)
        fitting = int(max(affordable / _MOST_POINTS, math.sqrt(affordable), 1))
        return self._episodes or min(fitting, EVALUATION_EPISODES)

    def allows(self, env_step: int) -> bool:
        """Whether an evaluation now keeps to the share so far, and leaves enough for the final one."""
        cost = self.episodes() * self._length
        return 0 < cost <= min(self._share * env_step, self._allowance - cost) - self.record.steps

    @property
    def _length(self) -> float:
        return max(self.record.training_length, self.record.evaluation_length)
