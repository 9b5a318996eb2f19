"""Gymnasium's FrozenLake with no holes and no slipping: only a shortest path reaches the goal in time."""

import gymnasium

from ding_marl.errors import ConfigError

_CORNERS = {"top_left": (0, 0), "top_right": (0, -1), "bottom_left": (-1, 0), "bottom_right": (-1, -1)}


def make(size: int = 12, start: str = "top_left", render_mode: str | None = None) -> gymnasium.Env:
    """The goal is in the corner opposite `start`. The time limit is the length of a shortest path."""
    if start not in _CORNERS:
        raise ConfigError(f"env.kwargs.start must be one of {', '.join(_CORNERS)}, got {start!r}.")
    cells, (row, column) = [["F"] * size for _ in range(size)], _CORNERS[start]
    cells[row][column], cells[~row][~column] = "S", "G"
    layout = ["".join(line) for line in cells]
    return gymnasium.make(
        "FrozenLake-v1",
        2 * (size - 1),
        disable_env_checker=True,
        desc=layout,
        is_slippery=False,
        render_mode=render_mode,
    )
