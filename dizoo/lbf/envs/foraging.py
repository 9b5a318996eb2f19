"""Level-based foraging: players join forces to lift food. Follows lbforaging 2.0."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import model_validator

from ding_marl.config import Options, option
from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.compiled import check_actions
from ding_marl.envs.drawing import PALETTE, Canvas, Colour
from ding_marl.errors import ConfigError
from dizoo.lbf.envs import rules

_NAME = re.compile(r"(?:Foraging-)?(?:(\d+)s-)?(\d+)x\2-(\d+)p-(\d+)f(-coop)?(?:-v3)?")
_SIZES = range(3, 101)
_FOOD_COLOUR = (170, 30, 40)


class ForagingOptions(Options):
    """The keys of `env.kwargs`, which have lbforaging's names."""

    players: int = option(2, "The number of players.", ge=1)
    max_num_food: int = option(2, "Pieces of food, if there is room.", ge=1)
    sight: int = option(2, "Cells that a player sees in each direction.", ge=0, le=1000)
    force_coop: bool = option(False, "All food has the highest level.")
    max_episode_steps: int = option(50, "Steps before truncation.", ge=1, le=10**9)
    min_player_level: int = option(1, "The lowest level of a player.", ge=1)
    max_player_level: int = option(2, "The highest.", ge=1, le=1000)
    min_food_level: int = option(1, "The lowest level of food.", ge=1)
    max_food_level: int | None = option(
        None, "The highest. Default: the total of the three weakest players.", ge=1, le=1000
    )
    normalize_reward: bool = option(True, "Scale rewards so that clearing the board earns the team 1.")
    penalty: float = option(0.0, "What each loader loses when the food is too heavy.")
    observe_agent_levels: bool = option(True, "Players see their own and each other's levels.")

    @model_validator(mode="after")
    def _levels_in_order(self) -> Self:
        if self.min_player_level > self.max_player_level:
            raise ValueError("min_player_level must not exceed max_player_level")
        if self.force_coop:
            self.refuse_unused("all food has the highest level in a coop task", "min_food_level")
        highest = self.max_food_level or min(self.players, 3) * self.min_player_level
        if self.min_food_level > highest:
            raise ValueError(f"min_food_level must be at most {highest}. Lower it, or raise max_food_level")
        return self


def make(task: str, num_envs: int, **kwargs: Any) -> "Foraging":
    """`kwargs` are laid over what the task's name says."""
    if not (match := _NAME.fullmatch(task)):
        raise ConfigError(
            f"Unknown lbf task '{task}'. Write [Foraging-][2s-]SIZExSIZE-PLAYERSp-FOODf[-coop][-v3] for a "
            "square board, as in lbf/Foraging-8x8-2p-2f-coop-v3 or lbf/2s-10x10-3p-3f."
        )
    sight, size, players, food, coop = match.groups()
    named = dict(
        players=int(players), max_num_food=int(food), sight=int(sight or size), force_coop=bool(coop)
    )
    try:
        return Foraging(num_envs, int(size), ForagingOptions.parse(named | kwargs))
    except ConfigError as error:
        raise ConfigError(
            f"Cannot make the lbf task '{task}' from its name and env.kwargs. {error}"
        ) from None


class Foraging(BatchedEnv):
    """The state is all the food, all the players, and the total level of the food at the start."""

    def __init__(self, num_envs: int, size: int, options: ForagingOptions) -> None:
        players, food = options.players, options.max_num_food
        if size not in _SIZES:
            raise ConfigError(f"The board's side must be from {_SIZES[0]} to {_SIZES[-1]}, got {size}.")
        if players >= size**2 or food > (size - 2) ** 2:
            raise ConfigError(
                f"A board of side {size} holds at most {size**2 - 1} players and {(size - 2) ** 2} food, "
                f"got {players} and {food}. Use a larger one."
            )
        view = spaces.Box(-1, np.inf, (3 * food + (2 + options.observe_agent_levels) * players,))
        super().__init__(
            EnvSpec.from_spaces(
                dict.fromkeys(range(players), view),
                dict.fromkeys(range(players), spaces.Discrete(6)),
                spaces.Box(-1, np.inf, (3 * (food + players) + 1,)),
                time_limit=options.max_episode_steps,
                language="tuple",
            ),
            num_envs,
        )
        padded, width = {"present": 0, "absent": -1}, 2 + options.observe_agent_levels
        self.metadata = {
            "entities": {  # a player sees itself first
                "food": padded | {"width": 3, "count": food},
                "players": padded | {"start": 3 * food + width, "width": width},
                "all_food": padded | {"width": 3, "count": food, "state": True},
                "all_players": padded | {"width": 3, "count": players, "state": True},
            }
        }
        values: dict[str, Any] = dict(options) | dict(size=size, max_food_level=options.max_food_level or 0)
        self._rules = rules.Rules(*(values[name] for name in rules.Rules._fields))
        self._max_steps = options.max_episode_steps
        self.players = np.zeros((num_envs, players, 3), np.int64)
        self.food = np.zeros((num_envs, food, 3), np.int64)
        self.spawned, self.steps = np.zeros((2, num_envs), np.int64)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self.steps[indices] = 0  # also refuses an index out of range
        rules.reset(indices, seeds, self._rules, self.players, self.food)
        self.spawned[indices] = self.food[indices, :, rules.LEVEL].sum(1)
        self._look(indices)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        chosen, outcome = check_actions(actions, (*self.players.shape[:2], 1), 6), self.outcome
        self.steps += active  # also refuses too many
        indices = np.flatnonzero(active)
        rules.step(
            indices,
            chosen,
            self._rules,
            self.players,
            self.food,
            self.spawned,
            outcome.reward,
            outcome.terminated,
        )
        self._look(indices)
        cleared = outcome.terminated[:, 0]
        outcome.done[:] = cleared | (self.steps >= self._max_steps)
        outcome.truncated[:] = (outcome.done & ~cleared)[:, None]

    def render(self, index: int) -> np.ndarray:
        tiles = [[_tile()] * self._rules.size for _ in range(self._rules.size)]
        for row, column, level in self.food[index].tolist():
            if level:
                tiles[row][column] = _tile(_FOOD_COLOUR, level)
        for player, (row, column, level) in enumerate(self.players[index].tolist()):
            tiles[row][column] = _tile(PALETTE[player % len(PALETTE)], level)
        return np.vstack([np.hstack(row) for row in tiles])

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("players", "food", "spawned", "steps")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in self.state_dict().items():
            array[:] = state[name]

    def _look(self, indices: np.ndarray) -> None:
        obs, state = self.observed.obs[0][0], self.observed.state[0]
        rules.observe(indices, self._rules, self.players, self.food, self.spawned, obs, state)


@functools.cache
def _tile(colour: Colour | None = None, level: int = 0) -> np.ndarray:
    """One cell. Food is a square and a player a disc, each with a dot for every level."""
    canvas = Canvas(-1, 1, 48)
    canvas.box(0, 0, 0.96, (238, 238, 238))
    if colour == _FOOD_COLOUR:
        canvas.box(0, 0, 0.72, _FOOD_COLOUR)
    elif colour is not None:
        canvas.disc(0, 0, 0.85, colour)
    for dot in range(level):
        angle, ring = 2 * math.pi * dot / level, 0.42 * (level > 1)
        canvas.disc(ring * math.sin(angle), ring * math.cos(angle), min(0.16, 1 / level), (255, 255, 255))
    return canvas.image()
