"""What a run chooses for itself, and what it leaves alone."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from torch import nn

from ding_marl import Trainer, load_actor, report, resume, serial_pipeline, sweep
from ding_marl.config.files import merge, read_file
from ding_marl.config.options import flatten
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from ding_marl.envs.traits import Traits
from ding_marl.registry import CONFIG_REGISTRY
from ding_marl.studies.report.settings import asked_settings
from ding_marl.training.config import load_config
from ding_marl.training.plan.probe import probe
from tests import tasks
from tests.helpers import ROOT, config, planned, same_weights

SPREAD = {"env.env_id": "mpe/simple_spread"}
HUNT = {"env.env_id": "mpe/simple_tag", "env.team": ["adversary_*"], "env.others": "random"}
HERE = {"env_manager.type": "base"}


class Sliders(tasks.Crowd):
    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def pay(self, agent, actions):
        return -abs(float(actions[agent][0]) - self.cue[agent] / 5)


class LateSliders(Sliders):
    def pay(self, agent, actions):
        return super().pay(agent, actions) * (self.t == self.length - 1)


class Grids(tasks.Task):
    side = 7

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3, self.side, self.side))

    def show(self, agent):
        return np.ones((3, self.side, self.side), np.float32) * super().show(agent)[:, None, None]


class LargeGrids(Grids):
    side = 24


class Thieves(tasks.Task):
    """Action 0 earns 1, and costs the other 2."""

    def pay(self, agent, actions):
        return float(actions[agent] == 0) - 2.0 * (actions["b" if agent == "a" else "a"] == 0)


class Duel(tasks.Task):
    """It ends when both choose action 0, and is otherwise truncated."""

    length, truncates = 10, True

    def step(self, actions):
        self.decided = not any(actions.values())
        return super().step(actions)

    def dies(self, agent):
        return self.decided


class Unpaid(tasks.Task):
    def pay(self, agent, actions):
        return super().pay(agent, actions) * (agent == "a")


class Noisy(tasks.Task):
    def show(self, agent):
        return self.rng.random(3, np.float32)


class MixedUnits(Noisy):
    def show(self, agent):
        return super().show(agent) * np.float32([1, 1, 0.01])


class FarConstant(Noisy):
    def show(self, agent):
        return super().show(agent) * np.float32([0.01, 0.01, 0]) + np.float32([0, 0, 1])


class Watched(tasks.Task):
    """Each sees the other's last action, which is no message, since it is what is paid."""

    def show(self, agent):
        return tasks.one_hot(self.last["b" if agent == "a" else "a"] if self.t else 0, 3)

    def pay(self, agent, actions):
        self.last = actions
        return float(actions[agent] == 0)


def traits_of(env, allowance=1500):
    options = EnvOptions(env_id=env) if isinstance(env, str) else EnvOptions()
    runner = Runner(EnvSource(options, None if isinstance(env, str) else env).make(4), options)
    return probe(runner, options, allowance, 0)


def plan_of(tmp_path, name, settings=None, budget=100_000, **arguments):
    with Trainer(
        planned(name, HERE | (settings or {})), max_env_step=budget, out_dir=tmp_path, **arguments
    ) as trainer:
        return dict(flatten(trainer.config.as_dict()))


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (tasks.Task, dict(length=3, steps=192, terminates_on_time=True, own_rewards=True, spillover=False)),
        (tasks.Ragged, dict(length=5, terminates_on_time=False, ends_early=False, payoff="steady")),
        (tasks.Memory, dict(length=6, final_share=1.0, payoff="last", binary_observations=True)),
        (tasks.Nim, dict(zero_sum=True, ends_early=True)),
        (Thieves, dict(spillover=True)),
        (Unpaid, dict(own_rewards=False)),
        ("games/commons", dict(own_rewards=True, spillover=True, binary_observations=False)),
        (
            "mpe/simple_speaker_listener",
            dict(length=25, steps=1500, own_rewards=False, speakers=("speaker_0",)),
        ),
        ("mpe/simple_reference", dict(speakers=("agent_0", "agent_1"))),
        ("mpe/simple_spread", dict(speakers=(), smooth=True, one_scale=True)),
        (Watched, dict(speakers=())),
        (Noisy, dict(smooth=False, binary_observations=False, one_scale=True)),
        (MixedUnits, dict(one_scale=False)),
        (FarConstant, dict(one_scale=False)),
        ("smax/2s3z", dict(payoff="contest", speakers=())),
        ("lbf/Foraging-8x8-2p-2f-v3", dict(length=50, payoff="rare")),
    ],
)
def test_random_play_shows_a_tasks_traits(env, expected):
    traits = traits_of(env)
    assert {name: getattr(traits, name) for name in expected} == expected


