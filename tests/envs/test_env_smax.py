"""The compiled SMAX, against battles recorded in JaxMARL by `dizoo.benchmarks.smax_parity`."""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from ding_marl import ConfigError, evaluate, load_actor, serial_pipeline
from ding_marl.data import tree
from ding_marl.envs.drawing import PALETTE
from ding_marl.envs.players import RandomPlayer
from ding_marl.errors import EnvError
from dizoo.benchmarks.smax_parity import CASES, RECORDED
from dizoo.smax import reference, replay
from dizoo.smax.envs.maps import MAPS, Rules
from tests.envs.harness import same
from tests.envs.test_env_zoo import started, step

FOLDER = Path(__file__).parent / "smax_battles"
STOP, ATTACK = 4, 5


def recorded(case):
    map_name, kwargs = CASES[case]
    with np.load(FOLDER / f"{case}.npz") as file:
        return map_name, Rules(**kwargs), dict(file)


def staged(position, health, copies=1, **kwargs):
    """A 3m battle whose units stand as given."""
    runner = started("smax/3m", copies, **kwargs)
    runner.env.load_state_dict(runner.env.state_dict() | dict(position=position, health=health))
    return runner


@pytest.mark.parametrize("case", RECORDED)
def test_each_step_is_jaxmarls(case):
    errors = replay.step_errors(*recorded(case))
    assert {name: error.max() for name, error in errors.items() if not error.max() < 1e-4} == {}


@pytest.mark.parametrize("case", RECORDED)
def test_whole_battles_are_jaxmarls(case):
    errors = replay.battle_errors(*recorded(case))
    assert errors.min() < 1e-4 and errors.max() < 0.05  # jostling magnifies JaxMARL's float32 rounding


def test_the_recordings_hold_every_kind_of_event():
    seen = Counter()
    for map_name, _, recording in map(recorded, RECORDED):
        seen.update(replay.events(map_name, recording))
    least = {"steps": 300, "collisions": 100, "kills": 15, "deaths": 15, "wall deaths": 2, "wins": 2}
    assert not Counter(least | {"defeats": 2, "timeouts": 1}) - seen


def test_the_comparison_notices_other_rules():
    map_name, _, recording = recorded("2s3z")
    assert replay.step_errors(map_name, Rules(attack_mode="random"), recording)["order"].any()
    assert replay.step_errors(map_name, Rules(see_enemy_actions=False), recording)["obs"].max() > 0.5


def test_battles_start_as_jaxmarls_do():
    theirs = np.load(FOLDER / "2s3z_starts.npy")
    assert replay.start_p_value("2s3z", theirs) > 0.01
    centres = np.array([[8, 16]] * 5 + [[24, 16]] * 5)
    assert replay.start_p_value("2s3z", centres + 0.9 * (theirs - centres)) < 1e-6


def test_luck_is_uniform_and_new_in_every_step_and_copy():
    runner, draws = started("smax/3m", 2000), []
    for _ in range(2):
        draws.append(runner.env.draws().reshape(2000, -1).copy())
        step(runner, [[STOP] * 3] * 2000)
    draws = np.concatenate(draws, 1)
    assert len(np.unique(draws)) == draws.size and stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    with_start = np.concatenate(
        [draws, started("smax/3m", 2000).env.field.position.reshape(2000, -1)[:, :1]], 1
    )
    assert np.abs(np.corrcoef(with_start.T) - np.eye(121)).max() < 0.11


@pytest.mark.parametrize(
    "name, agents, obs, actions, state",
    [
        ("3m", 3, 75, 8, 72),
        ("3s5z", 8, 205, 13, 192),
        ("3s5z_vs_3s6z", 8, 218, 14, 204),
        ("6h_vs_8z", 6, 179, 13, 168),
        ("27m_vs_30m", 27, 738, 35, 684),
    ],
)
def test_sizes(name, agents, obs, actions, state):
    observed = started(f"smax/{name}").observed
    assert observed.obs[0][0].shape == (1, agents, obs) and observed.mask[0].shape == (1, agents, actions)
    assert observed.state[0].shape == (1, state)


@pytest.mark.parametrize("name", MAPS)
def test_a_random_team_fights_and_mostly_loses(name):
    result = evaluate("random", f"smax/{name}", 16)
    assert 0 < result.mean_return < 0.6 and result.metrics["battle_won"] < 0.2


DUEL = [[10, 10], [3, 3], [3, 29], [14, 10], [29, 3], [29, 29]]


def test_a_win_pays_the_team_once_and_only_the_living():
    runner = staged(DUEL, [45, 45, 0, 9, 0, 0])
    step(runner, [[ATTACK, STOP, STOP]])
    reward = 1 + 9 / 45 / 3
    assert runner.team_reward == pytest.approx([reward]) and runner.outcome.done.all()
    assert runner.outcome.reward[0] == pytest.approx([reward, reward, 0])
    assert runner.outcome.terminated.tolist() == [[True, True, False]] and not runner.outcome.truncated.any()
    assert runner.finished(np.arange(1)).info == {"battle_won": [1]}


def test_there_is_no_win_when_both_armies_fall():
    runner = staged(DUEL, [9, 0, 0, 9, 0, 0])
    step(runner, [[ATTACK, STOP, STOP]])
    assert runner.team_reward == pytest.approx([9 / 45 / 3]) and not runner.env.field.health.any()
    assert runner.outcome.done.all() and runner.finished(np.arange(1)).info == {"battle_won": [0]}


