"""The compiled robot warehouse, against rware."""

from collections import Counter
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from scipy.stats import chisquare

from ding_marl import ConfigError
from ding_marl.envs.compiled import uniform
from dizoo.rware.envs.warehouse import make
from tests.envs.grids import assert_alike, reference_of
from tests.envs.test_env_zoo import started, step

rware = pytest.importorskip("rware.warehouse")

TINY = "rware/rware-tiny-2ag-v2"
UP, DOWN, LEFT, RIGHT = range(4)
WAIT, FORWARD, TURN_LEFT, TURN_RIGHT, TOGGLE = range(5)
AHEAD = [(0, -1), (0, 1), (-1, 0), (1, 0)]
CLOCKWISE = [UP, RIGHT, DOWN, LEFT]


def copy_into(reference, ours):
    """Give rware our first copy's state, and our random numbers for its new requests."""
    reference.reset(seed=0)
    shelves, reference.request_queue = iter(reference.shelfs), []

    def place(x, y, kind):
        shelf = next(shelves)
        shelf.x, shelf.y = x, y
        reference.request_queue += [shelf] * (kind == 2)
        return shelf

    for y, x in np.argwhere(ours.shelves[0]).tolist():
        place(x, y, int(ours.shelves[0, y, x]))
    for robot, (x, y, facing, load, _) in zip(reference.agents, ours.robots[0].tolist()):
        robot.x, robot.y, robot.dir = x, y, rware.Direction(facing)
        robot.carrying_shelf = place(x, y, load) if load else None
    reference._recalc_grid()
    seed, draws = ours.streams[0]

    def choice(candidates):
        nonlocal draws
        draws += 1
        carriers = {robot.carrying_shelf: robot.id for robot in reference.agents}
        ordered = sorted(candidates, key=lambda shelf: (carriers.get(shelf, 0), shelf.y, shelf.x))
        return ordered[int(uniform(seed, draws) * len(ordered))]

    reference.np_random = SimpleNamespace(choice=choice)


def break_ties_by_robot_number(reference, monkeypatch):
    """rware leaves a tie between lines to the order of a set. Its search is kept, and that order fixed."""
    search = rware.nx.algorithms.dag_longest_path

    def in_order(graph):
        ordered = rware.nx.DiGraph()
        ordered.add_edges_from(sorted(graph.edges, key=lambda edge: reference.grid[0][edge[0][::-1]]))
        return search(ordered)

    monkeypatch.setattr(rware.nx.algorithms, "dag_longest_path", in_order)


def courier(ours, robot):
    """The action that fetches, delivers or returns a shelf by the shortest way, heedless of other robots."""
    x, y, facing, load, _ = ours.robots[0, robot].tolist()
    standing, highway = ours.shelves[0].tolist(), ours.highway.tolist()
    goals, first_moves, cells = ours.goals.tolist(), {(x, y): None}, [(x, y)]
    for x, y in cells:
        way = first_moves[x, y]
        if [standing[y][x] == 2, not highway[y][x], [x, y] in goals][load]:
            if way is None:
                return TOGGLE
            turns = (CLOCKWISE.index(way) - CLOCKWISE.index(facing)) % 4
            return [FORWARD, TURN_RIGHT, TURN_RIGHT, TURN_LEFT][turns]
        for direction, (across, down) in enumerate(AHEAD):
            cell = column, row = x + across, y + down
            inside = 0 <= row < len(highway) and 0 <= column < len(highway[0])
            if inside and cell not in first_moves and not (load and standing[row][column]):
                first_moves[cell] = direction if way is None else way
                cells.append(cell)
    return WAIT


