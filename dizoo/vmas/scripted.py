"""A feedback rule for VMAS's balance, which learned teams are measured against.

ding-marl eval --actor dizoo.vmas.scripted:LevelLift --env vmas/balance env.team_reward=mean
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

_HOVER = 0.3  # about the share of an agent's strength that carries the load
_TILT = 0.15  # the steepest that the beam is held, in radians


class LevelLift:
    """The agents raise the beam to the goal's height, and tilt it to keep the package near its middle.

    It needs continuous actions, and does not carry the package sideways.
    """

    def reset(self) -> None:
        self._stations: np.ndarray | None = None

    def act(self, observations: Any) -> Any:
        by_name = isinstance(observations, Mapping)
        seen = np.stack(list(observations.values()) if by_name else observations)
        velocity, from_package, from_beam = seen[:, 2:4], seen[:, 4:6], seen[:, 6:8]
        above_goal, package_speed, beam_speed, spin = seen[0, 9], seen[0, 10], seen[0, 12], seen[0, 14]
        angle = (seen[0, 15] + np.pi / 2) % np.pi - np.pi / 2  # it is observed modulo pi
        if self._stations is None:
            self._stations = 0.9 * from_beam[:, 0]  # a little inside the beam's ends

        off_centre = from_beam[0, 0] - from_package[0, 0]
        wanted = np.clip(0.5 * off_centre + 3 * (package_speed - beam_speed), -_TILT, _TILT)
        turn = (10 * (wanted - angle) - 10 * spin) * self._stations
        lift = np.clip(_HOVER - 4 * above_goal - 3 * velocity[:, 1].mean(), 0, 0.9)
        sideways = 5 * (self._stations - from_beam[:, 0]) + 2 * (beam_speed - velocity[:, 0])
        forces = np.stack([sideways, lift + turn], 1).clip(-1, 1).astype(np.float32)
        return dict(zip(observations, forces)) if by_name else tuple(forces)
