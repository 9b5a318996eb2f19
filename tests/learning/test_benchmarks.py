"""Longer runs, on real packages and on the zoo's configs."""

import pytest

from ding_marl import evaluate, load_actor, load_metrics, serial_pipeline
from ding_marl.training.config import load_config
from tests.helpers import config

MPE2 = "mpe2.simple_spread_v4:parallel_env"
TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"


def shown(score):
    """`pytest -rP` prints it."""
    print(f"score: {score:.3f}")
    return score


def best_return(run):
    return max(row.get("eval/mean_return", -1e9) for row in load_metrics(run))


@pytest.mark.parametrize(
    "name",
    ["switch_door_happo_icm", pytest.param("switch_door_qmix_icm", marks=pytest.mark.slow), "lake_ippo_icm"],
)
def test_curiosity_finds_a_sparse_reward(tmp_path, name):
    serial_pipeline(
        load_config(name, {"env": {"stop_value": 1}, "log": {"quiet": True}}).as_dict(), out_dir=tmp_path
    )
    assert best_return(tmp_path) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["switch_door_happo_icm", "switch_door_qmix_icm"])
def test_the_same_settings_without_curiosity_do_not(tmp_path, name):
    serial_pipeline(load_config(name, {"reward_model": None}).as_dict(), out_dir=tmp_path)
    assert best_return(tmp_path) == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["spread_happo", "spread_mappo", "spread_qmix"])
def test_a_spread_config_scores_in_the_real_mpe2(tmp_path, name):
    serial_pipeline(name, out_dir=tmp_path)
    assert shown(evaluate(load_actor(tmp_path), MPE2, 300).mean_return) >= -30


@pytest.mark.slow
def test_the_listener_learns_to_heed_the_speaker_in_the_real_mpe2(tmp_path):
    serial_pipeline("speaker_listener_happo", out_dir=tmp_path)
    reference = "mpe2.simple_speaker_listener_v4:parallel_env"
    assert shown(evaluate(load_actor(tmp_path), reference, 320).mean_return) >= -18


@pytest.mark.slow
def test_the_real_mpe2_is_learned_with_no_config(cli):
    assert (
        cli("train", "--env", MPE2, "--policy", "mappo", "--max-env-step", 60_000, "--out", "run").status == 0
    )
    assert (
        shown(evaluate(load_actor("run"), MPE2).mean_return)
        > shown(evaluate("random", MPE2).mean_return) + 10
    )


@pytest.mark.slow
def test_cartpole(tmp_path):
    serial_pipeline(
        config("ippo", {"env.env_id": "CartPole-v1", "env.stop_value": 500}),
        max_env_step=200_000,
        out_dir=tmp_path,
    )
    assert shown(evaluate(load_actor(tmp_path), "CartPole-v1", 30).mean_return) >= 475


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "steps"), [("iql", {}, 40_000), ("ippo", {"env.team": ["player_1"]}, 30_000)]
)
def test_tic_tac_toe_is_won_against_a_random_player(tmp_path, name, settings, steps):
    serial_pipeline(
        config(name, {"env.env_id": TIC_TAC_TOE} | settings), max_env_step=steps, out_dir=tmp_path
    )
    result = evaluate(load_actor(tmp_path), TIC_TAC_TOE, 500, env_options={"team": ["player_1"]})
    assert shown(result.returns.count(1) / 500) >= 0.85
