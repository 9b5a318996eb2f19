"""Limits on costs: the multiplier's numbers, the choice of "best", and known constrained optima."""

import json
import math

import numpy as np
import pytest

from ding_marl import (
    ConfigError,
    Trainer,
    evaluate,
    load_actor,
    load_metrics,
    report,
    resume,
    serial_pipeline,
)
from ding_marl.envs.runner import Episodes
from ding_marl.middleware.constraints import Constraint, Multiplier
from tests.goals.goal_tasks import HAULERS, MARKED, CostlyNim
from tests.helpers import brief, planned, rollouts, same_weights

SLOW = pytest.mark.slow
LIMITS = {"env.env_id": MARKED, "constraints": {"cost": {"limit": 0.3}, "noise.loud": {"limit": 0.3}}}


def test_the_multiplier_follows_its_equations():
    options, multiplier = Constraint(limit=2, margin=0, response_steps=100, damping=2), Multiplier()
    multiplier.note_steps(np.array([0.0, 8.0]), np.array([0.0, 2.0]))  # deviations of 4 and 1
    assert multiplier.advance(options, 10, np.zeros(0)) == 0
    assert multiplier.advance(options, 50, np.array([2.0, 4.0])) == pytest.approx(1.2 * math.expm1(0.25 + 1))
    assert multiplier.advance(options, 10, np.zeros(0)) == pytest.approx(1.2 * math.expm1(0.3 + 1))
    assert multiplier.advance(options, 1000, np.zeros(9)) == multiplier.integral == 0
    for _ in range(100):
        price = multiplier.advance(options, 100, np.array([1e9]))
    assert price == pytest.approx(1.2 * math.expm1(6 + 2))


@pytest.mark.parametrize(
    ("costs", "margin", "room"),
    [
        ([10, 10], None, 0.5),
        ([7, 13], None, 0.6),
        ([4, 16], None, 1.2),
        ([0, 40], None, 2),
        ([0, 40], 0.01, 0.1),
    ],
)
def test_a_noisy_cost_is_aimed_further_below_its_limit(costs, margin, room):
    options, multiplier = Constraint(limit=10, margin=margin, response_steps=100), Multiplier()
    multiplier.note_steps(np.array([0.0, 8.0]), np.array([0.0, 2.0]))
    multiplier.advance(options, 100, np.tile(costs, 50))  # so a standard error is a tenth of the deviation
    assert multiplier.room(options) == pytest.approx(room)
    assert multiplier.integral == pytest.approx(min((np.mean(costs) - 10 + room) / 10, 1))


def hauled(folder, policy, seed, steps, limit=1.7):
    limits = {"constraints.wear.limit": limit} if limit else {"env.info_metrics.wear": "sum"}
    serial_pipeline(
        planned(policy, {"env.env_id": HAULERS} | limits), seed, max_env_step=steps, out_dir=folder
    )
    result = evaluate(load_actor(folder), HAULERS, 2000)
    print(policy, seed, result.mean_return, result.metrics)
    return result.mean_return, result.metrics["wear"]


@pytest.mark.parametrize(
    ("policy", "seed"),
    [
        pytest.param(policy, seed, marks=[SLOW] * ((policy, seed) != ("mappo", 211)))
        for policy, seeds in dict(mappo=3, masac=3, ippo=1, happo=1, hatrpo=1, hasac=1, isac=1).items()
        for seed in range(211, 211 + seeds)
    ],
)
def test_the_constrained_optimum_is_found(tmp_path, policy, seed):
    earned, wear = hauled(tmp_path, policy, seed, 20_000)
    assert earned == pytest.approx(17, rel=0.1) and wear == pytest.approx(1.7, rel=0.1)
    price = np.median([row["constraints/wear/multiplier"] for row in load_metrics(tmp_path)[-30:]])
    # The optimum is 17 * sqrt(L / 1.7), whose slope is 5.
    assert price == pytest.approx(5, rel=0.3)


@pytest.mark.slow
def test_without_the_limit_it_is_broken(tmp_path):
    assert hauled(tmp_path, "mappo", 211, 6000, None)[1] > 4