def step_both(runner, reference, actions):
    """Check that the two agree on a step, and say what happened in it."""
    ours = runner.env
    before, standing = ours.robots[0].tolist(), ours.shelves[0].copy()
    observations, rewards, done, _, _ = reference.step(actions)
    step(runner, [actions])
    assert np.array_equal(ours.observed.obs[0][0][0], observations)
    assert ours.outcome.reward[0].tolist() == rewards and ours.outcome.done[0] == done
    assert set(ours.outcome.truncated[0]) == {done} and not ours.outcome.terminated.any()
    everywhere = ours.shelves[0].copy()
    everywhere[ours.robots[0, :, 1], ours.robots[0, :, 0]] += ours.robots[0, :, 3]
    assert np.array_equal(everywhere, (reference.grid[1] > 0) + 1 * requested(reference))

    seen = Counter(steps=1, delivery=reference._cur_inactive_steps == 0, timeout=done)
    occupied, wanted = [(x, y) for x, y, *_ in before], []
    for (x, y, facing, load, _), action, robot in zip(before, actions, reference.agents):
        cell = x + AHEAD[facing][0], y + AHEAD[facing][1]
        seen.update(lift=not load and bool(robot.carrying_shelf), drop=load and not robot.carrying_shelf)
        if action == FORWARD and 0 <= cell[0] < standing.shape[1] and 0 <= cell[1] < len(standing):
            moved, shelf_in_way = (robot.x, robot.y) == cell, bool(load and standing[cell[::-1]])
            seen.update(shelf_in_way=shelf_in_way, collision=not moved and not shelf_in_way)
            seen.update(following=moved and cell in occupied, merging=cell in wanted and cell not in occupied)
            wanted.append(cell)
    return seen


def requested(reference):
    return np.isin(reference.grid[1], [shelf.id for shelf in reference.request_queue])


@pytest.mark.parametrize(
    "name, kwargs, steps",
    [
        ("tiny-2ag", {}, 3000),
        ("small-4ag-easy", dict(reward_type="two_stage", sensor_range=2, normalised_coordinates=True), 600),
        ("large-6ag-hard", dict(column_height=2, reward_type="global", max_inactivity_steps=25), 600),
        ("tiny-12ag-hard", dict(column_height=2, max_steps=25), 600),
    ],
)
def test_it_follows_rware_step_for_step(name, kwargs, steps, monkeypatch):
    task, reward_type = (
        f"rware/rware-{name}-v2",
        rware.RewardType[kwargs.get("reward_type", "individual").upper()],
    )
    reference, runner = reference_of(task, **kwargs | dict(reward_type=reward_type)), started(task, **kwargs)
    ours, rng, seen = runner.env, np.random.default_rng(0), Counter()
    if ours.spec.agent_num > 2:
        break_ties_by_robot_number(reference, monkeypatch)
    while seen["steps"] < steps:
        runner.reset(np.arange(1), np.array([seen["steps"]]))
        copy_into(reference, ours)
        assert np.array_equal(ours.observed.obs[0][0][0], list(map(reference._make_obs, reference.agents)))
        for _ in range(500):
            actions = [
                int(rng.choice([FORWARD, *range(5)])) if rng.random() < 0.3 else courier(ours, robot)
                for robot in ours.spec.agents
            ]
            seen.update(step_both(runner, reference, actions))
            if ours.outcome.done[0]:
                break
    expected = ("delivery", "lift", "drop", "shelf_in_way", "collision", "following", "merging")
    assert seen["timeout"] and all(seen[event] >= 3 for event in expected), seen


RING = [(3, 9, RIGHT), (4, 9, DOWN), (4, 10, LEFT), (3, 10, UP)]


@pytest.mark.parametrize(
    "robots, moves",
    [
        pytest.param([(0, 0, RIGHT), (1, 0, LEFT), (2, 0, LEFT)], [0, 0, 0], id="a swap fails"),
        pytest.param(RING, [1, 1, 1, 1], id="a ring turns"),
        pytest.param([(1, 9, RIGHT), (2, 9, RIGHT), *RING], [0, 0, 1, 1, 1, 1], id="and admits nobody"),
        pytest.param([(0, 0, RIGHT), (2, 0, LEFT), (3, 0, LEFT)], [0, 1, 1], id="the longer line goes"),
        pytest.param([(2, 0, LEFT), (0, 0, RIGHT)], [1, 0], id="a tie goes to the first robot"),
        pytest.param([(0, 0, UP), (1, 0, LEFT), (2, 0, LEFT)], [0, 0, 0], id="a wall holds up a line"),
    ],
)
def test_robots_that_all_go_forward(robots, moves):
    task = f"rware/rware-tiny-{len(robots)}ag-v2"
    reference, runner = reference_of(task), started(task)
    runner.env.robots[0, :, :3] = robots
    copy_into(reference, runner.env)
    step_both(runner, reference, [FORWARD] * len(robots))
    assert (runner.env.robots[0, :, :3] != robots).any(1).tolist() == moves