def test_the_baseline_is_a_random_teams_score():
    baseline = traits_of(tasks.Task).baseline()  # six guesses, each right once in three
    assert baseline["episodes"] == 64
    assert baseline["mean_return"] == pytest.approx(2, abs=0.45)
    assert baseline["standard_error"] == pytest.approx((6 * 2 / 9 / 64) ** 0.5, rel=0.25)


@pytest.mark.parametrize(
    ("length", "final_share", "payoff"),
    [(1, 1, "last"), (2, 0.55, "steady"), (2, 0.8, "last"), (9, 0.55, "last")],
)
def test_a_last_reward_must_outweigh_the_last_steps_even_share(length, final_share, payoff):
    assert Traits(length, final_share=final_share).payoff == payoff


def test_an_episode_that_outlasts_the_probe_is_no_score():
    traits = traits_of(lambda: tasks.Constant(False, 500), 80)
    assert (traits.steps, traits.length, traits.baseline(), traits.terminates_on_time) == (
        80,
        80,
        None,
        False,
    )


@pytest.mark.parametrize(
    ("settings", "env_fn", "budget", "name"),
    [
        (SPREAD, None, 100_000, "qmix"),
        ({"env.env_id": "mpe/simple_speaker_listener"}, None, 100_000, "mappo"),
        ({"env.env_id": "mpe/simple_reference"}, None, 100_000, "qmix"),  # own rewards, but messages
        ({"env.env_id": "smax/2s3z"}, None, 100_000, "mappo"),
        (HUNT, None, 50_000, "qmix"),  # a rare reward that is shared
        ({"env.env_id": "lbf/Foraging-8x8-2p-2f-coop-v3"}, None, 200_000, "mappo"),  # the same, on a grid
        (SPREAD | {"policy.learn.clip_ratio": 0.1}, None, 100_000, "mappo"),  # which qmix does not have
        ({}, tasks.Crowd, 20_000, "ippo"),
        ({}, tasks.Nim, 20_000, "ippo"),
        ({}, Sliders, 20_000, "isac"),
        ({}, Sliders, 2_000_000, "ippo"),
    ],
)
def test_auto_chooses_by_what_it_finds(tmp_path, settings, env_fn, budget, name):
    assert plan_of(tmp_path, "auto", settings, budget, env_fn=env_fn)["policy.type"] == name


@pytest.mark.parametrize(
    ("name", "settings", "budget", "model"),
    [
        ("auto", {}, 20_000, "ensemble"),
        ("auto", {}, 60_000, None),
        ("qmix", {}, 20_000, None),
        ("auto", {"world_model": None}, 20_000, None),
        ("auto", {"env.schedule": {"local_ratio": [[0, 0.0], [1000, 0.5]]}}, 20_000, None),
        ("auto", SPREAD, 20_000, None),  # batched
        ("auto", {"env.env_id": f"{__name__}:Noisy"}, 20_000, None),
    ],
)
def test_auto_imagines_where_steps_are_dear_and_motion_is_smooth(tmp_path, name, settings, budget, model):
    settings = {"env.env_id": "mpe2.simple_spread_v4:parallel_env"} | settings
    assert plan_of(tmp_path, name, settings, budget).get("world_model.type") == model


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, True), ({"world_model": None}, False), ({"policy.learn.value_norm": False}, False)],
)
def test_qmix_keeps_its_values_between_real_and_imagined_steps(tmp_path, settings, expected):
    model = {} if "world_model" in settings else {"world_model.type": "ensemble"}
    assert plan_of(tmp_path, "qmix", SPREAD | model | settings, 20_000)["policy.pop_art"] is expected


