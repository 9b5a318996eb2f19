"""The script that tells a poor factorisation from a poor joint value."""

import pytest

from ding_marl import serial_pipeline
from dizoo.benchmarks import joint_value
from tests.helpers import brief, config

GAME = {"env.env_id": "games/non_monotonic", "policy.model.use_lstm": False}


def test_the_joint_value_plays_well_whatever_the_agents_choose(tmp_path, capsys):
    settings = {"policy.other.eps.end": 1, "policy.eval.every_steps": 0, "policy.learn.update_per_collect": 8}
    policy = serial_pipeline(config("qtran", GAME | settings), max_env_step=5000, out_dir=tmp_path)
    assert joint_value.main([str(tmp_path)]) == 0
    assert capsys.readouterr().out.endswith("best actions 8\n")
    policy.acting.network.networks[0].head[-1].bias.data[1] += 1000  # both now take an action that earns 0
    assert joint_value.compare(policy, 4) == (0, 8)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [("vdn", {}, "no joint value"), ("qtran", {"policy.model.use_lstm": True}, "no memory")],
)
def test_a_run_that_it_cannot_judge_is_refused(tmp_path, capsys, name, settings, message):
    serial_pipeline(brief(name, GAME | settings), max_env_step=64, out_dir=tmp_path)
    assert joint_value.main([str(tmp_path)]) == 2 and message in capsys.readouterr().err
