"""The rules of a battle, compiled. There are U units: A allies, then E enemies.

An order is 0 to 3 to walk north, east, south or west, 4 to stop, or 5 + k to attack opponent k.
The enemy numbers its opponents from the last ally to the first.
"""

import math
from typing import NamedTuple

import numpy as np

from ding_marl.envs.compiled import compiled, uniform

SIDE = 32.0
STOP, ATTACK = 4, 5
KINDS = 6  # of unit, two of which are on no fixed map
OWN_FEATURES, OTHER_FEATURES = 4 + KINDS, 7 + KINDS
TICKS = 8  # in a step
# A step's random draws are [DRAWS, U]: a row for each tick's reload times, and the enemy's two choices.
CHASE_DRAW, AIM_DRAW, DRAWS = TICKS, TICKS + 1, TICKS + 2
_TICK = 1 / 16  # seconds
_WIN_BONUS = 1.0


class Field(NamedTuple):
    """All that changes in B battles."""

    position: np.ndarray  # [B, U, 2]
    health: np.ndarray  # [B, U] 0 for the dead
    cooldown: np.ndarray  # [B, U] seconds until it can fire; goes on falling below 0
    order: np.ndarray  # [B, U] the latest
    rally: np.ndarray  # [B, U, 2] where an enemy goes when it sees nobody
    steps: np.ndarray  # [B]
    seed: np.ndarray  # [B]


@compiled
def deploy(field: Field, units: np.ndarray, allies: int, indices: np.ndarray) -> None:
    push = np.empty((len(units), 2))
    for b in indices:
        for i in range(len(units)):
            camp = SIDE / 4 if i < allies else 3 * SIDE / 4
            field.position[b, i, 0] = camp + 4 * uniform(field.seed[b], 2 * i) - 2
            field.position[b, i, 1] = SIDE / 2 + 4 * uniform(field.seed[b], 2 * i + 1) - 2
            field.health[b, i], field.cooldown[b, i], field.order[b, i] = units[i].health, 0.0, STOP
        field.steps[b] = 0
        _separate(field.position[b], field.health[b], units, push)


@compiled
def roll(seed: np.ndarray, steps: np.ndarray, draws: np.ndarray) -> None:
    """Fill `draws` [B, DRAWS, U] for the coming step. Those before step 0's placed the units."""
    count = draws.shape[2]
    for b in range(len(draws)):
        for row in range(DRAWS):
            for i in range(count):
                draws[b, row, i] = uniform(seed[b], ((steps[b] + 1) * DRAWS + row) * count + i)


@compiled
def fight(
    field: Field,
    units: np.ndarray,
    actions: np.ndarray,
    active: np.ndarray,
    draws: np.ndarray,
    aim_at_random: bool,
    deadly_walls: bool,
    reward: np.ndarray,
    won: np.ndarray,
) -> None:
    """One step. Writes the team's `reward` and `won`, both [B]."""
    allies, count = actions.shape[1], len(units)
    before, damage, push = np.empty(count), np.empty(count), np.empty((count, 2))
    for b in range(len(active)):
        if not active[b]:
            continue
        position, health, cooldown = field.position[b], field.health[b], field.cooldown[b]
        order, rally = field.order[b], field.rally[b]
        for i in range(count):
            before[i] = health[i]
            if field.steps[b] == 0:  # opposite its start, so that it passes through the centre
                rally[i, 0], rally[i, 1] = SIDE - position[i, 0], SIDE - position[i, 1]
            if health[i] == 0:
                order[i] = STOP
            elif i < allies:
                order[i] = actions[b, i, 0]
            else:
                aim = draws[b, AIM_DRAW, i] if aim_at_random else -1.0
                chase = draws[b, CHASE_DRAW, i]
                order[i] = _enemy_order(i, position, health, rally, units, allies, order[i], aim, chase)
        for tick in range(TICKS):
            _fire(position, health, cooldown, order, units, allies, draws[b, tick], damage)
            _walk_and_bleed(position, health, order, units, damage, deadly_walls)
            _separate(position, health, units, push)
        field.steps[b] += 1

        dealt, allies_live, enemies_live = 0.0, False, False
        for i in range(allies):
            allies_live |= health[i] > 0
        for i in range(allies, count):
            enemies_live |= health[i] > 0
            dealt += (before[i] - health[i]) / units[i].health
        won[b] = allies_live and not enemies_live  # both armies may fall in one tick
        reward[b] = dealt / (count - allies) + _WIN_BONUS * won[b]


