"""A rule-based team for simple_spread, which learned teams are measured against.

ding-marl eval --actor dizoo.mpe.scripted:SpreadTeam --env mpe/simple_spread
"""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import linear_sum_assignment

_COASTING = 0.4  # how far a unit of velocity carries an agent that stops pushing
_NEAR_ENOUGH = 0.1  # half of how far one push does


class SpreadTeam:
    """Agents take the landmarks that are nearest in total, and do not avoid each other."""

    def reset(self) -> None:
        """It remembers nothing."""

    def act(self, observations: Mapping[str, np.ndarray]) -> dict[str, object]:
        seen, n = np.stack(list(observations.values())), len(observations)
        offsets = seen[:, 4 : 4 + 2 * n].reshape(n, n, 2)  # [agent, landmark, axis]
        left = offsets[linear_sum_assignment(np.linalg.norm(offsets, axis=-1))] - _COASTING * seen[:, :2]
        needs = np.stack([np.full(n, _NEAR_ENOUGH), -left[:, 0], left[:, 0], -left[:, 1], left[:, 1]], 1)
        return dict(zip(observations, self.choose(needs)))

    def choose(self, needs: np.ndarray) -> list[object]:
        """`needs` [N, 5] is how far each agent has yet to go in the direction of each move."""
        return needs.argmax(1).tolist()


class ContinuousSpreadTeam(SpreadTeam):
    """The same moves, at full strength, for `continuous_actions=true`."""

    def choose(self, needs: np.ndarray) -> list[object]:
        return list(np.eye(5, dtype=np.float32)[needs.argmax(1)])
