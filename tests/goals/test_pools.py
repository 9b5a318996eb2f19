"""Pools of opponents, teams kept by step, and cross-play."""

import json

import numpy as np
import pytest
import torch

from ding_marl import ConfigError, Trainer, cross_play, evaluate, load_actor, load_metrics, serial_pipeline
from ding_marl.envs.runner import Episodes
from ding_marl.middleware.pool import Roster
from ding_marl.policy.opponents import OPPONENT
from tests import tasks
from tests.goals.goal_tasks import Chase, Meet, Sides
from tests.helpers import brief, config, planned, rollouts, same_weights

TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"


def test_hard_members_are_drawn_more_and_the_easiest_makes_way(tmp_path):
    with Trainer(brief("mappo"), env_fn=tasks.Task, out_dir=tmp_path) as trainer:
        roster = Roster(trainer.policy, 2)
        for trainer.policy.env_step in (10, 20):
            roster.add_copy()
        info = {OPPONENT: np.array([0.0, 10, 20, 20])}
        roster.note(Episodes(np.array([3.0, 1, -2, 0]), np.zeros((4, 2)), np.ones(4), info))
        assert roster.lineup().chances == pytest.approx({0: 1 / 6, 10: 1 / 6 + 0.1, 20: 1 / 6 + 0.4})
        trainer.policy.env_step = 30
        roster.add_copy()
        assert list(roster.lineup().members) == [20, 30] and not info


def test_the_team_plays_either_side_with_that_sides_observations_actions_and_rewards(tmp_path):
    values = brief("mappo", {"env.team": "red_*", "env.others": "pool", "env.pool.every_steps": 64})
    for rollout in rollouts(values, tmp_path, 3, env_fn=Sides)[1]:
        numbers = rollout.observed.obs[0][0][:-1, ..., 0]
        assert {*map(tuple, numbers.reshape(-1, 2).tolist())} == {(0, 2), (1, 3)}
        assert (rollout.steps.reward == 10 * numbers + rollout.steps.action[0][..., 0]).all()
    assert "pool/worst_return" in (row := load_metrics(tmp_path)[-1]) and not any(
        OPPONENT in key for key in row
    )


def test_an_episode_is_played_by_the_member_that_it_drew(tmp_path):
    values = brief("mappo", {"env.team": "a", "env.others": "pool", "env.pool.every_steps": 64})
    with Trainer(values, env_fn=Meet, out_dir=tmp_path) as trainer:
        ctx = trainer.step()
        last = list(ctx.opponents.members[64].network.modules())
        with torch.no_grad():
            [each for each in last if isinstance(each, torch.nn.Linear)][-1].bias[2] = 100
        ctx.opponents = ctx.opponents._replace(chances={64: 1.0})
        steps = trainer.step().rollout.steps
    # The first row's episodes had begun before.
    assert (steps.reward[1:, :, 0] == (steps.action[0][1:, :, 0, 0] == 2)).all()


@pytest.mark.parametrize("policy", ["mappo", pytest.param("vdn", marks=pytest.mark.slow)])
def test_a_pool_finds_the_winning_moves_of_nim(tmp_path, policy):
    values = planned(policy, {"env.team": "first", "env.others": "pool"})
    serial_pipeline(values, env_fn=tasks.Nim, max_env_step=8000, out_dir=tmp_path)
    assert load_actor(tmp_path).env_step >= 8000
    assert (
        evaluate("random", tasks.Nim, 50, env_options={"team": "first", "others": str(tmp_path)}).mean_return
        < 0
    )
    for side in ("first", "second"):
        actor = load_actor(tmp_path, env_fn=tasks.Nim, env_options={"team": [side], "others": "random"})
        for pile in (2, 4, 5):
            actor.reset()
            seen = {"observation": pile, "action_mask": np.int8([1, 1])}
            assert actor.act({side: seen}, deterministic=True) == {side: pile % 3 - 1}


