"""pogema's path finding: agents that see a small window each walk to a goal of their own.

This file runs in pogema's interpreter, so it imports only NumPy and pogema, and keeps to Python 3.8.
"""

from __future__ import annotations

from typing import Any

from pogema import GridConfig
from pogema.integrations.pettingzoo import PogemaParallel

TASKS = {
    "8x8": dict(size=8, num_agents=4, obs_radius=3, max_episode_steps=64),
    "16x16": dict(size=16, num_agents=16, obs_radius=5, max_episode_steps=128),
    "32x32": dict(size=32, num_agents=64, obs_radius=5, max_episode_steps=256),
}


class Maze(PogemaParallel):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._keeps_its_map = config.seed is not None

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        if not self._keeps_its_map:  # pogema draws the map from its config's seed, and ignores this one
            self.pogema.unwrapped.grid_config.seed = seed
        return super().reset(seed=seed, options=options)

    def layout(self) -> dict[str, Any]:
        """The whole map, for a rule in the other interpreter, to which only plain data can pass."""
        grid = self.pogema.unwrapped.grid
        return dict(
            walls=grid.get_obstacles().astype(bool),
            moves=grid.config.MOVES,
            places=dict(zip(self.possible_agents, map(tuple, grid.get_agents_xy()))),
            goals=dict(zip(self.possible_agents, map(tuple, grid.get_targets_xy()))),
        )


def make(task: str, **kwargs: Any) -> Maze:
    """The arguments are those of pogema's `GridConfig`."""
    if task not in TASKS:
        raise ValueError(f"Unknown pathfinding task '{task}'. Choose from: {', '.join(TASKS)}.")
    for key in kwargs:
        if key not in GridConfig.__fields__:  # pogema would pass over it in silence
            raise ValueError(
                f"pogema has no setting '{key}'. Choose from: {', '.join(GridConfig.__fields__)}."
            )
    return Maze(GridConfig(**{**TASKS[task], **kwargs}))