@compiled
def target_of(i: int, order: int, allies: int) -> int:
    """The unit that an order to attack means, when given to unit `i`."""
    return allies + order - ATTACK if i < allies else allies - 1 - (order - ATTACK)


@compiled
def _heading(order: int) -> tuple[int, int]:
    return (order == 1) - (order == 3), (order == 0) - (order == 2)


@compiled
def _squared_gap(position: np.ndarray, i: int, j: int) -> float:
    return (position[i, 0] - position[j, 0]) ** 2 + (position[i, 1] - position[j, 1]) ** 2


@compiled
def _enemy_order(
    i: int,
    position: np.ndarray,
    health: np.ndarray,
    rally: np.ndarray,
    units: np.ndarray,
    allies: int,
    last_order: int,
    aim: float,
    chase: float,
) -> int:
    """Keep to a target while it is in reach; else attack another, chase one in sight, or go to `rally`.

    A new target is the nearest, unless `aim` is a random draw.
    """
    in_reach = in_sight = 0
    nearest, least = 0, np.inf
    for k in range(allies):
        j = allies - 1 - k
        if health[j] > 0:
            gap = _squared_gap(position, i, j)
            in_sight += gap < units[i].sight ** 2
            if gap < units[i].reach ** 2:
                if last_order == ATTACK + k:
                    return last_order
                in_reach += 1
                if gap < least:
                    nearest, least = k, gap
    if in_reach:
        if aim < 0:
            return ATTACK + nearest
        return ATTACK + _nth_within(i, position, health, allies, units[i].reach, int(aim * in_reach))
    x, y = rally[i, 0], rally[i, 1]
    if in_sight:
        j = allies - 1 - _nth_within(i, position, health, allies, units[i].sight, int(chase * in_sight))
        x, y = position[j, 0], position[j, 1]
    east, north = x - position[i, 0], y - position[i, 1]
    if abs(north) >= abs(east):
        return 0 if north >= 0 else 2
    return 1 if east > 0 else 3


@compiled
def _nth_within(i: int, position: np.ndarray, health: np.ndarray, allies: int, radius: float, n: int) -> int:
    """Enemy `i`'s number for the nth living ally within `radius`, or for the last if there are fewer."""
    found = 0
    for k in range(allies):
        j = allies - 1 - k
        if n >= 0 and health[j] > 0 and _squared_gap(position, i, j) < radius**2:
            found, n = k, n - 1
    return found


@compiled
def _fire(
    position: np.ndarray,
    health: np.ndarray,
    cooldown: np.ndarray,
    order: np.ndarray,
    units: np.ndarray,
    allies: int,
    draws: np.ndarray,
    damage: np.ndarray,
) -> None:
    """All shots of a tick land together, so `damage` [U] is only added up here."""
    damage[:] = 0.0
    for i in range(len(units)):
        loaded = cooldown[i] <= 0
        cooldown[i] -= _TICK
        if loaded and order[i] >= ATTACK and health[i] > 0:
            j = target_of(i, order[i], allies)
            if health[j] > 0 and _squared_gap(position, i, j) < units[i].reach ** 2:
                damage[j] += units[i].damage
                cooldown[i] = units[i].reload + (3 * draws[i] - 1) * _TICK


