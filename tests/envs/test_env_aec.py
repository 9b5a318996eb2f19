"""Case S5: turn-based environments pay what PettingZoo's own loop pays, and their metadata is checked."""

import numpy as np
import pytest
from pettingzoo.utils import BaseWrapper
from pettingzoo.utils.conversions import parallel_to_aec

from ding_marl.errors import EnvError
from tests.envs.harness import command, train
from tests.envs.toys import Scripted, Turns, box


class Purse(Turns):
    """Move number t pays t to the mover, and 10 t to the other player. `slip` is how it keeps its books."""

    def __init__(self, slip=None, parallel=False, shows_moves=False):
        super().__init__(length=4)
        self.slip, self.shows_moves, self.metadata = slip, shows_moves, {"is_parallelizable": parallel}

    def observation_space(self, agent):
        return box(1)

    def observe(self, agent):
        return np.float32([self.t if self.shows_moves else self.t // 2])

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.t += 1
        self.rewards = {agent: self.t * (1 if agent == mover else 10) for agent in self.agents}
        if self.slip != "never cleared":
            self._cumulative_rewards[mover] = 0
        if self.slip != "never added":
            self._accumulate_rewards()
        if self.slip == "only last" or (self.slip == "ends in last" and self.t == 4):
            self._clear_rewards()
        self.terminations = dict.fromkeys(self.agents, self.t == 4)
        self.agent_selection = self.agents[self.t % 2]


class Doubled(BaseWrapper):
    def last(self, observe=True):
        observation, reward, *rest = self.env.last(observe)
        return observation, 2 * reward, *rest


def by_the_loop(env):
    env.reset()
    returns = dict.fromkeys(env.agents, 0)
    for agent in env.agent_iter():
        _, reward, terminated, *_ = env.last()
        returns[agent] += reward
        env.step(None if terminated else 0)
    return list(returns.values())


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("slip", [None, "only last", "ends in last", "wrapper"])
def test_returns_are_those_of_pettingzoos_loop(tmp_path, capsys, slip, parallel):
    def make():
        return Doubled(Purse(None, parallel)) if slip == "wrapper" else Purse(slip, parallel)

    run = train(tmp_path, make, "ippo")
    paid = run.steps.reward[: 2 if parallel else 4]
    assert paid.sum(0).tolist() == by_the_loop(make()) == ([128, 92] if slip == "wrapper" else [64, 46])
    # What a's first move led to has arrived before its second.
    assert paid[: 1 if parallel else 2, 0].sum() == (42 if slip == "wrapper" else 21)
    assert ("What last() pays is used" in capsys.readouterr().err) == (slip is not None)


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("slip", ["never cleared", "never added"])
def test_rewards_stand_where_last_is_not_kept_up(tmp_path, capsys, slip, parallel):
    assert train(tmp_path, lambda: Purse(slip, parallel), "ippo").last_row["eval/mean_return"] == 110
    assert "`rewards` is used" in capsys.readouterr().err


def test_a_time_limit_does_not_lose_what_last_owes(tmp_path):
    run = train(tmp_path, lambda: Purse("only last"), "ippo", time_limit=3)
    assert run.steps.reward[:3].sum(0).tolist() == [24, 42]


def test_a_parallel_environment_played_in_turns_is_paid_once(tmp_path, capsys):
    def make():
        env = Scripted()
        env.render_mode = None
        return parallel_to_aec(env)

    assert train(tmp_path, make, type="pettingzoo_aec").last_row["eval/mean_return"] == 9
    assert "disagree" not in capsys.readouterr().err


def echo():
    return Purse(parallel=True, shows_moves=True)


def test_a_false_parallel_flag_is_noticed_and_both_remedies_work(tmp_path, capsys):
    train(tmp_path, echo)
    assert capsys.readouterr().err.count("env.type=pettingzoo_aec") == 1
    assert train(tmp_path, echo, type="pettingzoo_aec").seen.obs[0][0][1, 1].tolist() == [1]
    assert train(tmp_path, echo, type="pettingzoo").seen.acts.all()
    assert "is_parallelizable" not in capsys.readouterr().err


def test_noise_is_not_taken_for_a_false_parallel_flag(tmp_path, capsys):
    class Noisy(Purse):
        def observe(self, agent):
            return np.random.default_rng().random(1)

    train(tmp_path, lambda: Noisy(parallel=True))
    assert "is_parallelizable" not in capsys.readouterr().err


def test_a_game_that_ends_within_a_round_is_told_to_take_turns(tmp_path):
    class Sudden(Purse):
        def step(self, action):
            super().step(action)
            self.terminations = dict.fromkeys(self.agents, True)

    with pytest.raises(EnvError, match="env.type=pettingzoo_aec"):
        train(tmp_path, lambda: Sudden(parallel=True))


@pytest.mark.parametrize(
    "words, warning",
    [("echo", "changed within a round"), ("Purse env.kwargs.slip='only last'", "last() disagree")],
)
def test_check_env_warns_of_both(capsys, words, warning):
    status, out, _ = command(capsys, "check-env", *f"{__name__}:{words}".split(" ", 1))
    assert status == 0 and warning in out