def test_the_battle_goes_on_without_the_dead():
    runner = staged(DUEL, [9, 45, 45, 45, 45, 45])
    step(runner, [[ATTACK, STOP, STOP]])
    observed, outcome = runner.observed, runner.outcome
    assert outcome.terminated.tolist() == [[True, False, False]] and not outcome.done.any()
    assert runner.team_reward == pytest.approx([9 / 45 / 3])
    assert observed.alive.tolist() == observed.acts.tolist() == [[False, True, True]]
    assert not observed.obs[0][0][0, 0].any() and np.flatnonzero(observed.mask[0][0, 0]).tolist() == [STOP]
    step(runner, [[1, STOP, STOP]])
    assert not outcome.terminated.any() and runner.env.field.position[0, 0].tolist() == [10, 10]


def test_time_runs_out_after_101_steps_and_truncates():
    runner = staged([[2, 30], [3, 3], [4, 30], [14, 14], [29, 3], [29, 29]], [45, 0, 45, 45, 0, 0])
    for _ in range(101):
        assert not runner.outcome.done.any()
        step(runner, [[STOP] * 3])
    assert runner.outcome.done.all() and runner.env.spec.time_limit == 101
    assert runner.outcome.truncated.tolist() == [[True, False, True]] and not runner.outcome.terminated.any()


def play(runner, steps, active=None):
    player = RandomPlayer(runner.env.spec, runner.env.num_envs)
    for _ in range(steps):
        step(runner, player.act(runner.observed)[0][..., 0], active)


def test_a_snapshot_resumes_a_battle_exactly():
    first, second = started("smax/2s3z", 3), started("smax/2s3z", 3)
    second.reset(np.arange(3), np.arange(3) + 10)
    play(first, 6)
    second.load_state_dict(first.state_dict())
    for runner in (first, second):
        play(runner, 12)
    assert (first.env.field.health < first.env.units["health"]).any(1).all()
    assert same(*((each.env.field, each.observed, each.outcome) for each in (first, second)))


def test_a_battle_depends_on_its_seed_alone():
    alone, crowd = started("smax/2s3z"), started("smax/2s3z", 3)
    play(crowd, 14)
    crowd.reset(np.array([1]), np.array([0]))
    idle = tree.index((crowd.env.field, crowd.observed), np.array([2]))
    play(alone, 14)
    play(crowd, 14, [True, True, False])
    assert same(
        tree.index((alone.env.field, alone.observed), 0), tree.index((crowd.env.field, crowd.observed), 1)
    )
    assert same(idle, tree.index((crowd.env.field, crowd.observed), np.array([2])))


def test_the_picture_shows_the_living_where_they_stand():
    runner = staged(DUEL, [45, 45, 0, 45, 0, 0])
    step(runner, [[ATTACK, STOP, STOP]])
    picture = runner.env.render(0)
    colours = [tuple(picture[384 - 12 * y, 12 * x]) for x, y in DUEL[:4]]
    assert picture.dtype == np.uint8 and colours == [PALETTE[0], PALETTE[0], (255, 255, 255), PALETTE[1]]


@pytest.mark.parametrize(
    "task, kwargs, message",
    [
        ("smax/2s3zz", {}, "Did you mean '2s3z'"),
        ("smax/smacv2_5_units", {}, "Choose from: 3m"),
        ("smax/3m", dict(max_steps=0), "max_steps must be a whole number"),
        ("smax/3m", dict(attack_mode="weakest"), "closest or random"),
        ("smax/3m", dict(walls_cause_death="no"), "true or false"),
        ("smax/3m", dict(action_type="continuous"), "action_type"),
        ("dizoo.smax.reference:make", dict(map_name="2s3zz"), "Did you mean '2s3z'"),
    ],
)
def test_bad_arguments_are_refused(task, kwargs, message):
    with pytest.raises(ConfigError, match=message):
        started(task, **kwargs)


@pytest.mark.parametrize(
    "actions", [[[8, 0, 0]], [[-1, 0, 0]], [[0.5, 0, 0]], [[0, 0]], [[0] * 3] * 2], ids=str
)
def test_bad_actions_are_refused(actions):
    with pytest.raises(EnvError, match="[Aa]ction"):
        step(started("smax/3m"), actions, [True])


def test_copies_that_do_not_exist_are_refused():
    env = started("smax/3m", 2).env
    with pytest.raises(IndexError):
        env.reset(np.array([2]), np.array([0]))
    with pytest.raises(EnvError, match="active"):
        env.step([np.zeros((2, 3, 1), int)], np.ones(3, bool))


def test_the_reference_names_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ConfigError, match="pip install jaxmarl"):
        reference.make("8m")


@pytest.mark.slow
def test_a_team_learns_to_win_3m_from_the_command_line(cli):
    settings = ["env.collector_env_num=64", "policy.model.use_lstm=false", "policy.eval.every_steps=0"]
    words = ["--env", "smax/3m", "--policy", "mappo", "--max-env-step", 100_000, "--out", "run"]
    assert cli("train", *words, *settings).status == 0
    assert json.loads(cli("eval", "run", "--json").out)["metrics"]["battle_won"] > 0.4


@pytest.mark.slow
def test_the_qmix_config_wins_2s3z(tmp_path):
    serial_pipeline("smax_2s3z_qmix", out_dir=tmp_path)
    assert evaluate(load_actor(tmp_path), "smax/2s3z", 300).metrics["battle_won"] >= 0.7