@pytest.mark.parametrize(
    ("name", "task", "expected"),
    [
        ("happo", "lbf/Foraging-8x8-3p-2f-v3", (1024, 0.9, 0.1)),
        ("happo", "lbf/Foraging-8x8-2p-2f-v3", (256, 0.7, 0.01)),
        ("happo", "mpe/simple_spread", (256, 0.7, 0.01)),
        ("mappo", "lbf/Foraging-8x8-3p-2f-v3", (256, 0.7, 0.01)),
        ("ippo", "lbf/Foraging-8x8-3p-2f-v3", (256, 0.5, 0.05)),
        ("ippo", "mpe/simple_spread", (256, 0.7, 0.01)),
    ],
)
def test_separate_actors_and_own_rewards_get_more_care_where_rewards_are_rare(tmp_path, name, task, expected):
    plan = plan_of(tmp_path, name, {"env.env_id": task})
    keys = "collect.n_sample", "collect.gae_lambda", "learn.entropy_weight"
    assert tuple(plan[f"policy.{key}"] for key in keys) == expected


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("mappo", HUNT, "local"),
        ("happo", HUNT, "local"),
        ("mappo", HUNT | {"policy.critic": "team"}, "team"),
        ("mappo", HUNT | {"policy.critic_model.type": "havac"}, "team"),
        ("mappo", SPREAD, "team"),
    ],
)
def test_like_agents_get_a_local_critic_where_rewards_are_rare(tmp_path, name, settings, expected):
    assert plan_of(tmp_path, name, settings)["policy.critic"] == expected


@pytest.mark.parametrize(
    ("name", "settings", "budget", "expected"),
    [
        ("mappo", HUNT, 50_000, (False, "pooled", 0.99, 1024)),
        ("happo", HUNT, 200_000, (False, "pooled", 0.99, 2048)),
        ("happo", HUNT | {"policy.model.use_lstm": True}, 50_000, (True, "pooled", 0.99, 1024)),
        ("mappo", HUNT | {"policy.critic": "team"}, 50_000, (False, True, 0.99, 1024)),
        ("mappo", HUNT, 1_000_000, (True, True, 0.9, 4096)),
        ("mappo", SPREAD, 50_000, (True, True, 0.8, 128)),  # a steady reward
        ("mappo", {"env.env_id": "lbf/Foraging-8x8-2p-2f-v3"}, 50_000, (True, True, 0.92, 128)),  # a grid
    ],
)
def test_a_few_rewards_in_smooth_motion_get_no_memory_and_long_returns(
    tmp_path, name, settings, budget, expected
):
    plan = plan_of(tmp_path, name, settings, budget)
    keys = "model.use_lstm", "obs_norm", "learn.discount_factor", "collect.n_sample"
    assert tuple(plan[f"policy.{key}"] for key in keys) == expected


@pytest.mark.parametrize(
    ("name", "task", "expected"), [("mappo", "2f-coop", 100_000), ("mat", "2f-coop", 0), ("mappo", "2f", 0)]
)
def test_agents_share_noise_where_random_play_hardly_finds_a_reward(tmp_path, name, task, expected):
    plan = plan_of(tmp_path, name, {"env.env_id": f"lbf/Foraging-8x8-2p-{task}-v3"}, 100_000)
    assert plan["policy.collect.shared_noise_steps"] == expected
    assert plan["policy.learn.entropy_weight"] == (0.12 if expected else 0.01)


def test_a_run_that_begins_from_a_local_critic_keeps_it(tmp_path):
    first = serial_pipeline(planned("mappo", HUNT), max_env_step=20_000, out_dir=tmp_path / "first")
    values = planned("mappo", HUNT | {"init_from": str(first.run_dir)})
    with Trainer(values, max_env_step=20_000, out_dir=tmp_path / "second") as trainer:
        assert first.critic.local and same_weights(trainer.policy.critic.network, first.critic.network)


@pytest.mark.parametrize(
    ("settings", "budget", "expected"),
    [
        ({}, 100_000, (7e-4, 2e-3)),
        ({}, 400_000, (1.4e-3, 2e-3)),  # half the epochs
        ({"policy.learn.learning_rate": 1e-4}, 100_000, (1e-4, None)),
        ({"env.action_bins": 3}, 100_000, (2e-3, None)),
    ],
)
def test_gaussian_actors_take_smaller_steps_than_their_critics(tmp_path, settings, budget, expected):
    plan = plan_of(tmp_path, "mappo", settings, budget, env_fn=Sliders)
    assert (plan["policy.learn.learning_rate"], plan["policy.learn.critic_learning_rate"]) == expected


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (LateSliders, {}, (1, 0.5)),
        (LateSliders, {"policy.model.sigma_type": "happo"}, (None, 0.5)),
        (LateSliders, {"env.action_bins": 3}, (None, 0)),
        (Sliders, {}, (None, 0)),
    ],
)
def test_long_returns_get_wide_and_lasting_noise(tmp_path, env, settings, expected):
    plan = plan_of(tmp_path, "mappo", settings, env_fn=env)
    assert (plan["policy.model.initial_sigma"], plan["policy.collect.noise_correlation"]) == expected


