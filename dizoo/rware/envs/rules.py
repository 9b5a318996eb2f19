"""The rules of the robot warehouse, compiled.

Shelves are alike, so only their places are kept: `shelves` [B, H, W] holds those that stand, and a robot's
LOAD the one it carries, each NOTHING, SHELF or REQUESTED. `racks` [S, 2] are the (x, y) where one may stand.
`streams` [B, 2] are each copy's seed, and the number of draws made from it.
"""

from typing import NamedTuple

import numpy as np

from ding_marl.envs.compiled import compiled, uniform

X, Y, FACING, LOAD, DELIVERED = range(5)  # the columns of `robots` [B, N, 5]
NOTHING, SHELF, REQUESTED = range(3)
WAIT, FORWARD, TURN_LEFT, TURN_RIGHT, TOGGLE_LOAD = range(5)

# By facing: up, down, left, right.
STEP_X, STEP_Y = (0, 0, -1, 1), (-1, 1, 0, 0)
_LEFT_OF, _RIGHT_OF = (2, 3, 1, 0), (3, 2, 0, 1)

OWN_FEATURES, CELL_FEATURES, ROBOT_STATE_FEATURES = 8, 7, 12


class Pay(NamedTuple):
    deliverer: float
    others: float
    on_return: float  # for putting the shelf down afterwards


@compiled
def reset(
    indices: np.ndarray,
    requests: int,
    racks: np.ndarray,
    robots: np.ndarray,
    shelves: np.ndarray,
    streams: np.ndarray,
) -> None:
    _, height, width = shelves.shape
    for b in indices:
        team, stream = robots[b], streams[b]
        team[:], placed = 0, 0
        while placed < len(team):
            y, x = divmod(_draw(stream, height * width), width)
            if _robot_at(team[:placed], x, y) < 0:
                team[placed, X], team[placed, Y], team[placed, FACING] = x, y, _draw(stream, 4)
                placed += 1
        for rack in range(len(racks)):
            shelves[b, racks[rack, Y], racks[rack, X]] = SHELF
        for made in range(requests):
            _request(_draw(stream, len(racks) - made), racks, team, shelves[b])


@compiled
def _draw(stream: np.ndarray, choices: int) -> int:
    stream[1] += 1
    return int(uniform(stream[0], stream[1]) * choices)


@compiled
def _robot_at(team: np.ndarray, x: int, y: int) -> int:
    for i in range(len(team)):
        if team[i, X] == x and team[i, Y] == y:
            return i
    return -1


@compiled
def _request(number: int, racks: np.ndarray, team: np.ndarray, standing: np.ndarray) -> None:
    """Request shelf `number` of those not yet requested, counting the standing ones first."""
    for rack in range(len(racks)):
        x, y = racks[rack, X], racks[rack, Y]
        number -= standing[y, x] == SHELF
        if number < 0:
            standing[y, x] = REQUESTED
            return
    for i in range(len(team)):
        number -= team[i, LOAD] == SHELF
        if number < 0:
            team[i, LOAD] = REQUESTED
            return


@compiled
def move(indices: np.ndarray, actions: np.ndarray, robots: np.ndarray, shelves: np.ndarray) -> None:
    """Advance the robots that can go forward.

    Each follows the one in the cell that it wants. A ring of followers turns, unless it is two robots
    swapping. Other lines move if they lead to an empty cell, and where lines merge the longest goes.
    """
    (_, height, width), count = shelves.shape, robots.shape[1]
    wanted, ahead, behind, yields = np.empty((4, count), np.int64)
    for b in indices:
        team = robots[b]
        for i in range(count):
            x, y = team[i, X] + STEP_X[team[i, FACING]], team[i, Y] + STEP_Y[team[i, FACING]]
            tries = actions[b, i, 0] == FORWARD and 0 <= x < width and 0 <= y < height
            if not tries or (team[i, LOAD] and shelves[b, y, x]):
                x, y = team[i, X], team[i, Y]  # it follows itself, which holds up its line
            wanted[i], ahead[i], behind[i] = y * width + x, _robot_at(team, x, y), 0
        for i in range(count):
            front, length = ahead[i], 1
            while front >= 0 and front != i and length < count:
                behind[front] = max(behind[front], length)
                front, length = ahead[front], length + 1
        for i in range(count):
            yields[i] = False
            for j in range(count):
                if wanted[j] == wanted[i] and (behind[j] > behind[i] or (behind[j] == behind[i] and j < i)):
                    yields[i] = True
        for i in range(count):
            front, length, held = ahead[i], 1, yields[i]
            while front >= 0 and front != i and length < count:
                held |= yields[front]
                front, length = ahead[front], length + 1
            if (front < 0 and not held) or (front == i and length > 2):
                team[i, Y], team[i, X] = divmod(wanted[i], width)