@SLOW
@pytest.mark.parametrize("seed", [221, 222, 223])
def test_a_limit_on_collisions_holds_where_the_control_breaks_it(tmp_path, seed):
    task = {"local_ratio": 0, "report_collisions": True}
    spread = {"env.env_id": "mpe/simple_spread", "env.kwargs": task, "env.info_metrics.collisions": "sum"}
    found = {}
    for name, limits in {"free": {}, "limited": {"constraints.collisions.limit": 1.0}}.items():
        serial_pipeline(
            planned("mappo", spread | limits), seed, max_env_step=200_000, out_dir=tmp_path / name
        )
        found[name] = evaluate(
            load_actor(tmp_path / name), "mpe/simple_spread", 4000, env_options={"kwargs": task}
        )
        print(name, seed, found[name].mean_return, found[name].metrics)
    assert found["limited"].metrics["collisions"] <= 1 < found["free"].metrics["collisions"]
    assert found["limited"].mean_return > -135  # a random team scores -156, and seldom collides


@pytest.mark.parametrize("policy", ["mappo", pytest.param("masac", marks=SLOW)])
def test_two_limits_hold_at_once(tmp_path, policy):
    serial_pipeline(planned(policy, LIMITS), max_env_step=6000, out_dir=tmp_path)
    assert max(evaluate(load_actor(tmp_path), MARKED, 500).metrics.values()) < 0.36  # at random, each is 1


@pytest.mark.parametrize("policy", ["mappo", "ippo", "masac", "isac"])
def test_a_limited_run_resumes_exactly(tmp_path, policy):
    task = {"report_collisions": True, "continuous_actions": True, "N": 6}
    limits = {"constraints.collisions": {"limit": 0.01, "response_steps": 100}}
    values = brief(
        policy, {"env.env_id": "mpe/simple_spread", "env.kwargs": task, "env.time_limit": 7} | limits
    )
    whole = serial_pipeline(values, max_env_step=384, out_dir=tmp_path / "whole")
    serial_pipeline(values, max_env_step=192, out_dir=tmp_path / "halves")
    assert whole.multipliers["collisions"] > 0
    assert same_weights(resume(tmp_path / "halves", 384).modules, whole.modules)


def scripted(folder, results, settings):
    """A run whose evaluations have these returns and costs."""
    values = brief("mappo", {"env.env_id": MARKED, "policy.eval.every_steps": 64} | settings)
    with Trainer(values, max_env_step=64 * len(results), out_dir=folder) as trainer:
        waiting = iter(results)

        def play(player):
            earned, cost = next(waiting)
            return Episodes(np.array([earned]), np.ones((1, 2)), np.array([3]), {"cost": np.array([cost])})

        trainer.stages["evaluator"]._play_within_budget = play
        trainer.run()
    summary = json.loads((folder / "summary.json").read_text())
    assert load_actor(folder).env_step == summary["best_eval_step"]
    return summary


def test_best_is_the_best_team_that_keeps_the_limit(tmp_path):
    settings = {"constraints.cost.limit": 1, "policy.eval.actions": "greedy"}  # so training does not count
    summary = scripted(tmp_path, [(9.0, 2.0), (3.0, 1.0), (2.0, 0.0), (8.0, 1.1)], settings)
    assert (summary["best_eval_return"], summary["best_costs"], summary["keeps_limits"]) == (
        3,
        {"cost": 1},
        True,
    )


def test_a_run_that_keeps_no_limit_says_so_and_is_not_stopped_by_its_return(tmp_path, capsys):
    settings = {"constraints.cost.limit": 1, "env.stop_value": 5}
    summary = scripted(tmp_path, [(9.0, 3.0), (3.0, 2.0), (8.0, 4.0)], settings)
    assert (summary["best_eval_return"], summary["keeps_limits"], summary["env_step"]) == (3, False, 192)
    assert "No evaluated team kept the limits" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("best_by", "step"),
    [
        ("cost", 192),
        ("-eval/info/cost", 128),
        ({"metric": "mean_return", "lower_is_better": True}, 256),
        ("-env_step", 64),
    ],
)
def test_any_metric_can_choose_the_best(tmp_path, best_by, step):
    results = [(9.0, 2.0), (3.0, 1.0), (4.0, 5.0), (2.0, 3.0)]
    assert scripted(tmp_path, results, {"policy.eval.best_by": best_by})["best_eval_step"] == step


