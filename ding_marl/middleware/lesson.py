"""A teacher beside the copies that collect."""

import numpy as np

from ding_marl.data import Observed
from ding_marl.envs.players import Player
from ding_marl.envs.runner import Episodes


class Lesson:
    """The `advisor` is asked at every step, and plays out the episodes that begin while it `leads`."""

    def __init__(self, advisor: Player, copies: int) -> None:
        self.advisor, self.leads = advisor, True
        self.led = np.zeros(copies, bool)  # the copies whose episode it plays
        self.played: list[Episodes] = []  # those that it has finished

    def begin(self, copies: np.ndarray, seeds: np.ndarray) -> None:
        self.led[copies] = self.leads
        self.advisor.reset(copies, seeds)

    def advise(self, observed: Observed, active: np.ndarray) -> list[np.ndarray]:
        return self.advisor.act(observed._replace(acts=observed.acts & active[:, None]))

    def end(self, copies: np.ndarray, episodes: Episodes) -> None:
        if self.led[copies].any():
            self.played.append(episodes.in_order(np.flatnonzero(self.led[copies])))
        self.led[copies] = False
