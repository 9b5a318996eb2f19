"""The world model: what it predicts, when it is trusted, and what a policy gains from it."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_marl import ConfigError, Trainer, evaluate, load_actor, load_metrics, resume, serial_pipeline
from ding_marl.data import tree
from ding_marl.middleware import dreamer, imagination
from ding_marl.model.backend import Backend
from ding_marl.model.members import Linears
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.world_model import Move
from ding_marl.world_model.check import unexplained
from ding_marl.world_model.imagined import predict
from tests import tasks
from tests.helpers import brief, config, planned, same_weights

SLOW = pytest.mark.slow
MODEL = {"world_model.type": "ensemble", "world_model.train_freq": 128, "world_model.ramp_steps": 256}
TRUSTING = MODEL | {"world_model.tolerance": 1e9, "world_model.update_per_fit": 3, "world_model.ratio": 2}
SPREAD = {"env.env_id": "mpe/simple_spread"}


class Walk(tasks.Task):
    """Each agent steps along a line, and pays its distance from a goal that it sees."""

    length, truncates = 12, True

    def __init__(self, continuous=False):
        super().__init__()
        self.continuous = continuous

    def observation_space(self, agent):
        return spaces.Box(-5, 5, (2,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(3)

    def draw(self):
        if self.t == 0:
            self.places = {agent: self.rng.uniform(-1, 1, 2) for agent in self.possible_agents}

    def show(self, agent):
        return self.places[agent].astype(np.float32)

    def pay(self, agent, actions):
        place = self.places[agent]
        place[0] += 0.25 * (float(actions[agent][0]) if self.continuous else actions[agent] - 1)
        return -abs(place[0] - place[1])


class Walker:
    def reset(self):
        pass

    def act(self, observations):
        return {
            agent: 1 + int(np.clip(round(4 * (goal - x)), -1, 1)) for agent, (x, goal) in observations.items()
        }


class Dice(tasks.Task):
    """An agent sees a number that drifts by its action plus noise of 0.2, a count of steps, a coin that shows
    1 a quarter of the time, and a die. Its last action is then masked. `b` terminates on its third step.
    """

    length, truncates = 5, True

    def observation_space(self, agent):
        return spaces.Dict(
            a=spaces.Box(-99, 99, (3,)), die=spaces.Discrete(3), action_mask=spaces.MultiBinary(3)
        )

    def draw(self):
        if self.t == 0:
            self.drift, self.last = dict.fromkeys("ab", 0.0), dict.fromkeys("ab", 0)

    def show(self, agent):
        numbers = np.float32([self.drift[agent], self.t, self.rng.random() < 0.25])
        die = int(self.rng.choice(3, p=[0.6, 0.3, 0.1]))
        return dict(a=numbers, die=die, action_mask=np.int8(np.arange(3) != self.last[agent]))

    def pay(self, agent, actions):
        self.drift[agent] += actions[agent] - 1 + 0.2 * self.rng.normal()
        self.last[agent] = actions[agent]
        return 10.0 * actions[agent]

    def dies(self, agent):
        return agent == "b" and self.t == 3


class Lottery(Walk):
    def pay(self, agent, actions):
        return self.rng.normal()


@pytest.fixture
def few_copies(monkeypatch):
    monkeypatch.setattr(dreamer, "_COPIES", 12)


def test_each_kind_of_feature_is_drawn_as_the_task_draws_it(tmp_path):
    settings = MODEL | {"world_model.update_per_fit": 700, "policy.collect.n_sample": 6000}
    settings |= {"policy.learn.learning_rate": 1e-9, "policy.learn.epoch_per_collect": 1}
    with Trainer(brief("mappo", settings), env_fn=Dice, out_dir=tmp_path) as run:
        run.step()
        model = run.stages["world_model"].model
    found, rows = {}, 4000
    for clock in (1, 2):
        own = [0.1, clock, 0, 1, 0, 0, 1, 0, 1]  # the three numbers, the die, and the mask
        seen, action = np.float32([own + own] * rows), np.tile([[2], [0]], (rows, 1, 1))
        move = Move(seen, [action], np.ones((rows, 2), bool), np.full(rows, clock, np.int32))
        found[clock] = predict(model, move, np.random.default_rng(0))
    a, b = found[1].next_seen.reshape(rows, 2, 9).swapaxes(0, 1)
    assert [a[:, 0].mean(), b[:, 0].mean()] == pytest.approx([1.1, -0.9], abs=0.1)
    assert a[:, 0].std() == pytest.approx(0.2, abs=0.05)
    assert (a[:, 1] == 2).all() and set(a[:, 2:].flat) == {0, 1} and (a[:, 3:6].sum(1) == 1).all()
    assert a[:, 2:6].mean(0) == pytest.approx([0.25, 0.6, 0.3, 0.1], abs=0.07)
    assert np.r_[a[:, 6:].mean(0), b[:, 6:].mean(0)] == pytest.approx([1, 1, 0, 0, 1, 1], abs=0.02)
    assert found[1].reward.mean(0) == pytest.approx([20, 0], abs=0.5)
    assert np.r_[found[1].terminated.mean(0), found[2].terminated.mean(0)] == pytest.approx(
        [0, 0, 0, 1], abs=0.05
    )


def test_the_share_that_is_missed_is_the_worse_of_the_level_and_the_move():
    level, move = [[1, 1, 10], [10, 10, 10]], [[0, 1, 1], [0, 2, 8]]
    assert unexplained(np.array([level, move], float)).tolist() == pytest.approx([0.5, 0.5, 0.4])
    assert unexplained(np.zeros((2, 2, 2))).tolist() == [1, 1]


@pytest.mark.parametrize("shared", [True, False])
def test_the_members_kernel_equals_its_twin(shared):
    layer, found = Linears(3, 37, 21), []
    inputs = torch.randn(1 if shared else 3, 13, 5, 37, requires_grad=True)
    torch.nn.init.normal_(layer.bias)
    for fused in (False, True):
        Backend(False, fused).accelerate(layer)
        assert (layer.fused is not None) == fused
        output = layer(inputs)
        found.append((output, *torch.autograd.grad(output.sin().sum(), [inputs, *layer.parameters()])))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("policy", "seed"),
    [
        ("mappo", 0),
        *(pytest.param(policy, 1, marks=SLOW) for policy in ("mappo", "ippo", "qmix", "masac")),
    ],
)
def test_a_thousand_real_steps_are_enough_only_with_a_model(tmp_path, policy, seed):
    def make():
        return Walk(policy == "masac")

    settings = {
        "policy.learn.discount_factor": 0.8,
        "policy.collect.n_sample": 128,
        "policy.eval.every_steps": 0,
    }
    ratio = 20 if POLICY_REGISTRY.get(policy).off_policy else 100
    model = MODEL | {"world_model.update_per_fit": 100, "world_model.ratio": ratio}
    if POLICY_REGISTRY.get(policy).off_policy:
        settings["policy.learn.learning_starts"] = 0
    scores = {}
    for name, extra in {"control": {}, "model": model}.items():
        values = config(policy, settings | extra | {"env.collector_env_num": 8})
        trained = serial_pipeline(values, seed, env_fn=make, max_env_step=1024, out_dir=tmp_path / name)
        scores[name] = evaluate(trained.actor(), make, 50).mean_return
    best = evaluate(Walker, Walk, 50).mean_return
    assert scores["model"] > best - 1 > scores["control"], (scores, best)
    last = load_metrics(tmp_path / "model")[-1]
    assert last["env_step"] == 1024 and last["world_model/reward_error"] < 0.2
    assert last["train_iter"] <= load_metrics(tmp_path / "control")[-1]["train_iter"]


@pytest.mark.parametrize("policy", ["mappo", "qmix"])
def test_a_task_that_it_cannot_model_is_learned_as_without_it(tmp_path, capsys, policy):
    model = MODEL | {"world_model.update_per_fit": 5, "world_model.train_freq": 64}
    control, tried = (
        serial_pipeline(brief(policy, extra), env_fn=Lottery, max_env_step=1280, out_dir=tmp_path / name)
        for name, extra in {"control": {}, "model": model}.items()
    )
    assert "cannot learn this task: on new episodes it misses" in capsys.readouterr().err
    assert same_weights(control.modules, tried.modules)


def test_a_rough_model_is_imagined_in_less_and_leaves_real_steps_their_epochs(
    tmp_path, few_copies, monkeypatch
):
    found = {}
    for error in (0.2, 0.6):  # full trust ends at half of the tolerance, and all trust at the whole
        monkeypatch.setattr(imagination, "unexplained", lambda _, error=error: np.r_[error, error, np.nan])
        settings = {
            "world_model.tolerance": 0.8,
            "world_model.ratio": 20,
            "policy.learn.epoch_per_collect": 3,
        }
        with Trainer(brief("mappo", TRUSTING | SPREAD | settings), out_dir=tmp_path / str(error)) as run:
            for _ in range(8):
                run.step()
            found[error] = (
                run.stages["world_model"]._dreamer.steps,
                run.policy.options.learn.epoch_per_collect,
            )
    assert found[0.6][0] / found[0.2][0] == pytest.approx(0.5, abs=0.02)
    assert (found[0.2][1], found[0.6][1]) == (1, 3)


def test_imagined_rollouts_start_from_real_steps_with_their_memory(tmp_path, few_copies):
    real, imagined = [], []

    class Watch:
        def __call__(self, ctx):
            pass

        def transform_batch(self, batch, ctx):
            (real if batch.steps.done.shape[1] == 4 else imagined).append(tree.map_arrays(torch.clone, batch))
            return batch

    frozen = {"policy.learn.learning_rate": 1e-30, "policy.obs_norm": False, "world_model.rollout_length": 3}
    values = brief("mappo", TRUSTING | frozen | SPREAD)
    serial_pipeline(values, max_env_step=384, stages=[Watch()], out_dir=tmp_path)
    seen, memory, clock = (
        torch.cat([pick(batch)[:-1].flatten(0, 1) for batch in real])
        for pick in (lambda b: b.observed.obs[0][0], lambda b: b.memory, lambda b: b.observed.clock)
    )
    assert imagined and memory.abs().max() > 0.1
    for batch in imagined:
        steps = batch.steps
        rows = (batch.observed.obs[0][0][0, :, None] == seen).flatten(2).all(-1).nonzero()[:, 1]
        torch.testing.assert_close(batch.memory[0], memory[rows], atol=1e-5, rtol=0)
        assert torch.equal(batch.observed.clock[0], clock[rows])
        assert len(steps.done) <= 3 and (steps.done.sum(0) == 1).all()
        assert torch.equal(steps.team_truncated, steps.done)  # a horizon is no end of the task


@pytest.mark.parametrize("team_reward", ["sum", "mean"])
def test_the_reward_that_is_imagined_is_the_one_that_the_team_learns_from(tmp_path, team_reward):
    def shape(ctx):
        ctx.rollout = ctx.rollout.with_bonus(np.full(ctx.rollout.steps.done.shape, 3, np.float32))

    values = brief("mappo", TRUSTING | {"env.team_reward": team_reward})
    with Trainer(values, env_fn=tasks.Constant, out_dir=tmp_path) as run:
        run.stages.insert_before("learner", shape)
        run.stages["world_model"]._options = run.config.world_model.model_copy(update={"update_per_fit": 60})
        imagined = [run.step().metrics.get("imagined/reward") for _ in range(4)][-1]
    assert imagined == pytest.approx({"sum": 4, "mean": 3.5}[team_reward], abs=0.1)


def test_a_recurrent_actor_critic_replays_imagined_steps_of_every_clock(tmp_path, few_copies):
    clocks = set()

    class Watch:
        def __call__(self, ctx):
            pass

        def transform_batch(self, batch, ctx):
            clocks.update(batch.observed.clock[0].tolist())
            return batch

    values = brief("masac", TRUSTING | {"policy.model.use_lstm": True})
    serial_pipeline(values, env_fn=Walk, max_env_step=320, stages=[Watch()], out_dir=tmp_path)
    assert len(clocks) > 6


@SLOW
def test_q_learning_in_a_perfect_model_does_not_collapse_as_its_rate_falls(tmp_path):
    """A random team catches 2.3, and one that is trained without a model about 3.1."""
    values = planned("auto", {"env.env_id": "games/commons", "world_model.type": "ensemble"})
    team = serial_pipeline(values, 102, max_env_step=20_000, out_dir=tmp_path)
    assert evaluate(load_actor(tmp_path, "latest"), "games/commons", 200).mean_return > 2.8
    assert team.options.type == "qmix" and load_metrics(tmp_path)[-1]["imagined/loss"] < 1e-3


def test_a_rollout_is_cut_where_the_members_disagree(tmp_path):
    with Trainer(brief("mappo", TRUSTING | SPREAD), out_dir=tmp_path) as run:
        usual = [run.step().metrics.get("imagined/length") for _ in range(4)][-1]
        run.stages["world_model"].model.dynamics[0].output.bias.data[0] += 3
        run.stages["world_model"]._owed = 0
        assert usual > 5 and run.step().metrics["imagined/length"] == 1


LEARNERS = [
    name
    for name in POLICY_REGISTRY.names()
    if name != "bc" and "ding_marl." in str(POLICY_REGISTRY.get(name))
]


@pytest.mark.parametrize(
    "policy",
    [each if each in ("mappo", "qmix", "masac") else pytest.param(each, marks=SLOW) for each in LEARNERS],
)
def test_every_policy_learns_in_it_and_resumes_exactly(tmp_path, policy, few_copies):
    continuous = "discrete" not in POLICY_REGISTRY.get(policy).action_kinds
    task = {"env.kwargs.continuous_actions": True} | SPREAD if continuous else {"env.env_id": "smax/3m"}
    values = brief(policy, TRUSTING | task | {"policy.entities.use": policy == "mappo"})
    whole = serial_pipeline(values, max_env_step=576, out_dir=tmp_path / "whole")
    serial_pipeline(values, max_env_step=320, out_dir=tmp_path / "halves")
    assert same_weights(resume(tmp_path / "halves", 576).modules, whole.modules)
    assert any(row.get("imagined/length", 0) >= 1 for row in load_metrics(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("make", "settings", "words"),
    [
        (tasks.Nim, {}, "take turns"),
        (tasks.Pictures, {}, "it has images"),
        (tasks.Reporting, {"constraints.cost.limit": 1}, "cannot be used with constraints"),
    ],
)
def test_what_it_cannot_handle_is_refused_at_the_start(tmp_path, make, settings, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(
            brief("mappo", MODEL | settings), env_fn=make, max_env_step=64, out_dir=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "agents", "ratio"), [("mappo", 3, 40), ("mappo", 10, 10), ("qmix", 3, 12), ("masac", 3, 7)]
)
def test_the_dearer_an_imagined_step_the_fewer_there_are(tmp_path, name, agents, ratio):
    """Ten agents observe 600 numbers, which is four times the most at the full ratio."""
    values = config(name, {"env.env_id": "mpe/simple_spread", "env.kwargs.N": agents})
    with Trainer(
        values | {"world_model": {"type": "ensemble"}}, max_env_step=100_000, out_dir=tmp_path
    ) as run:
        assert run.config.world_model.ratio == ratio
