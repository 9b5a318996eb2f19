"""Shortest paths, which learned teams are measured against.

ding-marl eval --actor dizoo.pathfinding.scripted:ShortestPath --env pathfinding/8x8 env_manager.python=...
"""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

Cell = tuple[int, int]
_WAIT = 0
_NEAR, _DITHER = 2, 0.25  # the steps within which another is in the way, and the chance of a random move then


class ShortestPath:
    """Each agent takes a shortest path around the others, or else up to them.

    Near another it sometimes moves at random, or two would mirror each other for ever. It sees the whole
    map, where a learned agent sees a window.
    """

    def __init__(self, env: Any) -> None:
        self._env = env

    def reset(self) -> None:
        self._rng = np.random.default_rng(0)

    def act(self, observations: Mapping[str, Any]) -> dict[str, int]:
        layout = self._env.layout()
        places = {agent: layout["places"][agent] for agent in observations}
        actions = {}
        for agent, place in places.items():
            way = (layout["walls"], layout["moves"], place, layout["goals"][agent])
            actions[agent] = _first_move(*way, taken=set(places.values())) or _first_move(*way, taken=())
            near = sum(
                abs(row - place[0]) + abs(column - place[1]) <= _NEAR for row, column in places.values()
            )
            if near > 1 and self._rng.random() < _DITHER:
                actions[agent] = int(self._rng.integers(len(layout["moves"])))
        return actions


def _first_move(
    walls: np.ndarray, moves: Sequence[Sequence[int]], start: Cell, goal: Cell, taken: Collection[Cell]
) -> int:
    """By breadth-first search, which the wall around the map keeps inside it. With no path, wait."""
    first, frontier = {start: _WAIT}, deque([start])
    while frontier and goal not in first:
        here = frontier.popleft()
        for action, (down, right) in enumerate(moves):
            cell = (here[0] + down, here[1] + right)
            if cell not in first and cell not in taken and not walls[cell]:
                first[cell] = first[here] or action
                frontier.append(cell)
    return first.get(goal, _WAIT)