def test_stop_value_bounds_that_metric(tmp_path):
    settings = {"policy.eval.best_by": "-cost", "env.stop_value": 1.5}
    summary = scripted(tmp_path, [(9.0, 2.0), (0.0, 1.0), (4.0, 0.0)], settings)
    assert (summary["stop_reason"], summary["env_step"], summary["best_value"]) == ("stop_value", 128, 1)


def test_a_metric_that_never_comes_is_named(tmp_path, capsys):
    assert (
        scripted(tmp_path, [(9.0, 2.0), (3.0, 1.0)], {"policy.eval.best_by": "cots"})["best_eval_return"] == 9
    )
    assert "best_by is 'cots', which this evaluation lacks" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("policy", "settings", "message"),
    [
        ("mappo", {"constraints.cots.limit": 1}, "never in `info`.*Did you mean 'cost'"),
        ("mappo", {"constraints.cost.margin": 0}, "constraints.cost.limit: Field required"),
        ("mappo", {"constraints.cost.limit": 1, "env.info_metrics.cost": "max"}, "an episode's sum"),
        *(
            (name, {"constraints.cost.limit": 1}, "cannot keep to constraints")
            for name in ("qmix", "mat", "coma")
        ),
    ],
)
def test_a_limit_that_cannot_work_is_refused_before_training(tmp_path, policy, settings, message):
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(brief(policy, {"env.env_id": MARKED} | settings), out_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_cost_is_counted_once_in_a_game_of_turns(tmp_path):
    values = brief("mappo", {"constraints.cost.limit": 5})
    serial_pipeline(values, env_fn=lambda: CostlyNim(together=True), max_env_step=128, out_dir=tmp_path)
    row = load_metrics(tmp_path)[-1]
    assert row["train/info/cost"] == row["eval/info/cost"] == 1


def test_only_the_teams_costs_count(tmp_path):
    values = brief("mappo", {"env.env_id": MARKED, "env.team": "b", "constraints.cost.limit": 5})
    steps = rollouts(values, tmp_path)[1][0].steps
    assert (steps.info["cost"] == (steps.action[0][..., 0, 0] == 0)).all() and steps.info["cost"].any()


@pytest.mark.parametrize("policy", ["mappo", "masac"])
def test_a_limit_can_be_added_to_trained_weights_and_taken_away(tmp_path, policy):
    task = {"env.env_id": HAULERS}
    free = serial_pipeline(brief(policy, task), max_env_step=128, out_dir=tmp_path / "free")
    values = brief(policy, task | {"constraints.wear.limit": 1, "init_from": tmp_path / "free"})
    with Trainer(values, max_env_step=64, out_dir=tmp_path / "limited") as trainer:
        assert same_weights(trainer.policy.acting, free.acting) and same_weights(
            trainer.policy.state, free.state
        )
        limited = trainer.run()
    with Trainer(
        brief(policy, task | {"init_from": tmp_path / "limited"}), out_dir=tmp_path / "last"
    ) as trainer:
        assert same_weights(trainer.policy.acting, limited.acting)


def test_a_report_keeps_limits_apart_and_names_those_that_were_broken(tmp_path, capsys):
    for limit in (1, 9):
        scripted(tmp_path / str(limit), [(3.0, 2.0)], {"constraints.cost.limit": limit})
    assert [row["task"].rpartition(" ")[2] for row in report(tmp_path).table] == ["limit=1.0", "limit=9.0"]
    assert capsys.readouterr().err.count("no team kept the limits") == 1


@pytest.mark.parametrize(("settings", "keeps"), [({}, False), ({"policy.eval.actions": "greedy"}, True)])
def test_a_lucky_evaluation_does_not_hide_what_the_same_team_cost_in_training(tmp_path, settings, keeps):
    scripted(tmp_path, [(1.0, 0.0)], {"constraints.cost.limit": 0.5} | settings)
    assert json.loads((tmp_path / "summary.json").read_text())["keeps_limits"] == keeps