@pytest.mark.parametrize(
    ("task", "settings", "expected"),
    [
        ("2p-2f-coop", {}, (50_000, 0.2, 0.8)),
        ("2p-2f", {}, (20_000, 0.05, 0.65)),
        ("2p-2f-coop", {"reward_model.type": "icm"}, (20_000, 0.05, 0.4)),
    ],
)
def test_exploration_lasts_where_only_chance_finds_rewards(tmp_path, task, settings, expected):
    values = {"env.env_id": f"lbf/Foraging-8x8-{task}-v3"} | settings
    qmix, masac = (plan_of(tmp_path / name, name, values) for name in ("qmix", "masac"))
    epsilon = qmix["policy.other.eps.decay"], qmix["policy.other.eps.end"]
    assert (*epsilon, masac["policy.learn.target_entropy_ratio"]) == expected


@pytest.mark.parametrize(("task", "reads_sets"), [("8x8-2p-2f", False), ("10x10-3p-3f", True)])
def test_auto_reads_a_few_entities_flat_where_rewards_are_rare(tmp_path, task, reads_sets):
    plan = plan_of(tmp_path, "auto", {"env.env_id": f"lbf/Foraging-{task}-v3"})
    assert bool(plan.get("policy.entities.use")) == reads_sets


def test_q_learning_on_rare_rewards_reads_sets_only_if_asked_and_then_as_often(tmp_path):
    flat = plan_of(tmp_path / "flat", "auto", HUNT, 50_000)
    sets = plan_of(tmp_path / "sets", "auto", HUNT | {"policy.entities.use": True}, 50_000)
    assert (flat["policy.mixer.type"], sets["policy.mixer.type"]) == ("qmix", "attention")
    assert (flat["policy.model.activation"], sets["policy.model.activation"]) == ("tanh", "relu")
    assert flat["policy.learn.update_per_collect"] == sets["policy.learn.update_per_collect"] == 18


@pytest.mark.parametrize(
    ("budget", "expected"), [(4000, 32), (25_000, 26), (100_000, 13), (400_000, 6)], ids=str
)
def test_q_learning_replays_a_step_more_often_the_fewer_there_are(tmp_path, budget, expected):
    assert plan_of(tmp_path, "qmix", SPREAD, budget)["policy.learn.update_per_collect"] == expected


@pytest.mark.parametrize(
    ("budget", "given", "expected"),
    [
        (1_000_000, {}, (None, 4)),
        (1_000_001, {}, (384, 12)),
        (3_000_000, {}, (384, 5)),
        (100_000_000, {}, (384, 3)),
        (3_000_000, {"policy.collect.n_sample": 128}, (128, 2)),
        (3_000_000, {"policy.learn.update_per_collect": 2}, (None, 2)),
        (3_000_000, {"policy.collect.n_episode": 8}, (None, 2)),
    ],
)
def test_q_learning_spares_updates_past_a_million_steps_unless_told(tmp_path, budget, given, expected):
    plan = plan_of(tmp_path, "qmix", SPREAD | given, budget)
    assert (plan["policy.collect.n_sample"], plan["policy.learn.update_per_collect"]) == expected


@pytest.mark.parametrize(
    ("name", "settings", "key", "expected"),
    [
        ("qmix", SPREAD, "policy.learn.td_lambda", 0.4),
        ("qmix", SPREAD | {"env.time_limit": 10}, "policy.learn.td_lambda", 0),
        ("qmix", SPREAD | {"world_model.type": "ensemble"}, "policy.learn.td_lambda", 0),
        ("masac", SPREAD, "policy.nstep", 3),
        ("masac", {"env.env_id": "rware/rware-tiny-2ag-v2"}, "policy.nstep", 1),
        ("masac", {"env.env_id": "rware/rware-tiny-2ag-v2"}, "policy.learn.target_entropy_ratio", 0.92),
        ("masac", SPREAD | {"env.time_limit": 10}, "policy.nstep", 1),
    ],
)
def test_targets_look_further_ahead_unless_episodes_are_short(tmp_path, name, settings, key, expected):
    assert plan_of(tmp_path, name, settings)[key] == expected


