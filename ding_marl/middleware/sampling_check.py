"""Finding out whether a team plays better when it draws its actions."""

import dataclasses
import math

import numpy as np

from ding_marl.envs.runner import Episodes

_EVALUATIONS_POOLED, _FEWEST_EPISODES = 3, 4
_TO_SWITCH, _TO_STAY = 2.0, 1.0  # standard errors of the gain


@dataclasses.dataclass
class SamplingCheck:
    """Training is sampled play already, so evaluation spends steps on it only when that looks better."""

    training: list[float] = dataclasses.field(default_factory=list)  # the latest episodes' returns
    gains: list[list[float]] = dataclasses.field(default_factory=list)  # by evaluation, then by episode

    def note_training(self, episodes: Episodes) -> None:
        self.training = [*self.training, *episodes.returns.tolist()][-64:]

    def doubts(self, greedy: Episodes) -> bool:
        if self.training and np.mean(self.training) > greedy.returns.mean():
            return True
        self.gains = []
        return False

    def prefers_sampling(self, greedy: Episodes, sampled: Episodes, so_far: bool) -> bool:
        """Both played the same episodes."""
        gains = [drawn - best for drawn, best in zip(sampled.returns.tolist(), greedy.returns.tolist())]
        self.gains = [*self.gains, gains][-_EVALUATIONS_POOLED:]
        pooled = np.concatenate(self.gains)
        if len(pooled) < _FEWEST_EPISODES or np.mean(gains) <= 0:
            return False
        error = pooled.std(ddof=1) / math.sqrt(len(pooled))
        return bool(pooled.mean() > (_TO_STAY if so_far else _TO_SWITCH) * error)
