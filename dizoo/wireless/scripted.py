"""The usual handover rule, which learned teams are measured against.

ding-marl eval --actor dizoo.wireless.scripted:StrongestSignal --env wireless/small
"""

from collections.abc import Mapping

import numpy as np

_PER_STATION = 4  # an observation has this many numbers for each station, and one for the user's utility


class StrongestSignal:
    """Each user connects to the station that it hears best, and then leaves any other."""

    def reset(self) -> None:
        """It remembers nothing."""

    def act(self, observations: Mapping[int, np.ndarray]) -> dict[int, int]:
        return {user: self._choose(seen) for user, seen in observations.items()}

    def _choose(self, seen: np.ndarray) -> int:
        """Action 0 does nothing, and action n toggles the link to the nth station."""
        stations = len(seen) // _PER_STATION
        linked, best = seen[:stations] > 0, int(seen[stations : 2 * stations].argmax())
        if not linked[best]:
            return best + 1
        return next((int(station) + 1 for station in np.flatnonzero(linked) if station != best), 0)