@pytest.mark.parametrize(
    ("task", "expected"),
    [("rware/rware-tiny-2ag-v2", (25_000, 40_000)), ("lbf/Foraging-8x8-2p-2f-coop-v3", (0, 50_000))],
)
def test_epsilon_waits_before_it_falls_in_a_long_search(tmp_path, task, expected):
    plan = plan_of(tmp_path, "qmix", {"env.env_id": task})
    assert (plan["policy.other.eps.warmup"], plan["policy.other.eps.decay"]) == expected


def test_rare_rewards_in_smooth_motion_leave_the_entropy_target_alone(tmp_path):
    hunt = {"env.env_id": "mpe/simple_tag", "env.team": ["adversary_*"], "env.others": "random"}
    assert plan_of(tmp_path, "masac", hunt)["policy.learn.target_entropy_ratio"] == 0.4


def test_agents_that_harm_each_other_learn_from_the_teams_reward(tmp_path):
    assert plan_of(tmp_path, "auto", env_fn=Thieves)["policy.type"] in ("qmix", "mappo")


def test_a_key_that_is_set_wins_even_at_its_declared_default(tmp_path):
    left, given = (
        plan_of(tmp_path / str(len(keys)), "qmix", SPREAD | keys)
        for keys in ({}, {"policy.learn.discount_factor": 0.99, "policy.collect.n_sample": 640})
    )
    assert (left["policy.learn.discount_factor"], given["policy.learn.discount_factor"]) == (0.8, 0.99)
    assert given["policy.learn.update_per_collect"] == 64  # the ratio of updates to steps is kept


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mappo", {"policy.collect.n_episode": 4}),
        ("qmix", {"policy.other.eps": dict(type="piecewise", points=[[0, 1], [9, 0]])}),
        ("qmix", {"policy.other.exploration.type": "soft_q", "policy.mixer.type": "vdn"}),
        ("masac", {"policy.learn.target_update_steps": 100, "policy.learn.auto_alpha": False}),
    ],
)
def test_a_config_that_is_valid_without_a_plan_is_valid_with_one(tmp_path, name, settings):
    values = plan_of(tmp_path, name, SPREAD | settings)
    assert values["policy.learn.anneal"] and values.get("policy.other.eps.decay", 40_000) == 40_000


def test_without_a_plan_nothing_is_chosen_or_played(tmp_path):
    with Trainer(config("qmix", SPREAD), max_env_step=100_000, out_dir=tmp_path) as trainer:
        assert (trainer.ctx.env_step, trainer.config.planned) == (0, [])
        assert trainer.config.policy.learn == load_config(config("qmix")).policy.learn


def test_the_zoos_tuned_configs_are_not_planned():
    assert not any(load_config(name).plan for name in CONFIG_REGISTRY.names())


@pytest.mark.parametrize("budget, copies", [(10_000, (4, 2)), (80_000, (8, 4)), (10**6, (16, 8))])
def test_the_copies_follow_the_budget(tmp_path, budget, copies):
    values = plan_of(tmp_path, "mappo", budget=budget, env_fn=tasks.Task)
    assert (values["env.collector_env_num"], values["env.evaluator_env_num"]) == copies


def test_a_critic_gets_a_clock_only_where_episodes_terminate_on_time(tmp_path):
    for truncates in (True, False):
        values = plan_of(tmp_path / str(truncates), "masac", env_fn=lambda cut=truncates: tasks.Constant(cut))
        assert values["policy.critic_clock"] is not truncates


@pytest.mark.parametrize(
    ("name", "env_fn", "settings", "expected"),
    [
        ("qmix", Duel, {}, True),
        ("qplex", Duel, {}, True),
        ("vdn", Duel, {}, False),
        ("qmix", Duel, {"env.time_limit_is_terminal": False}, False),
        ("mappo", Duel, {}, False),
        ("qmix", tasks.Constant, {}, False),
    ],
)
def test_q_learning_ends_a_contest_at_its_time_limit(tmp_path, name, env_fn, settings, expected):
    assert plan_of(tmp_path, name, settings, env_fn=env_fn)["env.time_limit_is_terminal"] is expected


