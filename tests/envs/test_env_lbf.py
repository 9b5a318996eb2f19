"""The compiled level-based foraging, against lbforaging."""

from collections import Counter
from itertools import combinations

import gymnasium
import numpy as np
import pytest

from dizoo.lbf.envs.foraging import make
from tests.envs.grids import assert_alike, reference_of
from tests.envs.test_env_zoo import started, step

MOVES = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)]
LOAD = 5


def copy_into(reference, ours):
    reference.field[:] = 0
    for row, column, level in ours.food[0]:
        reference.field[row, column] += level
    for player, (row, column, level) in zip(reference.players, ours.players[0].tolist()):
        player.position, player.level = (row, column), level
    reference.current_step, reference._food_spawned = 0, reference.field.sum()
    reference._gen_valid_moves()


def hungry(reference, rng):
    """Players mostly make for the first food, and load whatever is beside them."""
    food, actions = np.argwhere(reference.field), []
    for player in reference.players:
        if rng.random() < 0.4 or not len(food):
            actions.append(int(rng.integers(6)))
        elif reference.adjacent_food(*player.position):
            actions.append(LOAD)
        else:
            actions.append(int(np.abs(food[0] - player.position - MOVES).sum(1).argmin()))
    return actions


def events(before, after, actions, rewards):
    wishes = [(row + MOVES[a][0], column + MOVES[a][1]) for (row, column), a in zip(before, actions)]
    pairs = list(combinations(range(len(before)), 2))
    return {
        "clash": any(wishes[i] == wishes[j] and before[i] != before[j] for i, j in pairs),
        "swap": any(after[i] == before[j] != before[i] == after[j] for i, j in pairs),
        "shared cell": len(set(after)) < len(after),
        "lone load": sum(reward > 0 for reward in rewards) == 1,
        "joint load": sum(reward > 0 for reward in rewards) > 1,
        "penalty": min(rewards) < 0,
    }


@pytest.mark.parametrize(
    "name, kwargs, expected",
    [
        ("8x8-2p-2f-coop", {}, ["clash", "joint load", "cleared", "timeout"]),
        ("2s-10x10-3p-3f", {}, ["clash", "lone load", "joint load", "cleared", "timeout"]),
        ("5x5-9p-4f", {}, ["clash", "swap", "shared cell", "lone load", "joint load", "cleared"]),
        ("2s-19x19-5p-4f-coop", {}, ["clash", "joint load", "timeout"]),
        (
            "7x7-4p-4f",
            dict(
                max_num_food=6,
                sight=1,
                max_episode_steps=20,
                min_player_level=2,
                max_player_level=4,
                min_food_level=3,
                max_food_level=7,
                normalize_reward=False,
                penalty=0.25,
                observe_agent_levels=False,
            ),
            ["clash", "lone load", "joint load", "penalty", "timeout"],
        ),
    ],
)
def test_it_follows_lbforaging_step_for_step(name, kwargs, expected):
    task = f"lbf/Foraging-{name}-v3"
    reference, runner = reference_of(task, **kwargs), started(task, **kwargs)
    ours, rng, seen = runner.env, np.random.default_rng(0), Counter()
    reference.reset(seed=0)
    while seen["steps"] < 1200:
        runner.reset(np.arange(1), np.array([seen["steps"]]))
        copy_into(reference, ours)
        assert np.array_equal(ours.observed.obs[0][0][0], reference._make_gym_obs())
        done = False
        while not done:
            before, actions = [player.position for player in reference.players], hungry(reference, rng)
            observations, rewards, done, _, _ = reference.step(actions)
            step(runner, [actions])
            assert np.array_equal(ours.observed.obs[0][0][0], observations)
            assert ours.outcome.reward[0].tolist() == rewards and ours.outcome.done[0] == done
            cleared = not reference.field.any()
            assert set(ours.outcome.terminated[0]) == {cleared}
            assert set(ours.outcome.truncated[0]) == {done and not cleared}

            food = [(*cell, reference.field[tuple(cell)]) for cell in np.argwhere(reference.field)]
            food += [(-1, -1, 0)] * (reference.max_num_food - len(food))
            players = [(*player.position, player.level) for player in reference.players]
            assert ours.observed.state[0][0].tolist() == [*np.ravel(food + players), reference._food_spawned]
            seen.update(events(before, [player.position for player in reference.players], actions, rewards))
            seen.update(steps=1, cleared=cleared, timeout=done and not cleared)
    assert all(seen[event] >= 3 for event in expected), seen


@pytest.mark.parametrize(
    "name, kwargs",
    [
        ("8x8-2p-2f-coop", {}),
        ("5x5-5p-4f", {}),  # there is room for one or two of the four
        ("7x7-2p-3f", dict(min_player_level=2, max_player_level=4, min_food_level=3, max_food_level=5)),
    ],
)
def test_it_starts_as_lbforaging_does(name, kwargs):
    task, theirs = f"lbf/Foraging-{name}-v3", []
    reference = reference_of(task, **kwargs)
    for seed in range(300 if "5x5" in name else 1500):  # lbforaging looks long for room that is not there
        for player in reference.players:
            player.position = None
        theirs.append(reference.reset(seed=seed)[0][0])

    def features(first_view):
        things = np.reshape(first_view, (len(first_view), -1, 3))
        pairs = [things[:, i] - things[:, j] for i, j in combinations(range(things.shape[1]), 2)]
        gaps, level_gaps = [np.abs(pair[:, :2]).sum(1) for pair in pairs], [pair[:, 2] for pair in pairs]
        return np.column_stack([first_view, *gaps, *level_gaps])

    assert_alike(features(started(task, 6000, **kwargs).observed.obs[0][0][:, 0]), features(theirs))


def test_food_cleared_on_the_last_step_is_termination():
    runner = started("lbf/5x5-2p-1f", max_episode_steps=1)
    ours = runner.env
    ours.players[0], ours.food[0], ours.spawned[0] = [(1, 2, 1), (2, 1, 2)], [(2, 2, 3)], 3
    step(runner, [[LOAD, LOAD]])
    assert ours.outcome.reward.tolist() == [[1 / 3, 2 / 3]]
    assert ours.outcome.terminated.all() and not ours.outcome.truncated.any()


def test_every_registered_id_names_the_same_task():
    pytest.importorskip("lbforaging")
    specs = [spec for name, spec in gymnasium.registry.items() if name.startswith("Foraging")]
    assert len(specs) == 1920
    for spec in specs:
        ours, theirs = make(spec.id, 1), spec.kwargs
        assert (ours.spec.agent_num, ours.food.shape[1]) == (theirs["players"], theirs["max_num_food"])
        assert (ours._rules.size, ours._rules.sight) == (theirs["field_size"][0], theirs["sight"])
        assert ours._rules.force_coop == theirs["force_coop"]
