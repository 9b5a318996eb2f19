"""The Trainer, and lists of stages that a user has changed."""

import copy
import functools
import gc
import json
import signal

import numpy as np
import pytest
import torch

from ding_marl import (
    ConfigError,
    Interrupted,
    RunError,
    Trainer,
    export,
    load_actor,
    load_metrics,
    resume,
    serial_pipeline,
)
from ding_marl.middleware import Learner
from ding_marl.registry import CONFIG_REGISTRY, ENV_REGISTRY, MIXER_REGISTRY, MODEL_REGISTRY, STAGE_REGISTRY
from tests import tasks
from tests.helpers import brief, rollouts, same_weights
from tests.runs.test_resume import assert_same_state, untimed

BUILT_IN = ["collector", "learner", "evaluator", "logger", "checkpointer"]
RUN = {
    "env.env_id": "mpe/simple_spread",
    "env.kwargs.max_cycles": 8,
    "policy.eval.every_steps": 128,
    "max_env_step": 256,
}


class Bonus:
    """Its bonus grows, so a resume that loses its place or its state learns something else."""

    calls = 0

    def __call__(self, ctx):
        self.calls += 1
        ctx.rollout = ctx.rollout.with_bonus(self.calls * ctx.rollout.steps.action[0][..., 0])

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


STAGE_REGISTRY.register("test_bonus")(Bonus)


@STAGE_REGISTRY.register("test_waiting")
class Waiting:
    def __init__(self, after="never"):
        self.after = after

    def __call__(self, ctx):
        pass


def test_steps_and_then_run_equal_serial_pipeline(tmp_path):
    serial_pipeline(brief("qmix", RUN), out_dir=tmp_path / "whole")
    with Trainer(brief("qmix", RUN), out_dir=tmp_path / "stepped") as trainer:
        assert [name for name, _ in trainer.stages] == trainer.stages.names() == BUILT_IN
        assert [trainer.step().env_step for _ in range(2)] == [64, 128]
        assert trainer.ctx.evaluation is not None
        assert trainer.run() is trainer.policy
    assert_same_state(tmp_path / "whole", tmp_path / "stepped")
    assert untimed(tmp_path / "whole") == untimed(tmp_path / "stepped")


def test_the_last_step_ends_the_run_and_a_further_one_is_refused(tmp_path):
    with Trainer(brief("mappo", RUN), max_env_step=100, out_dir=tmp_path) as trainer:
        assert [trainer.step().stop_reason for _ in range(2)] == [None, "max_env_step"]
        assert "eval/mean_return" in load_metrics(tmp_path)[-1]
        assert trainer.run() is trainer.policy
        with pytest.raises(RunError, match="has ended"):
            trainer.step()


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_leaving_between_steps_saves_and_gives_back_what_was_borrowed(tmp_path, error):
    serial_pipeline(brief("qmix", RUN), out_dir=tmp_path / "whole")
    before = torch.get_rng_state()
    try:
        with Trainer(brief("qmix", RUN), out_dir=tmp_path / "left") as trainer:
            trainer.step()
            if error:
                raise error
    except KeyboardInterrupt:
        pass
    assert load_actor(tmp_path / "left", "latest").env_step == 64 and torch.equal(
        torch.get_rng_state(), before
    )
    resume(tmp_path / "left")
    assert_same_state(tmp_path / "whole", tmp_path / "left")


def test_an_iteration_that_raised_is_not_saved(tmp_path):
    with Trainer(brief("qmix", RUN), out_dir=tmp_path) as trainer:
        trainer.stages.insert_before("learner", lambda ctx: 1 / (ctx.env_step - 128))
        trainer.step()
        with pytest.raises(ZeroDivisionError):
            trainer.step()
    assert load_actor(tmp_path, "latest").env_step == 0


def test_a_signal_within_a_step_saves(tmp_path):
    stages = [lambda ctx: signal.raise_signal(signal.SIGINT)]
    with Trainer(brief("vdn", RUN), stages=stages, out_dir=tmp_path) as trainer, pytest.raises(Interrupted):
        trainer.step()
    assert load_actor(tmp_path, "latest").env_step == 64