@pytest.mark.parametrize("settings, truncates", [({}, False), ({"env.time_limit_is_terminal": False}, True)])
def test_a_planned_time_limit_reaches_the_copies_that_collect(tmp_path, settings, truncates):
    with Trainer(planned("qmix", HERE | settings), env_fn=Duel, max_env_step=20_000, out_dir=tmp_path) as run:
        for runner in (run.training_envs, run.make_training_envs(1, 0)):  # the probe's, and a Ray worker's
            copies = np.arange(runner.env.num_envs)
            runner.reset(copies, copies)
            for _ in range(Duel.length):
                runner.step([np.ones((len(copies), 2, 1), np.int64)], np.ones(len(copies), bool))
            assert runner.outcome.done.all()
            assert (runner.outcome.truncated == truncates).all()
            assert (runner.outcome.terminated != truncates).all()


def test_a_run_that_begins_from_a_contests_mixer_keeps_its_clock(tmp_path):
    first = serial_pipeline(
        planned("qmix", HERE), env_fn=Duel, max_env_step=20_000, max_train_iter=1, out_dir=tmp_path / "first"
    )
    values = plan_of(tmp_path / "next", "qmix", {"init_from": str(tmp_path / "first")}, 1000, env_fn=Duel)
    assert first.env_options.time_limit_is_terminal and values["env.time_limit_is_terminal"]


def test_networks_of_ones_own_keep_their_inputs(tmp_path):
    values = plan_of(tmp_path, "auto", env_fn=tasks.Task, model=nn.Linear(3, 3))
    assert [values[f"policy.{key}"] for key in ("type", "critic_clock", "obs_norm")] == ["mappo", False, True]


@pytest.mark.parametrize(
    ("name", "env_fn", "layout"),
    [("auto", Grids, "flat"), ("auto", LargeGrids, "auto"), ("mappo", Grids, "auto")],
)
def test_auto_flattens_small_grids(tmp_path, name, env_fn, layout):
    assert plan_of(tmp_path, name, budget=2000, env_fn=env_fn)["env.image_layout"] == layout


@pytest.mark.parametrize(
    ("name", "env_fn", "convolves"),
    [
        *((name, Grids, False) for name in ("mappo", "qmix", "coma", "masac", "mat")),
        ("mappo", LargeGrids, True),
    ],
)
def test_a_named_policy_takes_small_grids_as_images_with_no_convolutions(tmp_path, name, env_fn, convolves):
    policy = serial_pipeline(planned(name), env_fn=env_fn, max_env_step=300, out_dir=tmp_path)
    assert policy.spec.groups[0].observation.parts[1].shape == (3, env_fn.side, env_fn.side)
    assert any(isinstance(each, nn.Conv2d) for each in policy.modules.modules()) is convolves
    assert set(load_actor(tmp_path).act(env_fn().reset(seed=0)[0])) == {"a", "b"}


