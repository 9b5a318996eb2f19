"""Budgets, the run folder, evaluation, and the order of the stages."""

import copy
import json
import math
import random
import threading

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ding_marl import ConfigError, EnvError, Trainer, evaluate, load_actor, load_metrics, serial_pipeline
from tests import tasks
from tests.helpers import POLICIES, brief, config, rollouts, same_weights

SPREAD = {"env.env_id": "mpe/simple_spread"}


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.parametrize(
    ("arguments", "settings", "expected"),
    [
        (dict(max_env_step=200), {}, (256, 6, "max_env_step")),
        (dict(max_train_iter=4), {}, (192, 4, "max_train_iter")),
        ({}, {"env.stop_value": -1000, "policy.eval.every_steps": 100}, (128, 2, "stop_value")),
    ],
)
def test_a_run_stops_at_whichever_limit_comes_first(tmp_path, arguments, settings, expected):
    """Iterations are 64 steps and 2 updates, but in the first no episode ends."""
    policy = serial_pipeline(brief("qmix", SPREAD | settings), out_dir=tmp_path, **arguments)
    assert tuple(summary(tmp_path)[key] for key in ("env_step", "train_iter", "stop_reason")) == expected
    assert same_weights(
        load_actor(tmp_path, "latest").network, policy.acting
    )  # the last checkpoint is never skipped


@pytest.mark.parametrize("name", ["mappo", "happo"])
def test_train_iter_counts_minibatches_for_the_whole_team(tmp_path, name):
    settings = {"policy.learn.batch_size": 32, "policy.learn.epoch_per_collect": 3}
    serial_pipeline(brief(name, SPREAD | settings), max_env_step=128, out_dir=tmp_path)
    assert summary(tmp_path)["train_iter"] == 2 * 3 * 2


def test_the_run_folder_and_its_events(tmp_path):
    settings = {"policy.eval.every_steps": 256, "policy.learn.learning_starts": 600}
    serial_pipeline(brief("qmix", SPREAD | settings), max_env_step=640, out_dir=tmp_path)
    rows = load_metrics(tmp_path)
    assert [row["env_step"] for row in rows] == list(range(64, 641, 64))
    assert [row["env_step"] for row in rows if "eval/mean_return" in row] == [
        256,
        512,
        640,
    ]  # on schedule in warm-up too
    assert rows[-1]["agent_step"] == 3 * 640
    assert {"loss", "grad_norm", "td_error_abs", "q_taken_mean", "target_mean", "epsilon"} <= set(rows[-1])
    assert summary(tmp_path)["final_eval_return"] == rows[-1]["eval/mean_return"]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("eval/mean_return")
    assert (events[-1].step, events[-1].value) == (640, pytest.approx(rows[-1]["eval/mean_return"]))


def test_the_recorded_config_repeats_the_run(tmp_path):
    first = serial_pipeline(
        brief("happo", SPREAD | {"policy.learn.anneal": True}), 5, max_env_step=128, out_dir=tmp_path / "a"
    )
    again = serial_pipeline(tmp_path / "a" / "config.yaml", out_dir=tmp_path / "b")
    other = serial_pipeline(tmp_path / "a" / "config.yaml", 6, out_dir=tmp_path / "c")
    assert same_weights(first.modules, again.modules) and not same_weights(first.modules, other.modules)


def test_runs_are_numbered_and_never_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = brief("vdn", {"env.env_id": "games/two_step", "exp_name": "../my run", "max_env_step": 1})
    assert [serial_pipeline(values).run_dir for _ in range(2)] == [
        tmp_path / "runs" / f"my_run-{n}" for n in (1, 2)
    ]
    before = (tmp_path / "runs/my_run-1/summary.json").read_bytes()
    with pytest.raises(ConfigError, match="already exists"):
        serial_pipeline(values, out_dir="runs/my_run-1")
    assert (tmp_path / "runs/my_run-1/summary.json").read_bytes() == before


@pytest.mark.parametrize("name", ["qmix", "happo"])
def test_whole_episodes_are_collected_on_request(tmp_path, name):
    settings = {"policy.collect.n_sample": None, "policy.collect.n_episode": 7}
    _, batches = rollouts(brief(name, settings), tmp_path, 3, env_fn=tasks.Ragged)
    for batch in batches:
        assert batch.steps.done.sum() == 7
        assert batch.steps.valid.sum() == batch.final.clock.sum()
    assert summary(tmp_path)["env_step"] == sum(batch.steps.valid.sum() for batch in batches)


@pytest.mark.parametrize("name", ["qmix", "happo"])
def test_evaluation_leaves_training_untouched(tmp_path, name):
    """Case L9."""
    policies = [
        serial_pipeline(
            brief(name, SPREAD | {"policy.eval.every_steps": every}),
            max_env_step=256,
            out_dir=tmp_path / str(every),
        )
        for every in (0, 64)
    ]
    assert same_weights(*(policy.modules for policy in policies))