def test_stages_run_where_they_are_put_and_one_added_late_is_started(tmp_path):
    seen = []

    class Watch:
        def __init__(self, name):
            self.name = name

        def start(self, ctx):
            seen.append(f"start {self.name}")

        def __call__(self, ctx):
            seen.append((self.name, ctx.env_step, ctx.train_iter))

    with Trainer(brief("vdn", RUN), out_dir=tmp_path) as trainer:
        trainer.stages.insert_before("collector", Watch("a"))
        trainer.stages.insert_after("collector", Watch("b"))
        trainer.step()
        trainer.stages.remove("a")
        trainer.stages.replace("b", Watch("c"))
        trainer.stages.insert_after("learner", Watch("d"), name="last")
        trainer.step()
        assert trainer.stages.names()[:4] == ["collector", "b", "learner", "last"]
    assert seen == [
        "start a",
        "start b",
        ("a", 0, 0),
        ("b", 64, 0),
        "start c",
        "start d",
        ("c", 128, 2),
        ("d", 128, 4),
    ]


def test_bad_edits_are_refused(tmp_path):
    with Trainer(brief("vdn", RUN), out_dir=tmp_path) as trainer:
        with pytest.raises(ConfigError, match="Did you mean 'learner'"):
            trainer.stages.insert_before("lerner", print)
        with pytest.raises(ConfigError, match="already a stage"):
            trainer.stages.insert_before("learner", print, "logger")
        with pytest.raises(ConfigError, match="can be called"):
            trainer.stages.replace("learner", 3)
        assert trainer.stages.names() == BUILT_IN


def edit(trainer):
    trainer.stages.insert_before("learner", Bonus())
    trainer.stages.replace("learner", CountingLearner(trainer))


class CountingLearner(Learner):
    def __call__(self, ctx):
        super().__call__(ctx)
        ctx.metrics["held"] = len(self.replay)


def test_a_changed_pipeline_logs_evaluates_resumes_and_exports(tmp_path, capsys):
    for name, steps in (("whole", 4), ("cut", 1)):
        with Trainer(brief("qmix", RUN), out_dir=tmp_path / name) as trainer:
            edit(trainer)
            for _ in range(steps):
                trainer.step()
    with Trainer.resume(tmp_path / "cut") as trainer:
        edit(trainer)
        trainer.run()
    assert "stage" not in capsys.readouterr().err
    assert_same_state(tmp_path / "whole", tmp_path / "cut")
    assert untimed(tmp_path / "whole") == untimed(tmp_path / "cut")
    assert {"held", "eval/mean_return"} <= load_metrics(tmp_path / "cut")[-1].keys()
    plain = serial_pipeline(brief("qmix", RUN), out_dir=tmp_path / "plain")
    assert not same_weights(plain.modules, trainer.policy.modules)
    assert export(tmp_path / "cut", tmp_path / "team.onnx").difference < 1e-4


def test_resume_puts_given_stages_back_in_their_places(tmp_path, capsys):
    for name, steps in (("whole", 4), ("cut", 1), ("forgotten", 1)):
        with Trainer(brief("qmix", RUN), out_dir=tmp_path / name) as trainer:
            trainer.stages.insert_before("learner", Bonus())
            trainer.stages.remove("evaluator")
            for _ in range(steps):
                trainer.step()
    Trainer.resume(tmp_path / "cut", stages=[Bonus()]).run()
    assert "stage" not in capsys.readouterr().err
    assert_same_state(tmp_path / "whole", tmp_path / "cut")
    assert json.loads((tmp_path / "cut/summary.json").read_text())["best_eval_return"] is None
    resume(tmp_path / "forgotten")
    assert "had a stage 'Bonus'" in capsys.readouterr().err


def test_stages_in_another_order_get_a_note(tmp_path, capsys):
    with Trainer(brief("vdn", RUN), out_dir=tmp_path) as trainer:
        trainer.stages.insert_before("learner", Bonus())
        trainer.step()
    with Trainer.resume(tmp_path) as trainer:
        trainer.stages.insert_after("learner", Bonus())
        trainer.run()
    assert "were collector, Bonus, learner" in capsys.readouterr().err


