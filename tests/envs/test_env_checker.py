"""`ding-marl check-env`."""

import sys
import time

import numpy as np
import pytest
from gymnasium import spaces

from tests.envs import toys
from tests.envs.harness import command
from tests.envs.toys import Scripted

UNIT = spaces.Box(0, 1, (2,))


class Brittle(toys.Counters):
    def step(self, actions, active):
        raise OSError("no fuel")


class Carrying(Scripted):
    """Its resets look alike, but its rewards remember earlier episodes."""

    def __init__(self):
        super().__init__(reward=lambda env, agent: len(env.received) * env.number(agent))


CASES = dict(
    sound=toys.noisy,
    signed=lambda: Scripted(reward=lambda env, agent: env.rng.normal() * env.number(agent)),
    steering=lambda: Scripted(action=UNIT),
    unbounded=lambda: Scripted(action=spaces.Box(-np.inf, np.inf, (2,))),
    outside=lambda: Scripted(
        observation=spaces.Dict(x=UNIT), observe=lambda env, agent: {"x": [0, env.t * (agent == "b")]}
    ),
    loosely_bounded=lambda: Scripted(observation=UNIT, observe=lambda env, agent: [-1, env.t]),
    nan=lambda: Scripted(reward=lambda env, agent: np.nan),
    shape=lambda: Scripted(observe=lambda env, agent: np.zeros(2 + env.t)),
    masked=lambda: Scripted(info=lambda env, agent: {"action_mask": [env.t < 2] * 3}),
    unseeded=lambda: Scripted(observe=lambda env, agent: np.random.default_rng().random(2)),
    shared=lambda: Scripted(observe=lambda env, agent: np.random.random(2)),
    carried=Carrying,
    slow=lambda: Scripted(length=10**6, reward=lambda env, agent: time.sleep(0.05) or env.number(agent)),
    endless=lambda: toys.Single(length=None),
    raising=lambda: Scripted(reward=lambda env, agent: 1 / 0),
    unpaid=lambda: Scripted(reward=lambda env, agent: 0),
    copied=lambda: Scripted(reward=lambda env, agent: env.t == 1),
    zero_sum=toys.duel,
)


def make(case):
    return CASES[case]()


def check(capsys, case, *words):
    return command(capsys, "check-env", f"{__name__}:make", f"env.kwargs.case={case}", *words)


def test_a_sound_environment_is_described(capsys):
    status, out, _ = check(capsys, "sound")
    assert status == 0 and "none found" in out and "warning" not in out
    for fact in ("PettingZoo parallel", "a, b: observation Box(2), action Discrete(3)", "steps/s", "qmix"):
        assert fact in out


def test_only_the_policies_that_fit_are_offered(capsys):
    fitting, _, with_bins = check(capsys, "steering")[1].partition("with env.action_bins also")
    assert "happo" in fitting and "qmix" not in fitting and "qmix" in with_bins


@pytest.mark.parametrize("case", ["sound", "unbounded"])
def test_bins_are_not_offered_where_they_would_be_refused(capsys, case):
    out = check(capsys, case)[1]
    assert "happo" in out and "maddpg" not in out and "action_bins" not in out


def test_a_missing_reference_package_names_its_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "lbforaging", None)
    status, _, err = command(capsys, "check-env", "lbforaging:Foraging-8x8-2p-2f-v3")
    assert status == 2 and "ding-marl[envs]" in err
    assert "[envs]" not in command(capsys, "check-env", "my_missing_module:make")[2]


@pytest.mark.parametrize(
    "env", ["tests.envs.toys:Turns", "tests.envs.toys:Counters", "tests.envs.toys:Skirmish", "games/two_step"]
)
def test_other_apis_pass(capsys, env):
    status, out, _ = command(capsys, "check-env", env)
    assert status == 0 and "none found" in out


def test_what_is_left_from_the_last_episode_is_not_taken_for_an_ignored_seed(capsys):
    assert check(capsys, "signed")[0] == 0


