"""The robot warehouse: robots bring requested shelves to the goals, and put them back. Follows rware 2.0."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import field_validator

from ding_marl.config import Options, option
from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.compiled import check_actions
from ding_marl.envs.drawing import PALETTE, Canvas, Colour
from ding_marl.errors import ConfigError
from dizoo.rware.envs import rules

_BLOCKS = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}  # rows and columns
_REQUESTS_PER_PAIR = {"easy": 4, None: 2, "hard": 1}  # of robots
_NAME = re.compile(
    rf"(?:rware-)?(?:(\d+)s-)?({'|'.join(_BLOCKS)})(?:-(\d+)h)?-(\d+)ag(?:-(easy|hard))?(?:-v2)?"
)
_PAY = {
    "individual": rules.Pay(1.0, 0.0, 0.0),
    "global": rules.Pay(1.0, 1.0, 0.0),
    "two_stage": rules.Pay(0.5, 0.0, 0.5),
}
_HIGHWAY, _RACK, _GOAL = (245, 245, 245), (222, 222, 222), (60, 60, 60)
_SHELF_COLOURS = {rules.SHELF: (165, 165, 180), rules.REQUESTED: (245, 205, 60)}


class WarehouseOptions(Options):
    """The keys of `env.kwargs`, which have rware's names."""

    n_agents: int = option(2, "The number of robots.", ge=1)
    request_queue_size: int = option(2, "Shelves that are requested at any time.", ge=1)
    shelf_rows: int = option(1, "Rows of blocks of shelves.", ge=1, le=15)
    shelf_columns: int = option(3, "Columns of blocks; an odd number.", ge=1, le=31)
    column_height: int = option(8, "A block is two shelves wide and this many high.", ge=1, le=31)
    sensor_range: int = option(1, "Cells that a robot sees in each direction.", ge=0, le=31)
    max_steps: int = option(500, "Steps before truncation.", ge=1, le=10**9)
    max_inactivity_steps: int | None = option(
        None, "Also truncate after so many steps with no delivery.", ge=1, le=10**9
    )
    reward_type: Literal["individual", "global", "two_stage"] = option(
        "individual", "A delivery pays 1 to its robot, 1 to every robot, or half now and half on return."
    )
    normalised_coordinates: bool = option(False, "A robot sees its x and y on a scale of 0 to 1.")

    @field_validator("shelf_columns")
    @classmethod
    def _odd(cls, columns: int) -> int:
        if columns % 2 == 0:
            raise ValueError(
                f"Expected an odd number, since the goals lie under the middle one, got {columns}"
            )
        return columns


def make(task: str, num_envs: int, **kwargs: Any) -> "Warehouse":
    """`kwargs` are laid over what the task's name says."""
    if not (match := _NAME.fullmatch(task)):
        raise ConfigError(
            f"Unknown rware task '{task}'. Write [rware-]SIZE-ROBOTSag[-easy|-hard][-v2] with a size from "
            f"{', '.join(_BLOCKS)}, as in rware/rware-tiny-2ag-v2 or rware/small-4ag-hard."
        )
    sensor_range, size, column_height, robots, difficulty = match.groups()
    named = dict(
        n_agents=int(robots),
        request_queue_size=int(robots) * _REQUESTS_PER_PAIR[difficulty] // 2,
        shelf_rows=_BLOCKS[size][0],
        shelf_columns=_BLOCKS[size][1],
        column_height=int(column_height or 8),
        sensor_range=int(sensor_range or 1),
    )
    try:
        return Warehouse(num_envs, WarehouseOptions.parse(named | kwargs))
    except ConfigError as error:
        raise ConfigError(
            f"Cannot make the rware task '{task}' from its name and env.kwargs. {error}"
        ) from None