def test_stages_that_cannot_be_told_apart_are_not_placed_by_guess(tmp_path):
    with Trainer(brief("vdn", RUN), out_dir=tmp_path) as trainer:
        trainer.stages.insert_after("learner", Bonus())
        trainer.stages.insert_before("learner", Bonus())
        trainer.step()
    with pytest.raises(ConfigError, match="several stages called 'Bonus'"):
        resume(tmp_path, stages=[Bonus(), Bonus()])
    assert load_actor(tmp_path, "latest").env_step == 64


def test_a_trainer_that_was_never_closed_lets_go_and_disturbs_no_later_run(tmp_path):
    def collect_garbage(ctx):
        before = torch.get_rng_state()
        left.clear()
        gc.collect()
        ctx.metrics["reseeded"] = not torch.equal(torch.get_rng_state(), before)

    with Trainer(brief("vdn", RUN), out_dir=tmp_path / "outer"):  # gives the process its settings back
        left = [Trainer(brief("vdn", RUN), 1, out_dir=tmp_path / "left")]
        left[0].step()
        serial_pipeline(brief("vdn", RUN), 2, stages=[collect_garbage], out_dir=tmp_path / "later")
        assert not any(row["reseeded"] for row in load_metrics(tmp_path / "later"))
        assert resume(tmp_path / "left").env_step == 256  # its lock is free


def test_an_evaluator_of_ones_own_has_the_last_word(tmp_path):
    def score(ctx):
        ctx.best_eval_return, ctx.best_eval_step = -1e6, ctx.env_step

    with Trainer(brief("vdn", RUN), out_dir=tmp_path) as trainer:
        trainer.stages.replace("evaluator", score)
        trainer.run()
    assert json.loads((tmp_path / "summary.json").read_text())["best_eval_return"] == -1e6


@pytest.mark.parametrize(("name", "hook"), [("logger", "finish"), ("checkpointer", "start")])
def test_a_wrapper_with_one_hook_keeps_the_built_in_stages_other(tmp_path, name, hook):
    with Trainer(brief("vdn", RUN), out_dir=tmp_path) as trainer:
        wrapper = functools.partial(trainer.stages[name])
        setattr(wrapper, hook, getattr(trainer.stages[name], hook))
        trainer.stages.replace(name, wrapper)
        trainer.run()
    assert load_metrics(tmp_path)[-1]["env_step"] == load_actor(tmp_path, "latest").env_step == 256


@pytest.mark.parametrize(("place", "notes"), [({}, 1), ({"before": "learner"}, 0)])
def test_changing_rewards_after_the_learner_gets_a_note(tmp_path, capsys, place, notes):
    serial_pipeline(brief("vdn", RUN | {"stages": [{"type": "test_bonus", **place}]}), out_dir=tmp_path)
    assert capsys.readouterr().err.count("after the learner had run") == notes


def test_mistakes_in_a_stage_are_named(tmp_path):
    with pytest.raises(ConfigError, match="Add 'cost' to env.info_keys"):
        stages = [lambda ctx: ctx.rollout.steps.info["cost"]]
        serial_pipeline(brief("vdn", RUN), stages=stages, out_dir=tmp_path / "a")
    forgetful = functools.partial(id)
    forgetful.transform_batch = lambda batch, ctx: None
    with pytest.raises(RunError, match="transform_batch must return the batch"):
        serial_pipeline(brief("vdn", RUN), stages=[forgetful], out_dir=tmp_path / "b")


def test_functions_that_call_the_built_in_stages_lose_nothing(tmp_path):
    values = brief("qmix", RUN | {"reward_model.type": "icm"})
    serial_pipeline(values, out_dir=tmp_path / "whole")
    with Trainer(values, out_dir=tmp_path / "wrapped") as trainer:
        for name, stage in trainer.stages:
            trainer.stages.replace(name, lambda ctx, stage=stage: stage(ctx))
        trainer.run()
    assert_same_state(tmp_path / "whole", tmp_path / "wrapped")
    assert untimed(tmp_path / "whole") == untimed(tmp_path / "wrapped")


