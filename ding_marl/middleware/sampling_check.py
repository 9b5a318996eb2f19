"""Finding out whether a team plays better when it draws its actions."""

import dataclasses

import numpy as np

from ding_marl.envs.runner import Episodes
from ding_marl.runs.gains import is_clear

_EVALUATIONS_POOLED, FEWEST_EPISODES = 3, 4
_TO_SWITCH = 1.5  # standard errors of the gain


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

    def prefers_sampling(
        self, greedy: Episodes, sampled: Episodes, so_far: bool, presumed: bool = False
    ) -> bool:
        """Both played the same episodes. If sampling is `presumed` better, greedy play must prove itself."""
        gains = [drawn - best for drawn, best in zip(sampled.returns.tolist(), greedy.returns.tolist())]
        self.gains = [*self.gains, gains][-_EVALUATIONS_POOLED:]
        pooled = [gain for each in self.gains for gain in each]
        if presumed:
            return not is_clear([-gain for gain in pooled], _TO_SWITCH)
        if so_far:  # a few episodes in which greedy play was lucky do not undo what has been found
            return is_clear(pooled, 0) and not is_clear([-gain for gain in gains], _TO_SWITCH)
        return len(pooled) >= FEWEST_EPISODES and is_clear(gains, 0) and is_clear(pooled, _TO_SWITCH)
