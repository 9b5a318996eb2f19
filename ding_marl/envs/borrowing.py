"""Evaluating in the training copies, for a simulator of which no more can be open."""

import numpy as np

from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.errors import notice


class Borrower(Runner):
    """Runs episodes in the copies of `owner`, whose own are abandoned."""

    def __init__(self, owner: Runner, options: EnvOptions) -> None:
        super().__init__(owner.env, options, watchdog=owner.watchdog)
        self._owner = owner
        self._fruitless = 0  # times that training was interrupted before any episode had ended

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        if not self._owner.abandoned and not self._owner.episodes:
            self._fruitless += 1
            if self._fruitless == 2:
                notice(
                    "Evaluation restarts the training episodes, and none has yet reached its end. Raise "
                    "policy.eval.every_steps above an episode's length times env.collector_env_num."
                )
        self._owner.abandoned = True
        self.env.set_opponents(None)
        super().reset(indices, seeds)