def test_a_configs_stages_take_before_and_after(cli, tmp_path):
    stages = [
        {"type": "test_bonus", "after": "collector"},
        {"type": "test_bonus", "after": "collector"},
        {"type": "test_bonus", "before": "evaluator"},
        {"type": "test_waiting", "after": "collector"},  # its own argument
    ]
    values = brief("qmix", RUN | {"stages": stages})
    with Trainer(values, out_dir=tmp_path / "cut") as trainer:
        assert trainer.stages.names()[:7] == [
            "collector",
            "test_bonus",
            "test_bonus_2",
            "learner",
            "test_bonus_3",
            "evaluator",
            "test_waiting",
        ]
        assert trainer.stages["test_waiting"].after == "collector"
        trainer.step()
    assert cli("resume", "cut").status == 0
    serial_pipeline(values, out_dir=tmp_path / "whole")
    assert_same_state(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.parametrize(
    ("place", "words"),
    [({"before": "lerner"}, "'learner'"), ({"before": "learner", "after": "collector"}, "not both")],
)
def test_a_bad_place_is_refused_before_a_folder_is_made(tmp_path, place, words):
    with pytest.raises(ConfigError, match=words):
        Trainer(brief("vdn", RUN | {"stages": [{"type": "test_bonus", **place}]}), out_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("name", "noted"), [("mappo", True), ("ippo", False)])
def test_changing_a_reward_that_the_policy_does_not_read_gets_a_note(tmp_path, capsys, name, noted):
    with Trainer(brief(name, RUN), out_dir=tmp_path) as trainer:
        trainer.stages.insert_before("learner", lambda ctx: ctx.rollout.steps.reward.fill(0))
        trainer.run()
    assert capsys.readouterr().err.count("learns from `team_reward`") == noted


def test_a_bonus_reaches_both_rewards_and_leaves_the_rollout_alone(tmp_path):
    _, (batch,) = rollouts(brief("vdn"), tmp_path, env_fn=tasks.Constant)
    each = batch.with_bonus(np.broadcast_to([1.0, 2.0], (16, 4, 2))).steps
    assert (
        (each.reward == [1.5, 2.5]).all()
        and (each.team_reward == 2.5).all()
        and each.reward.dtype == np.float32
    )
    everyone = batch.with_bonus(np.ones((16, 4))).steps
    assert (everyone.reward == 1.5).all() and (everyone.team_reward == 2).all()
    assert (batch.steps.reward == 0.5).all()
    with pytest.raises(RunError, match=r"Give \(16, 4\)"):
        batch.with_bonus(np.ones(4))


@pytest.mark.parametrize(("name", "manager"), [("mappo", "subprocess"), ("qmix", "base"), ("masac", "base")])
def test_info_keys_reach_every_batch_and_survive_a_resume(tmp_path, name, manager):
    class Keep:
        batches = []

        def __call__(self, ctx):
            pass

        def transform_batch(self, batch, ctx):
            self.batches.append(copy.deepcopy(batch))
            return batch

    values = brief(name, {"env.info_keys": ["cost"], "env_manager.type": manager})
    serial_pipeline(values, env_fn=tasks.Reporting, max_env_step=64, out_dir=tmp_path)
    resume(tmp_path, 128, env_fn=tasks.Reporting, stages=[Keep()])
    assert Keep.batches
    for batch in Keep.batches:
        step, valid = batch.observed.clock[:-1] + 1, batch.steps.valid
        assert torch.equal(batch.steps.info["cost"][valid], ((step + 0.5) * (step % 2))[valid])


def test_an_info_key_that_never_comes_gets_a_note(tmp_path, capsys):
    rollouts(brief("mappo", {"env.info_keys": ["costs"]}), tmp_path, env_fn=tasks.Reporting)
    assert "names 'costs'" in (err := capsys.readouterr().err) and "Did you mean 'cost'" in err


def test_registries_build_their_parts():
    assert MODEL_REGISTRY.build("havac", 3, 6, action_shape=2, agent_num=4).agent_num == 4
    assert MIXER_REGISTRY.build("vdn", 2, 0)(torch.ones(1, 1, 2), None).item() == 2
    assert ENV_REGISTRY.build("mpe", "simple_spread", num_envs=2).num_envs == 2
    assert CONFIG_REGISTRY.build("two_step_vdn")["policy"]["type"] == "vdn"
    with pytest.raises(ConfigError, match="mixer 'qmix'.*It takes agent_num, state_size"):
        MIXER_REGISTRY.build("qmix", 2, 3, width=4)
