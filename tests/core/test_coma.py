"""COMA's baseline, targets and gradient, against direct computations."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn

from ding_marl import ConfigError, serial_pipeline
from ding_marl.data import tree
from ding_marl.policy.on_policy.coma import COMA
from ding_marl.rl.losses import counterfactual_advantage
from tests import tasks
from tests.helpers import brief, rollouts, same_weights, tensors

LOCAL = {"policy.model.critic_local_hidden_size_list": [8]}


def played(tmp_path, task, settings=None, iterations=1):
    """A policy whose critic tells choices well apart, its last rollout, and that as the critic takes it."""
    policy, batches = rollouts(brief("coma", settings), tmp_path, iterations, env_fn=task)
    torch.manual_seed(0)
    for critic in (policy.critic, policy.target.network):
        for head in (*critic.heads, *critic.local_heads):
            nn.init.normal_(head[-1].weight)
    batch = tensors(batches[-1])
    observed = tree.index(batch.observed, slice(-1))
    return policy, batch, policy.critic_input(observed, batch.memory[:-1], batch.steps.action)


def test_the_advantage_in_numbers():
    q, logits = torch.tensor([1.0, 5.0, 1e6]), torch.tensor([0.0, math.log(3), 9.0])
    advantage = counterfactual_advantage(q, logits, torch.tensor([True, True, False]), torch.tensor([0]))
    assert advantage.item() == pytest.approx(1 - (0.25 * 1 + 0.75 * 5))


@pytest.mark.parametrize("settings", [None, LOCAL], ids=["plain", "local"])
@pytest.mark.parametrize("task", [tasks.Nested, tasks.Unequal, tasks.Branches, tasks.Mortal])
@torch.no_grad()
def test_the_baseline_is_a_direct_sum_over_the_agents_legal_actions(tmp_path, task, settings):
    """The oracle writes each action into the joint action in turn, and asks for that joint action's value."""
    with torch.enable_grad():
        policy, batch, situation = played(tmp_path, task, settings)
    batch = batch._replace(output=[torch.randn_like(output) for output in batch.output])
    advantage, taken = policy.counterfactual_advantages(batch, situation), policy.critic.taken(situation)
    decisions = [
        (number, column, member)
        for number, group in enumerate(policy.spec.groups)
        for column in range(len(group.action.branches))
        for member in range(group.size)
    ]
    assert advantage.shape[2] == len(decisions) and advantage.abs().mean() > 0.1
    for d, (number, column, member) in enumerate(decisions):
        group, mask = policy.spec.groups[number], batch.observed.mask[number]
        total = weights = 0
        for choice in range(group.action.branches[column]):
            index = sum(group.action.branches[:column]) + choice
            weight = batch.output[number][:, :, member, index].exp()
            weight = weight if mask is None else weight * mask[:-1, :, member, index]
            action = copy.deepcopy(situation.action)
            action[number][:, :, member, column] = choice
            values = policy.critic.taken(situation._replace(action=action))
            total, weights = total + weight * values[..., d], weights + weight
        acted = situation.acts[..., group.span.start + member]
        expected = taken[..., d] - total / weights
        torch.testing.assert_close(advantage[..., d][acted], expected[acted], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("task", [tasks.Task, tasks.Branches])
def test_each_decisions_values_depend_on_every_other_decision(tmp_path, task):
    policy, _, situation = played(tmp_path, task)
    before = [row for values in policy.critic(situation) for row in values.unbind(2)]
    decisions = [
        (branch, member)
        for branch in policy.critic.branches
        for member in range(2 if task is tasks.Task else 1)
    ]
    for d, (branch, member) in enumerate(decisions):
        action = copy.deepcopy(situation.action)
        own = action[branch.group][:, :, member, branch.column]
        own.copy_(own == 0)
        after = [
            row for values in policy.critic(situation._replace(action=action)) for row in values.unbind(2)
        ]
        assert [torch.equal(*pair) for pair in zip(before, after)] == [
            other == d for other in range(len(decisions))
        ]


def test_the_local_network_adds_a_worth_that_only_the_agents_own_view_changes(tmp_path):
    policy, _, situation = played(tmp_path, tasks.Task, LOCAL)
    without = copy.deepcopy(policy.critic)
    without.local_heads = nn.ModuleList()

    def added(situation):
        return policy.critic(situation)[0] - without(situation)[0]

    obs = situation.obs[0][0].clone()
    obs[:, :, 1] += 1
    changed = situation._replace(
        state=[situation.state[0] + 1], obs=[[obs]], action=[(situation.action[0] + 1) % 3]
    )
    first, second = (added(changed) - added(situation)).abs().amax((0, 1, 3))
    assert first < 1e-5 and second > 0.01


def test_the_actors_gradient_is_the_papers(tmp_path, monkeypatch):
    settings = {
        "policy.model.use_lstm": False,
        "policy.learn.adv_norm": False,
        "policy.learn.entropy_weight": 0,
    }
    policy, batch, situation = played(tmp_path, tasks.Mortal, settings)
    actor, losses = policy.acting.network.networks[0], []
    monkeypatch.setattr(policy.optimizers["actor"], "step", lambda loss, _: losses.append(loss) or 0.0)
    policy.update(batch)
    obs = situation.obs[0][0]
    logits, _ = actor([torch.cat([obs, torch.eye(3).expand(*obs.shape[:2], 3, 3)], -1)], None)
    log_prob = torch.distributions.Categorical(logits=logits).log_prob(situation.action[0][..., 0])
    expected = -(log_prob * policy.counterfactual_advantages(batch, situation))[situation.acts].mean()
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, actor.parameters()) for loss in (*losses, expected))
    )