def test_the_probe_counts_against_the_budget(tmp_path):
    class Counted(tasks.Task):
        steps = 0

        def step(self, actions):
            Counted.steps += 1
            return super().step(actions)

    settings = HERE | {"policy.eval.every_steps": 0, "env.n_evaluator_episode": 1}
    serial_pipeline(planned("mappo", settings), env_fn=Counted, max_env_step=2000, out_dir=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["random"]["episodes"] == 20  # of three steps, which is 3% of the budget
    assert Counted.steps - 3 == summary["env_step"] < 2000 + 128


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    values = planned("auto", {"env.env_id": f"{__file__}:Grids"} | HERE)
    return serial_pipeline(values, max_env_step=2000, out_dir=tmp_path_factory.mktemp("planned"))


def test_the_saved_config_repeats_the_run(run, tmp_path):
    again = serial_pipeline(run.run_dir / "config.yaml", out_dir=tmp_path)
    assert same_weights(run.modules, again.modules)
    assert read_file(tmp_path / "config.yaml") == read_file(run.run_dir / "config.yaml")


def test_a_planned_run_resumes_exactly(tmp_path):
    values = planned("auto", {"env.env_id": "games/corridors", "max_env_step": 2000})
    whole = serial_pipeline(values, out_dir=tmp_path / "whole")
    with Trainer(values, out_dir=tmp_path / "halves") as trainer:
        while trainer.step().env_step < 1000:
            pass
    assert same_weights(resume(tmp_path / "halves").modules, whole.modules)
    assert resume(tmp_path / "halves", 2600).options.learn.anneal_steps == 2600


def test_a_run_that_starts_from_a_planned_one_builds_the_same_networks(run, tmp_path):
    values = planned("auto", {"env.env_id": f"{__file__}:Grids", "init_from": str(run.run_dir)} | HERE)
    with Trainer(values, max_env_step=3_000_000, out_dir=tmp_path) as trainer:
        assert same_weights(trainer.policy.acting, run.acting)


@pytest.mark.parametrize("name", ["qmix", "masac", "mappo"])
def test_a_plan_keeps_the_networks_that_a_released_run_had(tmp_path, name):
    old = ROOT / "tests" / "runs" / "format_1" / name
    then = read_file(old / "config.yaml")
    values = {"env": then["env"], "policy": {key: then["policy"][key] for key in ("type", "model")}}
    if "mixer" in then["policy"]:
        values["policy"]["mixer"] = then["policy"]["mixer"]
    with Trainer(merge(values, {"init_from": str(old)}), max_env_step=50_000, out_dir=tmp_path) as trainer:
        assert trainer.config.planned and same_weights(
            trainer.policy.acting, load_actor(old, "latest").network
        )


def test_a_report_pools_seeds_whose_plans_differ_and_draws_the_random_team(tmp_path):
    for seed, length in enumerate((18, 30)):
        pay = {"pay": lambda self, *given: tasks.Task.pay(self, *given) * (self.t == self.length - 1)}
        task = type("Long", (tasks.Task,), {"length": length} | pay)
        serial_pipeline(
            planned("mappo", HERE), seed, env_fn=task, max_env_step=2100, out_dir=tmp_path / str(seed)
        )
    discounts = {
        read_file(tmp_path / seed / "config.yaml")["policy"]["learn"]["discount_factor"] for seed in "01"
    }
    result = report(tmp_path)
    assert len(discounts) == 2 and len(result.table) == 1
    scores = [
        json.loads((tmp_path / seed / "summary.json").read_text())["random"]["mean_return"] for seed in "01"
    ]
    (label,) = result.figure().axes[0].texts
    assert (label.get_text(), label.get_position()[1]) == ("random team", pytest.approx(np.mean(scores)))


@pytest.mark.slow
def test_a_sweep_plans_its_runs_and_knows_them_again(tmp_path):
    values = planned("auto", SPREAD | {"max_env_step": 2000, "threads": 1})
    sweep(values, seeds=[0], out_dir=tmp_path)
    (file,) = tmp_path.rglob("config.yaml")
    written = file.stat().st_mtime_ns
    assert read_file(file)["policy"]["type"] == "qmix"
    sweep(values, seeds=[0], out_dir=tmp_path)
    assert file.stat().st_mtime_ns == written


def test_the_banner_and_check_env_give_the_plan_with_its_reasons(cli):
    trained = cli("train", "--env", "games/corridors", "--max-env-step", 2000)
    checked = cli("check-env", "games/corridors", "--max-env-step", 2000)
    for said in (trained.err, checked.out):
        assert "Rewards may come as late as the end of episodes of up to 8 steps:" in said
        assert "policy.type=mappo" in said and "policy.learn.discount_factor=0.9" in said


def test_a_sweep_and_its_report_know_a_world_model_that_the_plan_added(tmp_path):
    settings = {"env.env_id": "mpe2.simple_spread_v4:parallel_env", "max_train_iter": 1}
    values = planned("auto", HERE | settings | {"env.n_evaluator_episode": 1})
    for _ in range(2):
        assert not sweep(values, seeds=[1], out_dir=tmp_path, max_env_step=20_000).failed
    recorded = read_file(next(tmp_path.glob("*/**/config.yaml")))
    assert recorded["world_model"] and not any("world_model" in key for key in asked_settings(recorded))


def test_the_other_side_does_not_inherit_this_sides_speakers(tmp_path):
    env = {"env_id": "mpe2.simple_crypto_v3:parallel_env", "team": ["alice_0", "bob_0"], "others": "pool"}
    values = planned("mappo", {"env": env, "policy.learn.speakers": ["alice_0"]})
    with Trainer(values, max_env_step=1000, out_dir=tmp_path) as trainer:
        assert trainer.rival.policy.options.learn.speakers == []
