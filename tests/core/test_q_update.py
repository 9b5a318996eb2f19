"""The Q family's update, against direct computations."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from ding_marl import serial_pipeline
from ding_marl.data.replay import Replay, ReplayOptions
from tests import tasks
from tests.helpers import brief, rollouts, same_weights, tensors

NO_LEARNING = {"policy.learn.learning_starts": 10**9, "policy.obs_norm": False}


def sample(batches, size=40, chunk_len=50, burn_in=0):
    replay = Replay(ReplayOptions(burn_in=burn_in), batches[0], chunk_len, np.random.SeedSequence(0))
    for batch in batches:
        replay.add(batch)
    return tensors(replay.sample(size, 0))


def scramble_target(policy):
    torch.manual_seed(1)
    for parameter in policy.target.parameters():
        parameter.add_(0.3 * torch.randn_like(parameter))


@pytest.mark.parametrize("name", ["qmix", "vdn", "iql"])
@pytest.mark.parametrize("double_q", [True, False])
def test_the_loss_equals_a_direct_computation(tmp_path, name, double_q):
    settings = {
        "policy.learn.value_norm": False,
        "policy.learn.td_lambda": 0,
        "policy.learn.double_q": double_q,
        "policy.share_params": False,
    }
    policy, batches = rollouts(brief(name, NO_LEARNING | settings), tmp_path, env_fn=tasks.Ragged)
    scramble_target(policy)
    batch, errors = sample(batches, 6), []
    batch = batch._replace(weight=torch.linspace(0.5, 1, 6))
    batch.observed.mask[0][:, ::2, :, 0] = False
    for b, length in enumerate(batch.steps.valid.sum(0).tolist()):
        obs = batch.observed.obs[0][0][: length + 1, b]  # [T + 1, N, D]

        def q_of(team, obs=obs):
            return torch.cat([net([obs[:, [i]]], None)[0] for i, net in enumerate(team.agents.networks)], 1)

        def mixed(team, q, row, obs=obs):
            return (
                q
                if name == "iql"
                else q.sum()
                if name == "vdn"
                else team.mixer(q[None], obs[row].flatten()[None])[0]
            )

        online, target = q_of(policy.online), q_of(policy.target)
        for t in range(length):  # every episode here is truncated, so every step bootstraps
            best = (
                (online if double_q else target)[t + 1]
                .masked_fill(~batch.observed.mask[0][t + 1, b], -np.inf)
                .argmax(-1)
            )
            reward = batch.steps.reward[t, b] if name == "iql" else batch.steps.reward[t, b].sum()
            y = reward + 0.99 * mixed(policy.target, target[t + 1, [0, 1], best], t + 1)
            value = mixed(policy.online, online[t, [0, 1], batch.steps.action[0][t, b, :, 0]], t)
            errors.append(batch.weight[b] * (value - y).square().mean())
    assert policy.update(batch).metrics["loss"] == pytest.approx(torch.stack(errors).mean().item(), rel=1e-4)


def test_the_last_target_of_a_terminated_episode_is_its_reward(tmp_path):
    """Case L1."""
    policy, batches = rollouts(
        brief("qmix", NO_LEARNING | {"policy.learn.value_norm": False}),
        tmp_path,
        env_fn=lambda: tasks.Constant(False, 1),
    )
    scramble_target(policy)
    assert policy.update(sample(batches)).metrics["target_mean"] == 1


@pytest.mark.parametrize("task", [tasks.Ragged, tasks.Nim, tasks.Mortal])
@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_replayed_q_values_equal_the_collected_ones(tmp_path, task, kind):
    """Case L2, with deaths and turns too."""
    settings = {"policy.model.lstm_type": kind, "policy.last_action": True, "policy.collect.n_sample": 28}
    policy, batches = rollouts(brief("iql", NO_LEARNING | settings), tmp_path, 4, env_fn=task)
    for batch in batches:  # carried through the replay in the rewards' place
        batch.steps.reward[:] = batch.output[0][..., 0]
    batch = sample(batches, 100, chunk_len=4, burn_in=1)
    (q,) = policy.unroll(batch).q
    acted = batch.observed.acts[:-1] & batch.steps.valid[..., None]
    assert (batch.observed.clock[0] > 0).any()
    torch.testing.assert_close(q[:-1, ..., 0][acted], batch.steps.reward[acted])


@pytest.mark.parametrize("double_q", [True, False])
def test_an_illegal_action_with_a_huge_value_leaves_the_target_alone(tmp_path, double_q):
    """Case L3."""
    settings = {"policy.learn.value_norm": False, "policy.learn.double_q": double_q}
    policy, batches = rollouts(brief("qmix", NO_LEARNING | settings), tmp_path, env_fn=tasks.Ragged)
    batch = sample(batches)
    batch.observed.mask[0][..., 2] = False
    before = policy.next_value(policy.unroll(batch))
    for team in (policy.online, policy.target):
        team.agents.networks[0].head[-1].bias.data[2] = 1e6
    assert torch.equal(policy.next_value(policy.unroll(batch)), before)


@pytest.mark.parametrize("name", ["qmix", "vdn", "iql"])
def test_junk_in_a_dead_agents_slot_changes_nothing(tmp_path, name):
    """Cases L5 and E3."""
    policy, batches = rollouts(brief(name), tmp_path, 2, env_fn=tasks.Mortal)
    twin, clean, dirty = copy.deepcopy(policy), sample(batches), sample(batches)
    dead = ~dirty.observed.alive
    dirty.observed.obs[0][0][dead], dirty.observed.mask[0][dead] = 1e4, False
    dirty.steps.action[0][dead[:-1]] = 2
    assert dead[:-1].any()
    assert policy.update(clean).metrics == twin.update(dirty).metrics
    assert same_weights(policy.online, twin.online)


def test_a_soft_target_moves_by_theta(tmp_path):
    policy, batches = rollouts(
        brief("qmix", {"policy.learn.target_update_theta": 0.25}), tmp_path, env_fn=tasks.Task
    )
    scramble_target(policy)
    before = copy.deepcopy(policy.target)
    policy.update(sample(batches))
    for old, new, online in zip(
        before.parameters(), policy.target.parameters(), policy.online.parameters(), strict=True
    ):
        torch.testing.assert_close(new, 0.75 * old + 0.25 * online)


def test_a_hard_target_is_copied_on_schedule(tmp_path):
    copied = []

    def look(ctx):
        pairs = zip(ctx.policy.target.parameters(), ctx.policy.online.parameters())
        copied.append(all(torch.equal(*pair) for pair in pairs))

    settings = {
        "policy.learn.target_update_steps": 192,
        "policy.learn.update_per_collect": 1,
        "policy.learn.optimizer": "rmsprop",
    }
    serial_pipeline(
        brief("qmix", settings), env_fn=tasks.Task, stages=[look], max_env_step=6 * 64, out_dir=tmp_path
    )
    assert copied == [False, False, True] * 2


def test_standardised_rewards_have_no_offset_and_unit_scale(tmp_path):
    policy, (batch,) = rollouts(
        brief("vdn", {"policy.learn.reward_norm": True}), tmp_path, env_fn=lambda: tasks.Task(5, 7)
    )
    reward = policy.rewards(tensors(batch.steps)).reward
    assert (reward.mean().item(), reward.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-4)


def test_a_common_offset_is_put_back_once_episodes_differ_in_length(tmp_path):
    policy, (batch,) = rollouts(brief("vdn"), tmp_path, env_fn=lambda: tasks.Task(offset=-5000))
    batch = tensors(batch)
    assert policy.rewards(batch.steps).reward.abs().max() < 2
    batch.steps.done[0] = batch.steps.terminated[0] = True
    policy.before_updates(batch)
    assert torch.equal(policy.rewards(batch.steps).reward[..., 0], batch.steps.team_reward)


def test_an_offset_is_found_once_rewards_first_vary(tmp_path):
    policy, (batch,) = rollouts(brief("vdn"), tmp_path, env_fn=lambda: tasks.Task(0, -5000))
    batch = tensors(batch)
    assert (policy.rewards(batch.steps).reward == -10_000).all()
    batch.steps.team_reward[0, 0] += 1
    policy.before_updates(batch)
    assert policy.rewards(batch.steps).reward.abs().max() <= 1


def test_an_unshared_plain_module_is_copied_for_each_agent(tmp_path):
    module = nn.Linear(3, 3)
    policy, _ = rollouts(brief("iql"), tmp_path, env_fn=tasks.Task, model=module)
    first, second = (network.encoder.module for network in policy.online.agents.networks)
    assert first is module and not same_weights(first, second)
