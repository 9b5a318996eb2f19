import math

import numpy as np
import pytest
import torch

from ding_marl import ConfigError, RunError, load_metrics, serial_pipeline
from ding_marl.middleware import curiosity
from ding_marl.middleware.curiosity import Curiosity
from ding_marl.middleware.learner import Learner
from ding_marl.model.shapes import InputShape, OutputShape
from ding_marl.policy.parts.optimizer import Optimizer
from ding_marl.reward_model import ICM, RND
from ding_marl.reward_model.transitions import AgentScope, TeamScope
from dizoo.sparse.envs.switch_door import SwitchDoor
from tests import tasks
from tests.helpers import POLICIES, brief, rollouts, tensors

ACTED = torch.ones(1, 1, dtype=torch.bool)


def linear_icm(actions, **options):
    """phi(o) = 2 o; the inverse gives (phi(o), phi(o')); the forward adds the action's two numbers to phi."""
    layers = {f"{part}_hidden_size_list": [] for part in ("feature", "inverse", "forward")}
    model = ICM(InputShape(2), [actions], ICM.Options(feature_dim=2, eta=0.5, beta=0.25, **layers, **options))
    model.features[1][0].weight.data = 2 * torch.eye(2)
    model.inverse[0].weight.data = torch.tensor([[1.0, 0, 0, 0], [0, 0, 0, 1]])
    model.dynamics[0].weight.data = torch.eye(2).repeat(1, 2)
    return model


@pytest.mark.parametrize(
    ("shape", "action", "error", "inverse"),
    [
        # phi = (2, 0) and phi' = (0, 3). The forward gives (2, 1), and the inverse the logits (2, 3).
        (OutputShape((2,)), [1], (2**2 + 2**2) / 2, math.log(1 + math.exp(-1))),
        # The forward gives (2.5, -1), and the inverse guesses (2, 3).
        (OutputShape((), 2), [0.5, -1.0], (2.5**2 + 4**2) / 2, (1.5**2 + 4**2) / 2),
    ],
)
def test_icm_matches_a_worked_example(shape, action, error, inverse):
    surprise = linear_icm(shape)(
        [torch.tensor([[1.0, 0]])], [torch.tensor([action])], ACTED, [torch.tensor([[0, 1.5]])]
    )
    assert surprise.bonus.tolist() == pytest.approx([0.5 * error])
    assert surprise.loss.item() == pytest.approx(0.75 * inverse + 0.25 * error)


@pytest.mark.parametrize("detach", [False, True])
def test_the_forward_term_trains_the_features_unless_detached(detach):
    model = linear_icm(OutputShape((2,)), detach_features=detach)
    model([torch.ones(1, 2)], [torch.tensor([[1]])], ACTED, [torch.zeros(1, 2)]).metrics[
        "forward_loss"
    ].backward()
    assert (model.features[1][0].weight.grad is None) == detach


@pytest.mark.parametrize("kind", [ICM, RND])
def test_the_bonus_falls_on_what_is_seen_often_and_stays_high_on_what_is_new(kind):
    torch.manual_seed(0)
    model, cells = kind(InputShape(16), [OutputShape((2,))], kind.Options()), torch.eye(16)

    def walk(starts):
        moves = torch.arange(2).repeat(len(starts))
        starts = torch.tensor(starts).repeat_interleave(2)
        return model(
            [cells[starts]], [moves[:, None]], ACTED.expand(len(moves), 1), [cells[starts + 2 * moves - 1]]
        )

    seen, new = [1, 2, 3, 4], [10, 11, 12, 13]
    before, optimizer = walk(seen).bonus.mean().item(), Optimizer(model.parameters(), 1e-3, None)
    for _ in range(400):
        optimizer.step(walk(seen).loss)
    assert walk(seen).bonus.max() < 0.1 * before
    assert walk(new).bonus.min() > 0.3 * before


class Counting(tasks.Mortal):
    """Each agent sees the step and its own number."""

    truncates = True

    def show(self, agent):
        return np.float32([self.t, self.possible_agents.index(agent), 0])


def test_no_pair_spans_a_reset_or_includes_an_absent_agent(tmp_path):
    policy, (batch,) = rollouts(
        brief("mappo", {"env.collector_env_num": 1, "policy.collect.n_sample": 12}), tmp_path, env_fn=Counting
    )
    batch = tensors(batch)
    rows, _ = AgentScope(policy.spec, 0).transitions(batch, batch.next_observed())
    pairs = [(int(now[1]), int(now[0]), int(after[0])) for now, after in zip(rows.obs[0], rows.next_obs[0])]
    steps = [*range(10), 0, 1]
    assert sorted(pairs) == sorted(
        (agent, t, t + 1) for t in steps for agent in range(3) if agent != 1 or t < 2
    )
    rows, _ = TeamScope(policy.spec).transitions(batch, batch.next_observed())
    assert (rows.obs[0][:, 0].tolist(), rows.next_obs[0][:, 0].tolist()) == (steps, [t + 1 for t in steps])
    assert rows.acted[:, 1].tolist() == [t < 3 for t in steps]


def test_in_turns_a_pair_runs_from_one_decision_to_the_next(tmp_path):
    policy, (batch,) = rollouts(brief("ippo"), tmp_path, env_fn=tasks.Nim)
    batch = tensors(batch)
    rows, _ = AgentScope(policy.spec, 0).transitions(batch, batch.next_observed())
    before, after = rows.obs[0].argmax(-1), rows.next_obs[0].argmax(-1)
    taken_by_the_other = (before - after - (rows.actions[0][:, 0] + 1))[after > 0]
    assert set(taken_by_the_other.tolist()) == {1, 2}
    assert (after < before).all() and (after == 0).any()  # the end of a game is seen as it is