def test_targets_bootstrap_from_the_true_final_observation_and_memory(tmp_path, monkeypatch):
    """The oracle plays each episode through an actor from its start. Draws are made greedy for both."""
    settings = {"policy.obs_norm": False, "policy.learn.discount_factor": 0.9, "policy.learn.td_lambda": 0.6}
    monkeypatch.setattr(COMA, "actor_step", lambda *_: {})
    policy, batch, situation = played(tmp_path, tasks.Ragged, settings)
    policy.rng = type("NoNoise", (), {"gumbel": staticmethod(lambda size: np.zeros(size))})
    target, actor, following = policy.target.network, policy.actor(), batch.next_observed()
    with torch.no_grad():
        returns = policy.returns(batch, situation)[..., 0]

    def act(observed, t, b):
        return actor.act(dict(zip("ab", observed.obs[0][0][t, b].numpy())))

    for b in range(4):
        edges = sorted({0, *(batch.steps.done[:, b].nonzero()[:, 0] + 1).tolist(), len(returns)})
        for start, end in itertools.pairwise(edges):
            actor.reset()
            values = []
            act(batch.observed, start, b)
            for t in range(start, end):
                memory, greedy = torch.tensor(actor.memory), list(act(following, t, b).values())
                action = torch.tensor(greedy)[:, None] if t == end - 1 else batch.steps.action[0][t + 1, b]
                seen = tree.map_arrays(lambda each: each[t, b][None, None], following)  # noqa: B023
                value = target.taken(policy.critic_input(seen, memory[None], [action[None, None]])).mean()
                values.append(target.scale.denormalize(value).item())
            expected = values[-1]
            for t in reversed(range(start, end)):
                expected = batch.steps.team_reward[t, b].item() + 0.9 * (
                    0.4 * values[t - start] + 0.6 * expected
                )
                assert returns[t, b].item() == pytest.approx(expected, abs=1e-4)


def test_the_teams_return_outlives_an_agent_and_stops_at_termination(tmp_path):
    settings = {"policy.learn.discount_factor": 1, "policy.learn.td_lambda": 1}
    policy, batch, situation = played(tmp_path, tasks.Mortal, settings)
    with torch.no_grad():
        returns = policy.returns(batch, situation)[:10, :, 0]
    torch.testing.assert_close(returns, batch.steps.team_reward[:10].flip(0).cumsum(0).flip(0))


def test_junk_in_a_dead_agents_slot_changes_nothing(tmp_path):
    policy, (batch,) = rollouts(brief("coma"), tmp_path, env_fn=tasks.Mortal)
    twin, clean, dirty = copy.deepcopy(policy), tensors(batch), tensors(batch)
    dead = ~dirty.observed.alive
    dirty.observed.obs[0][0][dead], dirty.observed.mask[0][dead] = 1e4, False
    dirty.steps.action[0][dead[:-1]] = 2
    assert dead.any()
    assert policy.update(clean).metrics == twin.update(dirty).metrics
    assert same_weights(policy.modules, twin.modules)


@pytest.mark.parametrize(("updates", "expected"), [(None, 4), (1, 1), (6, 6)])
def test_update_per_collect_counts_the_steps_of_critic_and_actors(tmp_path, updates, expected):
    settings = {
        "policy.learn.batch_size": 16,
        "policy.learn.update_per_collect": updates,
        "policy.learn.critic_update_ratio": 3,
        "policy.collect.unroll_len": 4,
    }
    policy, _ = rollouts(brief("coma", settings), tmp_path, env_fn=tasks.Task)
    steps = [int(optimizer.state_dict()["steps"][0]) for optimizer in policy.optimizers.values()]
    assert steps == [expected, 3 * expected] and policy.updates_per_iteration(64) == expected


def test_a_module_of_ones_own_is_the_actor(tmp_path):
    module = nn.Linear(3, 3)
    before = module.weight.clone()
    serial_pipeline(brief("coma"), env_fn=tasks.Task, model=module, max_env_step=64, out_dir=tmp_path)
    assert not torch.equal(module.weight, before)


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (tasks.Steering, {}, "'coma' cannot handle agent 'b'"),
        (tasks.Task, {"policy.learn.clip_ratio": 0.1}, "Unknown or unused key"),
        (tasks.Task, {"policy.collect.gae_lambda": 0.5}, "Unknown or unused key"),
    ],
)
def test_what_it_cannot_use_is_refused(tmp_path, task, settings, message):
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(brief("coma", settings), env_fn=task, out_dir=tmp_path)
