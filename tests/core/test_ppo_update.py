"""The PPO family's update, against direct computations."""

import copy
import itertools

import pytest
import torch

from ding_marl import serial_pipeline
from ding_marl.policy import HAPPO
from ding_marl.policy.on_policy.base import OnPolicy, log_ratios
from ding_marl.policy.on_policy.critic import Critic
from tests import tasks
from tests.helpers import brief, rollouts, same_weights, tensors


def spy(monkeypatch, owner, name, before=None, after=None):
    original = getattr(owner, name)

    def wrapper(*arguments):
        if before:
            before(*arguments)
        result = original(*arguments)
        if after:
            after(*arguments, result)
        return result

    monkeypatch.setattr(owner, name, wrapper)


@pytest.mark.parametrize("name", ["mappo", "happo", "ippo"])
@pytest.mark.parametrize("task", [tasks.Ragged, tasks.Mortal, tasks.Steering, tasks.Nested])
def test_every_ratio_is_one_before_the_first_update(tmp_path, monkeypatch, name, task):
    """Case L2: chunks of 4 that span resets and the rollout's edge, while the normalisers keep moving."""
    gaps = []

    def check(policy, _, prepared):
        samples = prepared[0]
        outputs, _ = policy.acting.network(samples.inputs, samples.hidden[0])
        gaps.append(log_ratios(outputs, samples, policy.spec.groups)[0].abs().max().item())

    spy(monkeypatch, OnPolicy, "prepare", after=check)
    settings = {
        "policy.collect.unroll_len": 4,
        "policy.collect.n_sample": 28,
        "policy.learn.learning_rate": 0.02,
    }
    rollouts(brief(name, settings), tmp_path, 4, env_fn=task)
    assert len(gaps) == 4 and max(gaps) < 1e-4


def test_the_sequential_factor_equals_a_direct_computation(tmp_path, monkeypatch):
    settings = {"policy.model.use_lstm": False, "policy.obs_norm": False, "policy.learn.learning_rate": 0.01}
    policy, _ = rollouts(brief("happo", settings), tmp_path / "model", env_fn=tasks.Mortal)
    _, (batch,) = rollouts(brief("happo", settings), tmp_path / "data", env_fn=tasks.Mortal)
    batch = tensors(batch)
    obs, action, alive = batch.observed.obs[0][0][:-1], batch.steps.action[0], batch.observed.alive[:-1]

    def probability(agent):
        logit = policy.model(agent, dict(obs=dict(agent_state=obs[:, :, agent])), "compute_actor")[
            "logit"
        ].detach()
        return logit, logit.softmax(-1).gather(-1, action[:, :, agent]).flatten()

    orders = set()
    calls = []
    spy(
        monkeypatch,
        HAPPO,
        "improve",
        before=lambda _, actor, __, samples, ___: calls.append((actor, samples.advantage.flatten())),
    )
    for _ in range(6):
        logits, old = zip(*map(probability, range(3)))
        calls.clear()
        policy.update(batch._replace(output=[torch.stack(logits, 2)]))
        order = [policy.agents.actors.index(actor) for actor, _ in calls]
        expected = calls[0][1]
        for agent, (_, used) in zip(order, calls):
            torch.testing.assert_close(used, expected, rtol=1e-3, atol=1e-5)
            ratio = (
                probability(agent)[1] / old[agent]
            )  # as it is after all the updates, so no later one moved it
            assert (ratio - 1).abs().max() > 0.01
            expected = expected * torch.where(alive[..., agent].flatten(), ratio, 1)
        assert sorted(order) == [0, 1, 2]
        orders.add(tuple(order))
    assert len(orders) > 2


@pytest.mark.parametrize("name", ["mappo", "ippo", "happo"])
def test_a_recurrent_critic_bootstraps_from_the_true_final_observation(tmp_path, monkeypatch, name):
    """The oracle plays each episode through the critic from its start, across the rollouts' edges."""
    estimates = []
    settings = {"policy.obs_norm": False, "policy.learn.value_norm": False, "policy.collect.n_sample": 16}
    settings |= {"policy.critic": "local", "policy.model.agent_id": False} if name == "happo" else {}
    monkeypatch.setattr(OnPolicy, "update_critic", lambda *_: None)
    spy(monkeypatch, Critic, "estimate", after=lambda *seen: estimates.append(seen[-1]))
    policy, batches = rollouts(brief(name, settings), tmp_path, 4, env_fn=tasks.Ragged)
    batches = tensors(batches)
    obs, following, done, next_value = (
        torch.cat(parts)
        for parts in zip(
            *[
                (b.observed.obs[0][0][:-1], b.next_observed().obs[0][0], b.steps.done, e.next_value)
                for b, e in zip(batches, estimates)
            ]
        )
    )
    for b in range(4):
        for start, end in itertools.pairwise([0, *(done[:, b].nonzero()[:, 0] + 1).tolist()]):
            seen = torch.cat([obs[start:end, b], following[end - 1 : end, b]])
            seen = seen.flatten(1)[:, None] if name == "mappo" else seen[:, :1]
            value, _ = policy.critic.network.networks[0]([seen], None)
            torch.testing.assert_close(next_value[start:end, b, 0], value[1:, 0, 0])


