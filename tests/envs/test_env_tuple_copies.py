"""Copies that are stepped back to back give what one-by-one stepping gives."""

import numpy as np
import pytest
from gymnasium import Env, spaces

from ding_marl.data import tree
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from ding_marl.envs.tuple_copies import TupleCopies
from ding_marl.errors import EnvError
from tests.envs.toys import box

COPIES = 4


class Echo(Env):
    """Agent i sees [its last action, the episode's seed], and is paid 10 * i plus that action."""

    observation_space, action_space = spaces.Tuple([box(2)] * 3), spaces.Tuple([spaces.Discrete(4)] * 3)
    # As in a simulator whose compiled core has one buffer for all its instances.
    observations, rewards = [np.zeros(2, np.float32) for _ in range(3)], [0.0] * 3

    def __init__(self, spoil=lambda result: result):
        self.spoil = spoil

    def observe(self, actions):
        for vector, action in zip(self.observations, actions):
            vector[:] = action, self.seed_given % 1000
        return self.observations

    def reset(self, *, seed=None, options=None):
        self.seed_given, self.rng, self.t = seed, np.random.default_rng(seed), 0
        return self.observe([0] * 3), {}

    def step(self, actions):
        self.t += 1
        self.rewards[:] = [10.0 * agent + action for agent, action in enumerate(actions)]
        result = self.observe(actions), self.rewards, False, False, {}
        return self.spoil(result) if self.seed_given == 102 and self.t == 2 else result


class Eventful(Echo):
    """Now and then agents leave or come back, an episode ends, or a mask or a number is reported."""

    def reset(self, *, seed=None, options=None):
        self.gone, self.risk = np.zeros(3, bool), 0.25 if seed % 4 == 0 else 0
        return super().reset(seed=seed)

    def step(self, actions):
        observations, rewards, *_ = super().step(actions)
        self.gone ^= self.rng.random(3) < np.where(self.gone, 0.8, self.risk)
        infos = [{"action_mask": [np.arange(4) != self.t % 4] * 3}, {"height": self.t}, *[{}] * 8]
        terminated = self.gone.tolist() if self.gone.any() else False
        paid = [reward + np.random.random() for reward in rewards]
        return np.array(observations), paid, terminated, self.rng.random() < 0.03, self.rng.choice(infos)


def started(factory, **options):
    settings = EnvOptions(**options)
    runner = Runner(EnvSource(settings, factory).make(COPIES), settings)
    runner.reset(np.arange(COPIES), 100 + np.arange(COPIES))
    return runner


def step(runner, actions, active=None):
    runner.step([np.array(actions)[..., None]], np.ones(COPIES, bool) if active is None else active)


def test_each_copy_keeps_its_own_step_though_all_return_one_buffer():
    runner = started(Echo)
    step(runner, [[0, 1, 2], [3, 3, 3], [1, 0, 0], [2, 2, 1]], np.array([True, True, False, True]))
    assert type(runner.env) is TupleCopies
    seen = runner.observed.obs[0][0]
    assert seen[..., 0].tolist() == [[0, 1, 2], [3, 3, 3], [0, 0, 0], [2, 2, 1]]
    assert seen[:, 0, 1].tolist() == [100, 101, 102, 103]
    assert runner.outcome.reward.tolist() == [[0, 11, 22], [3, 13, 23], [0, 0, 0], [2, 12, 21]]


@pytest.mark.parametrize(
    "second", [[5, 6], np.array([5.0, 6.0]), np.array([5, 6], ">f4"), np.float32([6, 0, 5])[::-2]], ids=repr
)
def test_an_observation_counts_by_its_values_whatever_its_type_or_layout(second):
    runner = started(lambda: Echo(lambda result: ([np.ones(2), second, np.zeros(2, np.int8)], *result[1:])))
    for _ in range(2):
        step(runner, np.zeros((COPIES, 3), int))
    assert runner.observed.obs[0][0][2].tolist() == [[1, 1], [5, 6], [0, 0]]


def play(options):
    """All that a collector or a controller could read, after each of 600 steps."""
    runner, rng, seen = started(Eventful, **options), np.random.default_rng(0), []
    np.random.seed(0)
    for _ in range(600):
        step(runner, rng.integers(4, size=(COPIES, 3)), rng.random(COPIES) < 0.9)
        seen.append(tree.map_arrays(np.copy, (runner.observed, runner.outcome, dict(runner.step_info))))
        if len(done := np.flatnonzero(runner.outcome.done)):
            runner.reset(done, rng.integers(1000, size=len(done)))
        asked = np.flatnonzero(runner.observed.clock % 3 == 1)  # as a controller would, but not always
        seen.append([repr(runner.env.native(copy)) for copy in asked])
    return seen


@pytest.mark.parametrize("options", [{}, {"respawn": True}, {"respawn": False}, {"seed_globals": True}])
def test_events_among_uneventful_steps_are_read_as_in_the_general_way(options, monkeypatch):
    together, write = [], TupleCopies._write_together
    monkeypatch.setattr(TupleCopies, "_write_together", lambda *given: together.append(write(*given)))
    quick = play(options)
    assert len(together) > 30
    monkeypatch.setattr(TupleCopies, "fits", lambda spec: False)
    np.testing.assert_equal(quick, play(options))


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, [np.zeros(2)] * 2, "there are 2 observations for 3 agents"),
        (0, [np.zeros(1)] * 3, r"agent 0: .*shape"),
        (0, [np.zeros(2), np.zeros(3), np.zeros(2)], r"agent 1: .*shape"),
        (0, None, "observations must be a list"),
        (0, [np.zeros(2), np.zeros(2), np.array([0, np.inf])], r"agent 2.* is inf"),
        (1, [1.0], "there are 1 rewards for 3 agents"),
        (1, [1.0, None, 1.0], "agent 1: reward is None"),
    ],
)
def test_a_fault_in_an_otherwise_uneventful_step_names_its_copy_and_cause(place, value, message):
    runner = started(lambda: Echo(lambda result: (*result[:place], value, *result[place + 1 :])))
    step(runner, np.zeros((COPIES, 3), int))
    with pytest.raises(EnvError, match=f"(?s)copy 2.*{message}"):
        step(runner, np.zeros((COPIES, 3), int))