def at_the_goals(copies, loads):
    """Two robots that are about to step on the goals, with the shelves of the first two racks."""
    runner = started(TINY, copies)
    ours = runner.env
    ours.shelves[:] = ~ours.highway
    ours.shelves[:, 1, 1:3], ours.shelves[:, 1, 7] = 0, 1 + (loads.count(2) < 2)
    ours.robots[:, :, :4] = [(4, 9, DOWN, loads[0]), (5, 9, DOWN, loads[1])]
    return runner


def test_a_delivery_requests_any_other_shelf_with_equal_chance():
    runner = at_the_goals(3000, [2, 1])
    ours, free = runner.env, runner.env.shelves[0] == 1
    step(runner, [[FORWARD, WAIT]] * 3000)
    assert (ours.outcome.reward == [1, 0]).all() and (ours.robots[:, 0, 3] == 1).all()
    counts = [*(ours.shelves[:, free] == 2).sum(0), (ours.robots[:, 1, 3] == 2).sum()]
    assert len(counts) == 30 and sum(counts) == 3000 and chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("loads, team_rewards", [([2, 2], {2}), ([2, 1], {1, 2})])
def test_two_shelves_reach_the_goals_at_once(loads, team_rewards):
    """An unrequested one is delivered too, if the first delivery happens to ask for it."""
    reference, runner, seen = reference_of(TINY), at_the_goals(1, loads), set()
    start = {name: array.copy() for name, array in runner.env.state_dict().items()}
    for seed in range(120):
        runner.env.load_state_dict(start | {"streams": np.array([[seed, 0]])})
        copy_into(reference, runner.env)
        step_both(runner, reference, [FORWARD, FORWARD])
        seen.add(runner.team_reward[0])
    assert seen == team_rewards


def test_it_starts_as_rware_does():
    task, theirs = "rware/rware-tiny-3ag-easy-v2", []
    reference, ours = reference_of(task), started(task, 6000).env
    for seed in range(1500):
        views = reference.reset(seed=seed)[0]
        theirs.append((views, requested(reference)))

    def features(views, requests):
        gaps = np.abs(views[:, :, :2] - np.roll(views[:, :, :2], 1, 1)).sum(2)
        assert gaps.all()
        by_row, cells = requests.sum(2), requests.reshape(len(views), -1)
        return np.column_stack([views[:, :, :8].reshape(len(views), -1), gaps, by_row, cells, cells.sum(1)])

    assert_alike(features(ours.observed.obs[0][0], ours.shelves == 2), features(*map(np.array, zip(*theirs))))


def test_the_state_holds_the_robots_the_racks_and_the_standing_requests():
    runner = at_the_goals(1, [2, 1])
    step(runner, [[TURN_LEFT, FORWARD]])
    assert runner.observed.state[0][0].tolist() == [
        *(4, 9, 1, 0, 0, 0, 1, 1, 1, 0, 3, -8),
        *(5, 10, 1, 0, 1, 0, 0, 1, 0, 0, 2, -9),
        *(0, 0, *[1] * 30),
        *(7, 1, -1, -1),
    ]


def test_every_registered_id_names_the_same_task():
    specs = [spec for name, spec in gymnasium.registry.items() if name.startswith("rware-")]
    assert len(specs) == 228
    for spec in specs:
        highways, requests = (
            rware.Warehouse(**spec.kwargs | dict(n_agents=1)).highways,
            spec.kwargs["request_queue_size"],
        )
        if 0 < requests < (highways == 0).sum():
            ours = make(spec.id, 1)
            ours.reset(np.arange(1), np.arange(1))
            assert np.array_equal(ours.highway, highways) and (ours.shelves == 2).sum() == requests
            assert ours.spec.agent_num == spec.kwargs["n_agents"]
        else:  # rware would never pay, or would raise
            with pytest.raises(ConfigError, match="request_queue_size"):
                make(spec.id, 1)
