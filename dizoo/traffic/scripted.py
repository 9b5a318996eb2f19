"""Max-pressure control, which learned traffic signals are measured against.

ding-marl eval --actor dizoo.traffic.scripted:MaxPressure --env traffic/grid2x2
"""

from collections.abc import Mapping
from typing import Any


class MaxPressure:
    """Each junction serves the phase whose lanes hold most vehicles, less those on the lanes that they feed.

    It reads the simulator, since a junction's observation leaves out the lanes that lead away.
    """

    counter = "getLastStepVehicleNumber"

    def __init__(self, env: Any) -> None:
        self._traffic = env.unwrapped.env
        self._movements: dict[str, list[set[tuple[str, str]]]] = {}

    def reset(self) -> None:
        """The roads stay as they are."""

    def act(self, observations: Mapping[str, Any]) -> dict[str, int]:
        return {junction: self._choose(junction) for junction in observations}

    def _choose(self, junction: str) -> int:
        if junction not in self._movements:
            self._movements[junction] = self._find_movements(junction)
        count = getattr(self._traffic.sumo.lane, self.counter)
        pressures = [sum(count(a) - count(b) for a, b in phase) for phase in self._movements[junction]]
        current = self._traffic.traffic_signals[junction].green_phase
        # A change costs a yellow light, so a tie keeps the phase.
        return current if pressures[current] == max(pressures) else pressures.index(max(pressures))

    def _find_movements(self, junction: str) -> list[set[tuple[str, str]]]:
        """For each green phase, the pairs of lanes that vehicles may drive from and to."""
        lights = self._traffic.sumo.trafficlight.getControlledLinks(junction)
        return [
            {
                (link[0], link[1])
                for links, colour in zip(lights, phase.state)
                if colour in "Gg"
                for link in links
            }
            for phase in self._traffic.traffic_signals[junction].green_phases
        ]


class QueuePressure(MaxPressure):
    """Max-pressure that counts only the vehicles that stand still."""

    counter = "getLastStepHaltingNumber"