def _floor_plan(options: WarehouseOptions) -> tuple[np.ndarray, np.ndarray]:
    """The highways [H, W], where no shelf may stand, and the goals' (x, y)."""
    block = np.ones((options.column_height + 1, 3), bool)  # with the lanes above it and to its left
    block[1:, 1:] = False
    blocks = np.tile(block, (options.shelf_rows, options.shelf_columns))
    middle = 3 * (options.shelf_columns // 2) + 1
    blocks[-len(block) :, middle : middle + 2] = True  # the queue for the goals
    highway = np.pad(blocks, ((0, 2), (0, 1)), constant_values=True)
    return highway, np.array([(middle, len(highway) - 1), (middle + 1, len(highway) - 1)])


class Warehouse(BatchedEnv):
    """`rules.describe` gives the layout of the state."""

    def __init__(self, num_envs: int, options: WarehouseOptions) -> None:
        self._options, (self.highway, self.goals) = options, _floor_plan(options)
        self._racks = np.argwhere(~self.highway)[:, ::-1].copy()
        robots, requests, racks = options.n_agents, options.request_queue_size, len(self._racks)
        if robots > self.highway.size:
            raise ConfigError(
                f"{robots} robots do not fit on {self.highway.size} cells. Use a larger warehouse."
            )
        if requests >= racks:
            raise ConfigError(
                f"{requests} requests need more than {racks} shelves, so that a delivery has another to ask "
                "for. Lower request_queue_size, or use a larger warehouse."
            )
        view = rules.OWN_FEATURES + rules.CELL_FEATURES * (2 * options.sensor_range + 1) ** 2
        super().__init__(
            EnvSpec.from_spaces(
                dict.fromkeys(range(robots), spaces.Box(-np.inf, np.inf, (view,))),
                dict.fromkeys(range(robots), spaces.Discrete(5)),
                spaces.Box(-np.inf, np.inf, (rules.ROBOT_STATE_FEATURES * robots + racks + 2 * requests,)),
                time_limit=options.max_steps,
                language="tuple",
            ),
            num_envs,
        )
        height, width = self.highway.shape
        self._units = (width - 1, height - 1) if options.normalised_coordinates else (1, 1)
        self.robots = np.zeros((num_envs, robots, 5), np.int64)
        self.shelves = np.zeros((num_envs, height, width), np.int8)
        self.streams = np.zeros((num_envs, 2), np.int64)
        self.steps, self.idle = np.zeros((2, num_envs), np.int64)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self.steps[indices] = self.idle[indices] = 0  # also refuses an index out of range
        self.streams[indices, 0], self.streams[indices, 1] = seeds, 0
        rules.reset(
            indices, self._options.request_queue_size, self._racks, self.robots, self.shelves, self.streams
        )
        self._look(indices)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        chosen, options, outcome = (
            check_actions(actions, (*self.robots.shape[:2], 1), 5),
            self._options,
            self.outcome,
        )
        self.steps += active  # also refuses too many
        indices = np.flatnonzero(active)
        rules.move(indices, chosen, self.robots, self.shelves)
        rules.work(
            indices,
            chosen,
            _PAY[options.reward_type],
            len(self._racks) - options.request_queue_size,
            self.highway,
            self._racks,
            self.goals,
            self.robots,
            self.shelves,
            self.streams,
            self.idle,
            outcome.reward,
        )
        self._look(indices)
        patience = options.max_inactivity_steps or options.max_steps
        outcome.done[:] = (self.steps >= options.max_steps) | (self.idle >= patience)
        outcome.truncated[:] = outcome.done[:, None]

    def render(self, index: int) -> np.ndarray:
        floor = [[_HIGHWAY if is_highway else _RACK for is_highway in row] for row in self.highway]
        for x, y in self.goals:
            floor[y][x] = _GOAL
        shelves = self.shelves[index].tolist()
        tiles = [list(map(_tile, *row)) for row in zip(floor, shelves)]
        for robot, (x, y, facing, load, _) in enumerate(self.robots[index].tolist()):
            colour = PALETTE[robot % len(PALETTE)]
            tiles[y][x] = _tile(floor[y][x], load or shelves[y][x], colour, facing, bool(load))
        return np.vstack([np.hstack(row) for row in tiles])

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("robots", "shelves", "streams", "steps", "idle")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in self.state_dict().items():
            array[:] = state[name]

    def _look(self, indices: np.ndarray) -> None:
        obs, state, reach = self.observed.obs[0][0], self.observed.state[0], self._options.sensor_range
        rules.observe(indices, reach, self._units, self.highway, self.robots, self.shelves, obs)
        rules.describe(indices, self.highway, self._racks, self.robots, self.shelves, state)


@functools.cache
def _tile(
    floor: Colour, shelf: int, robot: Colour | None = None, facing: int = 0, loaded: bool = False
) -> np.ndarray:
    """One cell. A robot is a disc with a dot at its front. A carried shelf is rimmed in its colour."""
    canvas = Canvas(-1, 1, 32)
    canvas.box(0, 0, 0.95, floor)
    if robot is not None and loaded:
        canvas.box(0, 0, 0.95, robot)
    if shelf:
        canvas.box(0, 0, 0.8, _SHELF_COLOURS[shelf])
    if robot is not None:
        canvas.disc(0, 0, 0.65, robot)
        canvas.disc(0.38 * rules.STEP_X[facing], -0.38 * rules.STEP_Y[facing], 0.17, (255, 255, 255))
    return canvas.image()