def test_a_side_with_other_spaces_learns_in_turn_and_survives_a_resume(tmp_path):
    values = planned("mappo", {"env.team": "seeker", "env.others": "pool"})
    with Trainer(values, env_fn=Chase, max_env_step=8000, out_dir=tmp_path) as trainer:
        while trainer.step().env_step < 4000:
            pass
        rival, members = trainer.rival.policy.modules, trainer.ctx.opponents
    checked = []

    def check_first(ctx):
        if not checked:
            assert same_weights(trainer.rival.policy.modules, rival)
            assert ctx.opponents.chances == members.chances and len(members.members) == 10
            checked.extend(
                same_weights(m.network, ctx.opponents.members[n].network) for n, m in members.members.items()
            )

    with Trainer.resume(tmp_path, env_fn=Chase) as trainer:
        trainer.stages.insert_before("collector", check_first, "check")
        assert trainer.run().env_step < 8400 and checked == [True] * 10
    with Trainer(values | {"init_from": tmp_path}, env_fn=Chase, out_dir=tmp_path / "again") as again:
        assert same_weights(again.rival.policy.acting, trainer.rival.policy.acting)
    seeker, rival_run = load_actor(tmp_path), (tmp_path / "rival").as_posix()
    assert evaluate(seeker, Chase, 200, sample=False).mean_return > 0.4  # against a random hider, at most 0.5
    assert evaluate(seeker, Chase, 200, env_options={"others": rival_run}, sample=False).mean_return == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.others": "pool"}, "env.team is not set"),
        ({"env.others": "pool", "env.team": "*"}, "holds every agent"),
        ({"env.others": "pool", "env.team": "seeker", "env.pool.rival": False}, "unlike its own"),
        ({"env.pool.size": 3}, "env.others is not pool"),
    ],
)
def test_a_pool_that_cannot_work_is_refused(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(brief("mappo", settings), env_fn=Chase, out_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [211, 212, 213])
def test_tic_tac_toe_from_a_pool_seldom_loses_on_either_side(tmp_path, seed):
    values = planned("auto", {"env.env_id": TIC_TAC_TOE, "env.team": "player_1", "env.others": "pool"})
    serial_pipeline(values, seed, max_env_step=200_000, out_dir=tmp_path)
    lost = []
    for side in ("player_1", "player_2"):
        result = evaluate(
            load_actor(tmp_path), TIC_TAC_TOE, 2000, env_options={"team": side, "others": "random"}
        )
        lost.append(np.mean(np.array(result.returns) < 0))
    print(seed, lost)
    assert max(lost) <= 0.02, lost


def test_teams_are_kept_by_step(cli):
    values = brief("mappo", {"env.env_id": "games/two_step", "checkpoint.keep_every_steps": 100})
    early = serial_pipeline(values, max_env_step=128, out_dir="short")
    serial_pipeline(values, max_env_step=256, out_dir="run")
    assert same_weights(load_actor("run", 100).network, early.acting)
    assert load_actor("run", "200").env_step == 256 and cli("eval", "run", "--which", 100).status == 0
    assert "one of the steps 100, 200" in cli("eval", "run", "--which", 300).err


def settled_on(choice, folder):
    values = config("mappo", {"env.env_id": f"{Meet.__module__}:Meet", "policy.share_params": False})
    with Trainer(values, max_env_step=1, out_dir=folder) as trainer, torch.no_grad():
        for network, own in zip(trainer.policy.acting.network.networks, choice):
            [each for each in network.modules() if isinstance(each, torch.nn.Linear)][-1].bias[own] = 100
        trainer.stages.remove("learner")
        return trainer.run().actor()


def test_cross_play_pairs_every_run_with_every_other(cli):
    actors = [settled_on(choice, str(number)) for number, choice in enumerate([(0, 0), (1, 1), (0, 1)])]
    table = cross_play(actors, Meet, 5)
    assert table.returns == [[2, 0, 0], [0, 2, 2], [2, 0, 0]]
    assert (table.side, table.self_play, table.cross_play) == (["a"], 4 / 3, 2 / 3)
    assert (
        json.loads(cli("cross-play", 0, 1, 2, "--side", "b", "--json").out)["returns"]
        == np.transpose(table.returns).tolist()
    )
    assert "own partners 2, and with strangers 0." in cli("cross-play", 0, 1).out
    assert "not all" in cli("cross-play", 0, 1, "--side", "*").err


def test_evaluation_in_borrowed_copies_plays_random_others(tmp_path):
    pool = {"env.team": "a", "env.others": "pool", "env.pool.every_steps": 64, "env.n_evaluator_episode": 50}
    for copies in (0, 4):
        values = brief("mappo", pool | {"env.evaluator_env_num": copies})
        serial_pipeline(values, env_fn=Meet, max_env_step=256, out_dir=tmp_path / str(copies))
    borrowed, own = (load_metrics(tmp_path / name)[-1] for name in "04")
    assert borrowed.keys() == own.keys() and borrowed["eval/returns"] == own["eval/returns"]