@pytest.mark.parametrize(
    "case, fault",
    [
        ("outside", "Agent 'b', step 2: observation['x'][1] is 2, outside its space of 0.0 to 1.0"),
        ("nan", "agent 'a': reward is nan"),
        ("shape", "has shape (3,), but its space has (2,)"),
        ("masked", "step 2 of its episode: agent 'a': it must act"),
        ("endless", "Set env.time_limit"),
        ("raising", "raised ZeroDivisionError"),
    ],
)
def test_each_fault_is_reported_with_status_2(capsys, case, fault):
    status, out, err = check(capsys, case)
    assert status == 2 and "Found 1 fault" in err and fault in err
    assert "agents" in out and "none found" not in out and "Traceback" not in err


@pytest.mark.parametrize(
    "case, warning",
    [("unseeded", "The seed is ignored"), ("carried", "The seed is ignored"), ("shared", "global generator")],
)
def test_episodes_that_do_not_follow_their_seed_bring_one_warning(capsys, case, warning):
    """Case S10."""
    status, out, _ = check(capsys, case)
    assert status == 0 and warning in out and out.count("warning") == 1


def test_bounds_that_the_first_observation_breaks_bring_one_warning(capsys):
    status, out, _ = check(capsys, "loosely_bounded")
    assert status == 0 and out.count("warning") == 1 and "step 0: observation[0] is -1, outside" in out


def test_the_probe_for_clashes_has_its_time_before_play_takes_any(capsys, monkeypatch):
    events = []
    monkeypatch.setattr("ding_marl.envs.clashes.find_clash", lambda source, seconds: events.append(seconds))
    monkeypatch.setitem(
        CASES, "noted", lambda: Scripted(reward=lambda env, agent: events.append("step") or 0)
    )
    assert check(capsys, "noted", "--seconds", 1000)[0] == 0
    assert events[:2] == [600, "step"]


def test_a_slow_simulator_is_checked_within_the_time_and_not_called_endless(capsys):
    status, out, _ = check(capsys, "slow", "--seconds", 1)
    assert status == 0 and "Time ran out" in out and "The seed is ignored" not in out


@pytest.mark.parametrize("place", ["ding_marl.envs.adapted.info_numbers", "ding_marl.envs.source.infer_spec"])
def test_a_failure_of_our_own_is_not_blamed_on_the_environment(capsys, monkeypatch, place):
    monkeypatch.setattr(place, None)
    status, _, err = check(capsys, "sound")
    assert status == 1 and "ding-marl's own code failed with TypeError" in err
    assert "fault" not in err and "the environment raised" not in err


def test_a_step_that_cannot_be_called_is_the_environments_fault(capsys, monkeypatch):
    monkeypatch.setattr(Scripted, "step", lambda self: None)
    status, _, err = check(capsys, "sound")
    assert status == 2 and "the environment raised TypeError" in err


class Unfinished(toys.Turns):
    def reset(self, seed=None, options=None):
        super().reset(seed)
        del self.infos


def test_a_missing_attribute_is_the_environments_fault(capsys):
    status, _, err = command(capsys, "check-env", f"{__name__}:Unfinished")
    assert status == 2 and "no attribute 'infos'" in err and "own code" not in err


def test_an_exception_in_a_batched_environment_is_a_fault(capsys):
    status, _, err = command(capsys, "check-env", f"{__name__}:Brittle")
    assert status == 2 and "no fuel" in err


@pytest.mark.parametrize(
    "case, warning",
    [("unpaid", "no reward"), ("copied", "env.team_reward=mean"), ("zero_sum", "sum to zero")],
)
def test_suspect_rewards_bring_a_warning(capsys, case, warning):
    status, out, _ = check(capsys, case)
    assert status == 0 and warning in out


@pytest.mark.parametrize(
    "case, remedy", [("endless", "env.time_limit=5"), ("copied", "env.team_reward=mean")]
)
def test_the_suggested_remedy_works(capsys, case, remedy):
    status, out, _ = check(capsys, case, remedy)
    assert status == 0 and "warning" not in out