@pytest.mark.parametrize("name", ["qmix", "happo"])
def test_best_holds_exactly_the_weights_that_were_scored(tmp_path, name):
    """Case L9: scoring it again, greedily and with no bonus, gives the very same returns."""
    seen = {}
    settings = {
        "policy.eval.every_steps": 64,
        "policy.learn.learning_rate": 0.05,
        "reward_model.type": "icm",
        "reward_model.weight": 10,
    }

    def keep(ctx):
        seen[ctx.env_step] = (ctx.evaluation.returns.tolist(), copy.deepcopy(ctx.policy.acting))
        if ctx.best_eval_step != ctx.env_step and ctx.train_iter > 4:
            ctx.stop()

    serial_pipeline(brief(name, SPREAD | settings), max_env_step=6400, stages=[keep], out_dir=tmp_path)
    step = max(seen, key=lambda step: (np.mean(seen[step][0]), step))
    actor = load_actor(tmp_path)
    assert summary(tmp_path)["best_eval_step"] == step != max(seen)
    assert same_weights(actor.network, seen[step][1])
    assert evaluate(actor, "mpe/simple_spread", 2, summary(tmp_path)["eval_seed"]).returns == seen[step][0]


def test_a_tie_for_best_goes_to_the_later_team(tmp_path):
    serial_pipeline(
        brief("mappo", {"policy.eval.every_steps": 64}),
        env_fn=tasks.Constant,
        max_env_step=192,
        out_dir=tmp_path,
    )
    assert load_actor(tmp_path).env_step == 192


def test_a_reward_on_the_last_step_is_stored_and_logged(tmp_path):
    """Case L6. That it is learned from is the Lock task's test."""

    class Parting(tasks.Task):
        def pay(self, agent, actions):
            return 3.5 * (self.t == 2)

    _, (batch,) = rollouts(brief("qmix"), tmp_path, env_fn=Parting)
    assert np.array_equal(batch.steps.team_reward, 7 * batch.steps.done)
    assert [load_metrics(tmp_path)[0][f"{phase}/mean_return"] for phase in ("train", "eval")] == [7, 7]


def test_an_agent_that_must_act_needs_a_legal_action(tmp_path):
    """Case L5."""

    class Cornered(tasks.Nested):
        def show(self, agent):
            fields = super().show(agent)
            return fields | {"action_mask": fields["action_mask"] * (self.t < 2 or agent == "a")}

    with pytest.raises(EnvError, match="step 2 .*agent 'b'.*action_mask"):
        serial_pipeline(brief("happo"), env_fn=Cornered, out_dir=tmp_path)


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("scale", [0, 1])
def test_constant_rewards_and_minibatches_of_one_stay_finite(tmp_path, name, scale):
    """Case L7."""
    settings = {"env.collector_env_num": 1, "policy.collect.n_sample": 1, "policy.learn.batch_size": 1}
    policy = serial_pipeline(
        brief(name, settings), env_fn=lambda: tasks.Task(0, scale), max_env_step=12, out_dir=tmp_path
    )
    assert summary(tmp_path)["train_iter"] >= 12
    assert all(tensor.isfinite().all() for tensor in policy.modules.state_dict().values())
    assert all(
        math.isfinite(value)
        for row in load_metrics(tmp_path)
        for value in row.values()
        if isinstance(value, float)
    )


@pytest.mark.parametrize("copies", [1, 8])
@pytest.mark.parametrize(("name", "rate"), [("qmix", 2 / 128), ("mappo", 16 / 1024)])
def test_updates_per_step_are_printed_and_true(tmp_path, capsys, name, rate, copies):
    """Case L8."""
    settings = {
        "env.collector_env_num": copies,
        "log.quiet": False,
        "policy.eval.every_steps": 0,
        "policy.model.use_lstm": False,
    }
    serial_pipeline(config(name, SPREAD | settings), max_env_step=2048, out_dir=tmp_path)
    assert f"{rate:.4g} updates per env step" in capsys.readouterr().err
    first = next(row for row in load_metrics(tmp_path) if row["env_step"] == 1024)
    assert (summary(tmp_path)["train_iter"] - first["train_iter"]) / 1024 == rate


def test_it_runs_off_the_main_thread_and_gives_back_what_it_borrows(tmp_path):
    def globals_():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
            torch.get_num_threads(),
        )

    before = globals_()
    thread = threading.Thread(
        target=lambda: serial_pipeline(
            brief("mappo", SPREAD | {"threads": 2}), max_env_step=64, out_dir=tmp_path
        )
    )
    thread.start()
    thread.join()
    assert summary(tmp_path)["env_step"] == 64
    assert globals_() == before


def test_early_episodes_are_truncated_and_not_scored(tmp_path):
    early = {"policy.collect.early_time_limit": 2, "policy.collect.early_steps": 64}
    values = brief("mappo", early | {"env.time_limit_is_terminal": True})
    with Trainer(values, env_fn=tasks.Constant, out_dir=tmp_path) as run:
        steps = run.step().rollout.steps
        assert steps.team_truncated[:, 0].tolist() == [False, True] * 8 and run.ctx.episodes is None
        steps = run.step().rollout.steps
        assert set(run.ctx.episodes.lengths) == {5} and not steps.truncated.any()