@compiled
def work(
    indices: np.ndarray,
    actions: np.ndarray,
    pay: Pay,
    unrequested: int,
    highway: np.ndarray,
    racks: np.ndarray,
    goals: np.ndarray,
    robots: np.ndarray,
    shelves: np.ndarray,
    streams: np.ndarray,
    idle: np.ndarray,
    reward: np.ndarray,
) -> None:
    """Turn, lift and put down, then take deliveries. `idle` [B] counts the steps since the last."""
    for b in indices:
        team = robots[b]
        for i in range(len(team)):
            action, x, y = actions[b, i, 0], team[i, X], team[i, Y]
            if action == TURN_LEFT:
                team[i, FACING] = _LEFT_OF[team[i, FACING]]
            elif action == TURN_RIGHT:
                team[i, FACING] = _RIGHT_OF[team[i, FACING]]
            elif action == TOGGLE_LOAD and not highway[y, x]:
                # A loaded robot is never under a standing shelf, so one of the two is NOTHING.
                team[i, LOAD], shelves[b, y, x] = shelves[b, y, x], team[i, LOAD]
                reward[b, i] += pay.on_return * team[i, DELIVERED]
                team[i, DELIVERED] = False
        idle[b] += 1
        for goal in range(len(goals)):
            i = _robot_at(team, goals[goal, X], goals[goal, Y])
            if i >= 0 and team[i, LOAD] == REQUESTED:
                _request(_draw(streams[b], unrequested), racks, team, shelves[b])
                team[i, LOAD], team[i, DELIVERED], idle[b] = SHELF, True, 0
                for j in range(len(team)):
                    reward[b, j] += pay.deliverer if j == i else pay.others


@compiled
def observe(
    indices: np.ndarray,
    reach: int,
    units: tuple[int, int],
    highway: np.ndarray,
    robots: np.ndarray,
    shelves: np.ndarray,
    obs: np.ndarray,
) -> None:
    """x, y, loaded, facing (4), on a highway; then by near cell: robot, facing (4), shelf, requested."""
    (_, height, width), count, side = shelves.shape, robots.shape[1], 2 * reach + 1
    for b in indices:
        for i in range(count):
            x, y = robots[b, i, X], robots[b, i, Y]
            obs[b, i] = 0
            obs[b, i, 0], obs[b, i, 1], obs[b, i, 2] = x / units[X], y / units[Y], robots[b, i, LOAD] > 0
            obs[b, i, 3 + robots[b, i, FACING]], obs[b, i, 7] = 1, highway[y, x]
            at = OWN_FEATURES
            for row in range(y - reach, y + reach + 1):
                for column in range(x - reach, x + reach + 1):
                    obs[b, i, at + 1] = 1  # an empty cell faces up
                    if 0 <= row < height and 0 <= column < width:
                        shelf = shelves[b, row, column]
                        obs[b, i, at + 5], obs[b, i, at + 6] = shelf > 0, shelf == REQUESTED
                    at += CELL_FEATURES
            for j in range(count):
                across, down = robots[b, j, X] - x + reach, robots[b, j, Y] - y + reach
                if 0 <= across < side and 0 <= down < side:
                    at = OWN_FEATURES + CELL_FEATURES * (down * side + across)
                    obs[b, i, at], obs[b, i, at + 1] = 1, 0
                    obs[b, i, at + 1 + robots[b, j, FACING]] = 1
                    if robots[b, j, LOAD]:
                        obs[b, i, at + 5], obs[b, i, at + 6] = 1, robots[b, j, LOAD] == REQUESTED


@compiled
def describe(
    indices: np.ndarray,
    highway: np.ndarray,
    racks: np.ndarray,
    robots: np.ndarray,
    shelves: np.ndarray,
    state: np.ndarray,
) -> None:
    """The global state: the robots, which racks are full, then the (x, y) of each request that stands.

    A robot is x, y, loaded, facing (4), on a highway, load requested, load delivered, and the way (x, y)
    to the nearest standing request.
    """
    count = robots.shape[1]
    first_rack = ROBOT_STATE_FEATURES * count
    first_request = first_rack + len(racks)
    for b in indices:
        end = first_request
        for rack in range(len(racks)):
            x, y = racks[rack, X], racks[rack, Y]
            state[b, first_rack + rack] = shelves[b, y, x] > 0
            if shelves[b, y, x] == REQUESTED and end < state.shape[1]:
                state[b, end], state[b, end + 1] = x, y
                end += 2
        state[b, :first_rack], state[b, end:] = 0, -1
        for i in range(count):
            at, x, y, load = ROBOT_STATE_FEATURES * i, robots[b, i, X], robots[b, i, Y], robots[b, i, LOAD]
            state[b, at], state[b, at + 1], state[b, at + 2] = x, y, load > 0
            state[b, at + 3 + robots[b, i, FACING]], state[b, at + 7] = 1, highway[y, x]
            state[b, at + 8], state[b, at + 9] = load == REQUESTED, robots[b, i, DELIVERED]
            nearest = np.inf
            for request in range(first_request, end, 2):
                across, down = state[b, request] - x, state[b, request + 1] - y
                if abs(across) + abs(down) < nearest:
                    nearest, state[b, at + 10], state[b, at + 11] = abs(across) + abs(down), across, down