def test_the_replay_keeps_task_rewards_and_each_sample_gets_a_fresh_bonus(tmp_path, monkeypatch):
    learners, bonuses = [], []
    call, transform_batch = Learner.__call__, Curiosity.transform_batch
    monkeypatch.setattr(Learner, "__call__", lambda self, ctx: (learners.append(self), call(self, ctx)))

    def record(self, batch, ctx):
        changed = transform_batch(self, batch, ctx)
        bonuses.append((changed.steps.team_reward - batch.steps.team_reward)[batch.steps.valid].mean().item())
        return changed

    monkeypatch.setattr(Curiosity, "transform_batch", record)
    settings = {"reward_model": dict(type="rnd", normalize=False, obs_norm=False, weight=1, batch_size=16)}
    serial_pipeline(brief("qmix", settings), env_fn=tasks.Constant, max_env_step=640, out_dir=tmp_path)
    steps = learners[0].replay.sample(100, 0).steps
    assert set(steps.team_reward[steps.valid].tolist()) == {1}
    assert 0 < bonuses[-1] < 0.01 * bonuses[0]  # the same old transitions, no longer surprising
    assert {row["train/mean_return"] for row in load_metrics(tmp_path)} == {5}


def test_the_normalised_bonus_has_the_size_of_its_weight_and_decays(tmp_path):
    settings = {"reward_model": dict(type="icm", weight=2, decay=128)}
    serial_pipeline(brief("mappo", settings), env_fn=tasks.Constant, max_env_step=192, out_dir=tmp_path)
    rows = load_metrics(tmp_path)
    assert [row["curiosity/weight"] for row in rows] == [1, 0, 0]
    assert [row["curiosity/intrinsic_reward"] for row in rows] == pytest.approx([1, 0, 0], abs=0.05)
    assert rows[0]["curiosity/extrinsic_reward"] == 1
    assert {"curiosity/inverse_loss", "curiosity/inverse_accuracy", "curiosity/forward_loss"} <= set(rows[0])


@pytest.mark.parametrize("scope", ["agent", "team"])
@pytest.mark.parametrize(
    ("name", "task"),
    [
        *zip(
            POLICIES,
            (tasks.Pictures, tasks.Branches, tasks.Nim, tasks.Steering, tasks.Unequal, tasks.Relay),
            strict=True,
        )
    ],
)
def test_the_bonus_changes_what_every_policy_learns(tmp_path, name, task, scope):
    weights = [
        serial_pipeline(
            brief(name, {"reward_model": dict(type="icm", scope=scope, weight=weight)}),
            env_fn=task,
            max_env_step=128,
            out_dir=tmp_path / str(weight),
        ).acting.network.parameters()
        for weight in (0, 1)
    ]
    assert not all(map(torch.equal, *weights))


def test_a_non_finite_bonus_stops_the_run_and_names_curiosity(tmp_path):
    settings = {"reward_model": dict(type="icm", eta=1e38, normalize=False)}
    with pytest.raises(RunError, match="Curiosity .*'icm'.* not finite"):
        serial_pipeline(brief("happo", settings), env_fn=Counting, out_dir=tmp_path)


def test_the_door_opens_only_while_a_switch_is_held():
    env, stay, _, right, down, up = SwitchDoor(1), *range(5)
    env.reset(np.arange(1), np.arange(1))

    def play(*moves):
        for move in moves:
            assert not env.outcome.done[0]
            env.step([np.array(move).reshape(1, 2, 1)], np.ones(1, bool))
        return env.position[0].tolist()

    assert play(*[(down, down)] * 4, *[(down, right)] * 4) == [
        [0, 0],
        [3, 4],
    ]  # the shut door stops the second
    assert play(*[(right, right)] * 2, *[(stay, right)] * 3) == [[2, 0], [6, 4]]
    assert play(*[(up, stay)] * 4, *[(right, stay)] * 2) == [[3, 4], [6, 4]]  # and now the first
    assert play(*[(stay, down)] * 4, *[(right, stay)] * 2) == [[5, 4], [6, 0]]
    assert (env.outcome.reward.tolist(), env.outcome.terminated.all()) == ([[1, 1]], True)


def test_an_agent_that_dies_as_time_runs_out_has_no_last_pair(tmp_path):
    settings = {"env.collector_env_num": 1, "policy.collect.n_sample": 3, "env.time_limit": 3}
    policy, (batch,) = rollouts(brief("mappo", settings), tmp_path, env_fn=Counting)
    batch = tensors(batch)
    _, where = AgentScope(policy.spec, 0).transitions(batch, batch.next_observed())
    assert where[2, 0].tolist() == [True, False, True]


def test_a_scope_that_would_earn_no_bonus_is_refused(tmp_path):
    def train(scope):
        values = brief("masac", {"reward_model": {"type": "rnd", "scope": scope}})
        serial_pipeline(values, env_fn=lambda: tasks.Nim(together=True), max_env_step=64, out_dir=tmp_path)

    with pytest.raises(ConfigError, match="scope=team"):
        train("agent")
    train("team")
    assert load_metrics(tmp_path)[-1]["curiosity/intrinsic_reward"] > 0


@pytest.mark.parametrize("kind", ["icm", "rnd"])
def test_a_bonus_made_in_parts_is_the_whole_batchs(monkeypatch, tmp_path, kind):
    teams = []
    for rows in (7, 10**6):
        monkeypatch.setattr(curiosity, "_ROWS_AT_ONCE", rows)
        values = brief("mappo", {"reward_model.type": kind, "reward_model.weight": 10.0})
        policy = serial_pipeline(values, env_fn=tasks.Mortal, max_env_step=256, out_dir=tmp_path / str(rows))
        teams.append(policy.modules.state_dict())
    torch.testing.assert_close(*teams)