@compiled
def _walk_and_bleed(
    position: np.ndarray,
    health: np.ndarray,
    order: np.ndarray,
    units: np.ndarray,
    damage: np.ndarray,
    deadly_walls: bool,
) -> None:
    for i in range(len(units)):
        if health[i] > 0:
            east, north = _heading(order[i])
            x = position[i, 0] = min(max(position[i, 0] + east * units[i].speed * _TICK, 0.0), SIDE)
            y = position[i, 1] = min(max(position[i, 1] + north * units[i].speed * _TICK, 0.0), SIDE)
            at_wall = min(x, y) == 0 or max(x, y) == SIDE
            health[i] = 0.0 if deadly_walls and at_wall else max(health[i] - damage[i], 0.0)


@compiled
def _separate(position: np.ndarray, health: np.ndarray, units: np.ndarray, push: np.ndarray) -> None:
    """Each of two living units that overlap gives way by half the overlap, all pairs at once."""
    push[:] = 0.0
    for i in range(len(units)):
        if health[i] == 0:
            continue
        for j in range(i + 1, len(units)):
            gap, contact = _squared_gap(position, i, j), units[i].radius + units[j].radius
            if gap < contact**2 and health[j] > 0:
                share = max(contact / (math.sqrt(gap) + 1e-6) - 1, 0.0) / 2
                for axis in range(2):
                    shift = share * (position[i, axis] - position[j, axis])
                    push[i, axis] += shift
                    push[j, axis] -= shift
    for i in range(len(units)):
        position[i, 0] += push[i, 0]
        position[i, 1] += push[i, 1]


@compiled
def observe(
    field: Field,
    units: np.ndarray,
    indices: np.ndarray,
    see_enemy_actions: bool,
    obs: np.ndarray,
    mask: np.ndarray,
    state: np.ndarray,
) -> None:
    """An ally sees each other unit in sight, and then itself. The state has every unit, unscaled."""
    allies, count = obs.shape[1], len(units)
    for b in indices:
        position, health, cooldown, order = (
            field.position[b],
            field.health[b],
            field.cooldown[b],
            field.order[b],
        )
        obs[b], mask[b], state[b] = 0.0, False, 0.0
        mask[b, :, STOP] = True
        for j in range(count):
            unit = units[j]
            state[b, OWN_FEATURES * count + j] = j >= allies
            state[b, (OWN_FEATURES + 1) * count + j] = unit.kind
            if health[j] == 0:
                continue
            vigour, wait = health[j] / unit.health, min(max(cooldown[j] / unit.reload, 0.0), 1.0)
            x, y, at = position[j, 0], position[j, 1], OWN_FEATURES * j
            state[b, at], state[b, at + 1], state[b, at + 2], state[b, at + 3] = vigour, x, y, cooldown[j]
            state[b, at + 4 + unit.kind] = 1.0
            if j < allies:
                at = OTHER_FEATURES * (count - 1)
                obs[b, j, at], obs[b, j, at + 1], obs[b, j, at + 2] = vigour, x / SIDE, y / SIDE
                obs[b, j, at + 3], obs[b, j, at + 4 + unit.kind] = wait, 1.0
                mask[b, j, :STOP] = True

            shown = order[j] if j < allies or see_enemy_actions else STOP
            east, north = _heading(shown)
            opponents = count - allies if j < allies else allies
            target = shown / (STOP + opponents) if shown >= ATTACK else 0.0
            for i in range(allies):
                gap, sight = _squared_gap(position, i, j), units[i].sight
                if i == j or health[i] == 0 or gap >= sight**2:
                    continue
                at = OTHER_FEATURES * (j - (j > i))
                obs[b, i, at] = vigour
                obs[b, i, at + 1] = (x - position[i, 0]) / sight
                obs[b, i, at + 2] = (y - position[i, 1]) / sight
                obs[b, i, at + 3], obs[b, i, at + 4], obs[b, i, at + 5] = east, north, target
                obs[b, i, at + 6], obs[b, i, at + 7 + unit.kind] = wait, 1.0
                if j >= allies:
                    mask[b, i, ATTACK + j - allies] = gap < units[i].reach ** 2
