import math

import numpy as np
import pytest
from gymnasium import spaces

from ding_marl.envs.codec import ActionCodec
from ding_marl.envs.spaces import describe_action
from ding_marl.exploration import EpsilonGreedy, EpsilonOptions, Exploration, Sampling, SoftQ
from tests.helpers import GLIDING, brief, gaussian_noise, rollouts

DRAWS = 20_000


def draw(exploration, output, mask, space):
    output, mask = (
        None if x is None else np.broadcast_to(x, (DRAWS, *np.shape(x)[-2:]))
        for x in (np.float32(output), mask)
    )
    return exploration.choose(
        output, mask, ActionCodec(describe_action(space, None)), np.random.default_rng(0), 0
    )


def shares(actions, size):
    return np.bincount(actions.ravel(), minlength=size) / actions.size


def epsilon(value):
    return EpsilonGreedy(EpsilonOptions(start=value, end=value))


def test_epsilon_spreads_over_legal_actions_only():
    actions = draw(epsilon(0.1), [[2, 1, 0]], [[False, True, True]], spaces.Discrete(3))
    assert shares(actions, 3) == pytest.approx([0, 0.95, 0.05], abs=0.005)
    assert 0 not in actions


def test_each_copy_explores_within_its_own_mask():
    """Case L4."""
    codec, mask = ActionCodec(describe_action(spaces.Discrete(2), None)), np.array([[[0, 1]], [[1, 0]]], bool)
    rng = np.random.default_rng(0)
    for _ in range(200):
        assert epsilon(1).choose(np.zeros((2, 1, 2)), mask, codec, rng, 0).ravel().tolist() == [1, 0]


def test_agents_and_branches_explore_independently():
    actions = draw(
        epsilon(0.5),
        [[1, 0, 1, 0, 9]] * 2,
        [[True, True, True, True, False]] * 2,
        spaces.MultiDiscrete([2, 3]),
    )
    assert actions.max() == 1
    assert actions.mean(0) == pytest.approx(np.full((2, 2), 0.25), abs=0.015)
    assert np.corrcoef(actions.reshape(DRAWS, 4).T) == pytest.approx(np.eye(4), abs=0.03)


@pytest.mark.parametrize("exploration", [Exploration(), epsilon(0.5), Sampling(), SoftQ(2.0)])
def test_an_illegal_action_is_never_taken_however_good(exploration):
    """Case L3."""
    assert 0 not in draw(exploration, [[1e6, -1e6, -2e6]], [[False, True, True]], spaces.Discrete(3))


def test_soft_q_is_boltzmann():
    actions = draw(SoftQ(0.5), [[5, 1, 0]], [[False, True, True]], spaces.Discrete(3))
    assert shares(actions, 3) == pytest.approx([0, 1 / (1 + math.exp(-2)), 1 / (1 + math.exp(2))], abs=0.01)


def test_continuous_draws_have_the_given_mean_and_deviation():
    actions = draw(Sampling(), [[0.3, math.log(0.2)]], None, spaces.Box(-1, 1, (1,)))
    assert (actions.mean(), actions.std()) == pytest.approx((0.3, 0.2), abs=0.01)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (dict(end=0.2, decay=100), [1, 0.6, 0.2, 0.2]),
        (dict(end=0.2, decay=100, warmup=50), [1, 1, 0.6, 0.2]),
        (dict(type="exp", end=0, decay=50), [1, math.exp(-1), math.exp(-2), math.exp(-4)]),
        (dict(type="piecewise", points=[[0, 0.5], [100, 1], [150, 0]]), [0.5, 0.75, 1, 0]),
    ],
)
def test_schedules(options, expected):
    assert [EpsilonOptions(**options).at(step) for step in (0, 50, 100, 200)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "correlation"), [("mappo", 0), ("mappo", 0.5), ("happo", 0.8), ("mat", 0.5)]
)
def test_noise_carries_over_within_an_episode_and_keeps_its_variance(tmp_path, name, correlation):
    settings = {
        "env.collector_env_num": 64,
        "policy.collect.n_sample": 64 * 26,  # an episode, and the first step of the next
        "policy.collect.noise_correlation": correlation,
        "policy.learn.epoch_per_collect": 1,
    }
    noise = gaussian_noise(rollouts(brief(name, GLIDING | settings), tmp_path)[1][0])
    assert noise.var((1, 2, 3)) == pytest.approx(np.ones(26), abs=0.2)
    assert (noise[:24] * noise[1:25]).mean() == pytest.approx(correlation, abs=0.04)
    assert (noise[:23] * noise[2:25]).mean() == pytest.approx(correlation**2, abs=0.04)
    assert (noise[24] * noise[25]).mean() == pytest.approx(0, abs=0.12)
    assert (noise[:, :, 0] * noise[:, :, 1]).mean() == pytest.approx(0, abs=0.08)


@pytest.mark.parametrize(("sigma", "expected"), [(None, 0.6065), (1, 1), (0.2, 0.2)])
def test_the_first_actions_have_the_initial_deviation(tmp_path, sigma, expected):
    _, (first,) = rollouts(brief("mappo", GLIDING | {"policy.model.initial_sigma": sigma}), tmp_path)
    assert np.exp(first.output[0][..., 5:]) == pytest.approx(expected, abs=1e-4)


def test_shared_noise_fades_and_leaves_each_agents_own_distribution(tmp_path):
    """Two uniform choices among five agree one time in five, and always if they share their noise."""
    settings = {"env.env_id": "mpe/simple_spread", "env.collector_env_num": 400}
    settings |= {"policy.collect.n_sample": 10_000, "policy.collect.shared_noise_steps": 20_000}
    settings |= {"policy.learn.learning_rate": 1e-9, "policy.learn.epoch_per_collect": 1}
    _, played = rollouts(brief("mappo", settings), tmp_path, 3)
    for rollout, shared in zip(played, (0.38, 0.13, 0), strict=True):
        action = rollout.steps.action[0][..., 0]
        assert (action[..., 0] == action[..., 2]).mean() == pytest.approx(0.2 + 0.8 * shared, abs=0.02)
        assert np.bincount(action[..., 2].ravel()) / 10_000 == pytest.approx([0.2] * 5, abs=0.02)