@pytest.mark.parametrize("name", ["mappo", "happo", "hatrpo"])
def test_like_agents_share_a_local_critic_of_the_teams_reward(tmp_path, monkeypatch, name):
    """With no discount, a return is the step's reward."""
    targets = []
    spy(monkeypatch, Critic, "samples", after=lambda *seen: targets.append(seen[2]))
    settings = {
        "env.env_id": "mpe/simple_spread",
        "policy.critic": "local",
        "policy.learn.discount_factor": 0,
    }
    policy, (rollout,) = rollouts(brief(name, settings), tmp_path)
    torch.testing.assert_close(targets[0], tensors(rollout).steps.team_reward[..., None].expand(-1, -1, 3))
    assert len(policy.critic.network.networks) == 1
    seen = {
        "agent_state": torch.zeros(4, 2, policy.model.inputs[0].vector),
        "global_state": torch.zeros(4, 2, 54),
    }
    assert policy.model(2, {"obs": seen}, "compute_actor_critic")["value"].shape == (4, 2)


@pytest.mark.parametrize("rollout_len", [1, 2, 3, 7])
def test_in_turns_each_move_is_learned_once_with_the_games_outcome(tmp_path, monkeypatch, rollout_len):
    """Case E7, wherever the rollout's edge falls. With no discount, a return is the final reward."""
    learned = []

    def collect(_, __, prepared):
        samples = prepared[0]
        for t, m, agent in samples.counted.nonzero().tolist():
            learned.append(
                (
                    agent,
                    int(samples.inputs.obs[0][0][t, m, agent].argmax()),
                    round(samples.advantage[t, m, agent].item()),
                )
            )

    spy(monkeypatch, OnPolicy, "prepare", after=collect)
    monkeypatch.setattr(OnPolicy, "update_critic", lambda *_: None)
    settings = {
        "env.collector_env_num": 1,
        "policy.collect.n_sample": rollout_len,
        "policy.obs_norm": False,
        "policy.learn.adv_norm": False,
        "policy.learn.value_norm": False,
        "policy.learn.discount_factor": 0,
    }
    _, batches = rollouts(brief("ippo", settings), tmp_path, 42 // rollout_len, env_fn=tasks.Nim)
    expected, last_move = [], {}
    for batch in batches:
        for t in range(rollout_len):
            mover = int(batch.observed.acts[t, 0].argmax())
            last_move[mover] = int(batch.observed.obs[0][0][t, 0, mover].argmax())
            if batch.steps.done[t, 0]:
                expected += [
                    (agent, pile, int(batch.steps.reward[t, 0, agent])) for agent, pile in last_move.items()
                ]
    assert sorted(move for move in learned if move[2]) == sorted(expected)
    assert {reward for *_, reward in expected} == {-1, 1}
    assert 42 - 2 <= len(learned) <= 42


@pytest.mark.parametrize("name", ["mappo", "happo", "ippo"])
def test_junk_in_a_dead_agents_slot_changes_nothing(tmp_path, name):
    """Cases L5 and E3."""
    policy, (batch,) = rollouts(brief(name), tmp_path, env_fn=tasks.Mortal)
    twin, clean, dirty = copy.deepcopy(policy), tensors(batch), tensors(batch)
    dead = ~dirty.observed.alive
    dirty.observed.obs[0][0][dead], dirty.observed.mask[0][dead] = 1e4, False
    dirty.steps.action[0][dead[:-1]] = 2
    assert dead.any()
    assert policy.update(clean).metrics == twin.update(dirty).metrics
    assert same_weights(policy.modules, twin.modules)


def test_annealing_scales_the_step(tmp_path):
    def movement(folder, settings):
        settings |= {"policy.learn.epoch_per_collect": 1, "policy.learn.critic_learning_rate": 0.01}
        policy = serial_pipeline(
            brief("mappo", settings), env_fn=tasks.Task, max_env_step=64, out_dir=tmp_path / folder
        )
        agent = policy.model.agent_models[0]
        return [network.head[-1].bias.abs().max().item() for network in (agent.actor, agent.critic)]

    # Adam's first step is as long as the learning rate, and these biases begin at 0.
    assert movement("plain", {}) == pytest.approx([0.001, 0.01], rel=0.02)
    assert movement(
        "annealed", {"policy.learn.anneal": True, "policy.learn.anneal_steps": 256}
    ) == pytest.approx([0.00075, 0.0075], rel=0.02)


def test_a_waiting_agent_is_shown_the_position_at_a_time_limit(tmp_path):
    _, (batch,) = rollouts(brief("ippo", {"env.time_limit": 1}), tmp_path, env_fn=tasks.Nim)
    assert set(batch.final.obs[0][0][:, 0].argmax(-1).tolist()) == {
        0
    }  # Nim shows a waiting player 0, not its pile
