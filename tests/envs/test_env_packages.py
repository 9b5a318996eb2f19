"""Real packages, unwrapped, from the command line."""

import json

import numpy as np
import pytest

from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from tests.envs.harness import command, train

LBF, RWARE = "lbforaging:Foraging-8x8-2p-2f-v3", "rware:rware-tiny-2ag-v2"
SPEAKER = "mpe2.simple_speaker_listener_v4:parallel_env"
TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"
CHEETAH = "env.kwargs.scenario=HalfCheetah env.kwargs.agent_conf=6x1 env.team_reward=mean"


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")


@pytest.mark.parametrize(
    "env, policy, words, shown",
    [
        (SPEAKER, "qmix", "", "listener_0: observation Box(11), action Discrete(5)"),
        (
            SPEAKER,
            "happo",
            "env.kwargs.continuous_actions=true",
            "speaker_0: observation Box(3), action Box(3)",
        ),
        ("mpe2.simple_tag_v4:env", "ippo", "", "agent_0: observation Box(14)"),
        (LBF, "qmix", "", "a tuple of agents"),
        (RWARE, "mappo", "", "0, 1: observation Box(71)"),
        (
            "gymnasium_robotics:mamujoco_v1.parallel_env",
            "happo",
            CHEETAH,
            "agent_2, agent_5: observation Box(8)",
        ),
        (TIC_TAC_TOE, "iql", "", "2, taking turns"),
        (TIC_TAC_TOE, "happo", "env.team=[player_1]", "1, taking turns"),
        ("pettingzoo.butterfly.knights_archers_zombies_v11:parallel_env", "qmix", "", "Discrete(6)"),
        (
            "pettingzoo.butterfly.pistonball_v6:parallel_env",
            "mappo",
            "env.kwargs.n_pistons=4",
            "shrunk to 91x24",
        ),
        ("MiniGrid-Empty-5x5-v0", "mappo", "", "image: uint8 image(7x7x3), mission: text (ignored)"),
        ("CartPole-v1", "qmix", "", "Gymnasium, one agent"),
    ],
)
def test_a_package_trains_from_the_command_line(tmp_path, capsys, env, policy, words, shown):
    pytest.importorskip(
        {"MiniGrid": "minigrid", "CartPole": "gymnasium"}.get(env[:8]) or env.partition(":")[0],
        exc_type=ImportError,
    )
    small = "env.collector_env_num=1 env.n_evaluator_episode=1 env.time_limit=12 policy.collect.n_sample=16"
    if policy in ("qmix", "iql"):
        small += " policy.learn.learning_starts=1 policy.learn.batch_size=2"
        small += " policy.other.replay_buffer.replay_buffer_size=500"
    status, _, err = command(
        capsys,
        *("train", "--env", env, "--policy", policy, "--max-env-step", 32, "--out", tmp_path / "run"),
        *f"{small} policy.eval.every_steps=0 {words}".split(),
    )
    assert status == 0 and shown in err, err
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (
        summary["env_step"] == 32 and summary["train_iter"] > 0 and np.isfinite(summary["final_eval_return"])
    )


@pytest.mark.parametrize("env, kwargs", [(LBF, {}), (RWARE, dict(max_steps=50))])
def test_time_limits_reported_as_termination_are_truncation(tmp_path, env, kwargs):
    pytest.importorskip(env.partition(":")[0])
    steps = train(tmp_path, None, steps=50, env_id=env, kwargs=kwargs).steps
    assert steps.done.tolist() == [0] * 49 + [1] and steps.truncated[49].all() and not steps.terminated.any()


@pytest.mark.parametrize("limit", [20, 70])
def test_lbforagings_own_limit_can_be_set(tmp_path, limit):
    pytest.importorskip("lbforaging")
    steps = train(tmp_path, None, steps=limit, env_id=LBF, kwargs=dict(max_episode_steps=limit)).steps
    assert steps.done.tolist() == [0] * (limit - 1) + [1] and steps.truncated[-1].all()


def test_clearing_lbforagings_board_is_termination():
    pytest.importorskip("lbforaging")
    options = EnvOptions(env_id=LBF)
    runner = Runner(EnvSource(options).make_one(), options)
    runner.reset(np.arange(1), np.arange(1))
    board = runner.env.adapters[0].inner
    board.field[:] = 0
    board.field[3, 3], board.players[0].position, board.players[1].position = 1, (3, 2), (0, 0)
    board._gen_valid_moves()
    runner.step([np.array([[[5], [0]]])], np.ones(1, bool))
    assert (
        runner.team_reward[0] > 0 and runner.outcome.terminated.all() and not runner.outcome.truncated.any()
    )


@pytest.mark.parametrize("env", [TIC_TAC_TOE, "lbforaging:Foraging-5x5-3p-1f-v3"])
def test_a_package_passes_the_checker(capsys, env):
    pytest.importorskip(env.partition(":")[0], exc_type=ImportError)
    status, out, err = command(capsys, "check-env", env)
    assert status == 0 and "none found" in out, err
