"""The rules of level-based foraging, compiled.

Players [B, P, 3] and food [B, F, 3] are rows of (row, column, level). Food is kept in reading order, and
has level 0 once it is gone. No two pieces lie within two moves of each other, so a player is beside at
most one.
"""

from typing import NamedTuple

import numpy as np

from ding_marl.envs.compiled import compiled, uniform

ROW, COLUMN, LEVEL = range(3)
STAY, NORTH, SOUTH, WEST, EAST, LOAD = range(6)


class Rules(NamedTuple):
    size: int
    sight: int
    min_player_level: int
    max_player_level: int
    min_food_level: int
    max_food_level: int  # 0 for the total of the three weakest players
    force_coop: bool
    normalize_reward: bool
    penalty: float
    observe_agent_levels: bool


@compiled
def reset(
    indices: np.ndarray, seeds: np.ndarray, rules: Rules, players: np.ndarray, food: np.ndarray
) -> None:
    size = rules.size
    free = np.empty((size, size), np.bool_)
    for b, seed in zip(indices, seeds):
        free[:] = True
        for i in range(players.shape[1]):
            row, column = divmod(_pick(free, uniform(seed, 4 * i)), size)
            free[row, column] = False
            level = _between(rules.min_player_level, rules.max_player_level, uniform(seed, 4 * i + 1))
            players[b, i, ROW], players[b, i, COLUMN], players[b, i, LEVEL] = row, column, level

        top = rules.max_food_level or _weakest_three(players[b, :, LEVEL])
        bottom = top if rules.force_coop else rules.min_food_level
        free[0] = free[-1] = free[:, 0] = free[:, -1] = False
        food[b] = 0
        for k in range(food.shape[1]):
            cell = _pick(free, uniform(seed, 4 * k + 2))
            if cell < 0:  # a crowded board gets less food
                break
            row, column = divmod(cell, size)
            for near in range(max(row - 2, 0), min(row + 3, size)):
                reach = 2 - abs(near - row)
                free[near, max(column - reach, 0) : column + reach + 1] = False
            slot = k
            while slot and food[b, slot - 1, ROW] * size + food[b, slot - 1, COLUMN] > cell:
                for field in range(3):
                    food[b, slot, field] = food[b, slot - 1, field]
                slot -= 1
            level = _between(bottom, top, uniform(seed, 4 * k + 3))
            food[b, slot, ROW], food[b, slot, COLUMN], food[b, slot, LEVEL] = row, column, level


@compiled
def _weakest_three(levels: np.ndarray) -> int:
    """Their total level. By rank, because a sort takes seconds to compile."""
    total = 0
    for i in range(len(levels)):
        rank = 0
        for j in range(len(levels)):
            rank += levels[j] < levels[i] or (levels[j] == levels[i] and j < i)
        total += levels[i] * (rank < 3)
    return total


@compiled
def _between(low: int, high: int, draw: float) -> int:
    return low + int(draw * (high - low + 1))


@compiled
def _pick(free: np.ndarray, draw: float) -> int:
    """The flat index of a free cell, or -1 if there is none."""
    to_skip = int(draw * free.sum())
    for cell, is_free in enumerate(free.flat):
        to_skip -= is_free
        if to_skip < 0:
            return cell
    return -1


@compiled
def step(
    indices: np.ndarray,
    actions: np.ndarray,
    rules: Rules,
    players: np.ndarray,
    food: np.ndarray,
    spawned: np.ndarray,
    reward: np.ndarray,
    terminated: np.ndarray,
) -> None:
    count = players.shape[1]
    wanted, loads = np.empty(count, np.int64), np.empty(count, np.bool_)
    for b in indices:
        for i in range(count):
            action = actions[b, i, 0]
            row = players[b, i, ROW] + (action == SOUTH) - (action == NORTH)
            column = players[b, i, COLUMN] + (action == EAST) - (action == WEST)
            is_open = 0 <= row < rules.size and 0 <= column < rules.size
            for k in range(food.shape[1]):
                is_open &= not (food[b, k, LEVEL] and food[b, k, ROW] == row and food[b, k, COLUMN] == column)
            if not is_open:
                row, column = players[b, i, ROW], players[b, i, COLUMN]
            wanted[i] = row * rules.size + column
        # Only wishes clash, so a player may walk in on one whose own move has failed.
        for i in range(count):
            claims = 0
            for j in range(count):
                claims += wanted[j] == wanted[i]
            if claims == 1:
                players[b, i, ROW], players[b, i, COLUMN] = divmod(wanted[i], rules.size)

        cleared = True
        for k in range(food.shape[1]):
            level, strength = food[b, k, LEVEL], 0
            if not level:
                continue
            for i in range(count):
                gap = abs(players[b, i, ROW] - food[b, k, ROW]) + abs(
                    players[b, i, COLUMN] - food[b, k, COLUMN]
                )
                loads[i] = gap == 1 and actions[b, i, 0] == LOAD
                strength += loads[i] * players[b, i, LEVEL]
            lifted, scale = strength >= level, strength * spawned[b] if rules.normalize_reward else 1
            for i in range(count):
                if loads[i]:
                    reward[b, i] = players[b, i, LEVEL] * level / scale if lifted else -rules.penalty
            if lifted:
                food[b, k, LEVEL] = 0
            cleared &= lifted
        terminated[b] = cleared


@compiled
def observe(
    indices: np.ndarray,
    rules: Rules,
    players: np.ndarray,
    food: np.ndarray,
    spawned: np.ndarray,
    obs: np.ndarray,
    state: np.ndarray,
) -> None:
    for b in indices:
        for i in range(players.shape[1]):
            _list_things(players[b], food[b], i, rules.sight, rules.observe_agent_levels, obs[b, i])
        _list_things(players[b], food[b], 0, rules.size, True, state[b])
        state[b, -1] = spawned[b]


@compiled
def _list_things(
    players: np.ndarray, food: np.ndarray, viewer: int, sight: int, with_levels: bool, out: np.ndarray
) -> None:
    """The food in view, then the players in view with the viewer first. Each list is padded at its end."""
    row, column = players[viewer, ROW], players[viewer, COLUMN]
    top, left = max(row - sight, 0), max(column - sight, 0)
    at, food_end = 0, 3 * len(food)
    for k in range(len(food)):
        if food[k, LEVEL] and abs(food[k, ROW] - row) <= sight and abs(food[k, COLUMN] - column) <= sight:
            out[at], out[at + 1], out[at + 2] = food[k, ROW] - top, food[k, COLUMN] - left, food[k, LEVEL]
            at += 3
    for pad in range(at, food_end):
        out[pad] = 0 if pad % 3 == LEVEL else -1

    at, width = food_end, 2 + with_levels
    for place in range(len(players)):
        i = place - (place <= viewer) if place else viewer
        # The window for players keeps its size at the top and left edges, so it reaches further there.
        down, across = players[i, ROW] - top, players[i, COLUMN] - left
        if 0 <= down <= 2 * sight and 0 <= across <= 2 * sight:
            out[at], out[at + 1] = down, across
            if with_levels:
                out[at + 2] = players[i, LEVEL]
            at += width
    for pad in range(at, food_end + width * len(players)):
        out[pad] = 0 if (pad - food_end) % width == LEVEL else -1
