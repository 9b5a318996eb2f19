"""Weighted QMIX, QTRAN, QPLEX and PQN, against direct computations."""

import itertools

import numpy as np
import pytest
import torch

from ding_marl.model.mixers import TeamState
from tests import tasks
from tests.core.test_q_update import NO_LEARNING, sample, scramble_target
from tests.helpers import brief, rollouts, tensors

PLAIN = NO_LEARNING | {
    "policy.learn.value_norm": False,
    "policy.learn.td_lambda": 0,
    "policy.share_params": False,
}


def scrambled(tmp_path, name, settings):
    """A policy whose networks all differ, and a batch in which some actions are masked."""
    policy, batches = rollouts(brief(name, PLAIN | settings), tmp_path, env_fn=tasks.Ragged)
    scramble_target(policy)
    for parameter in policy.online.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    batch = sample(batches, 12)
    batch.observed.mask[0][:, ::2, :, 0] = False
    return policy, batch


def each_step(policy, batch):
    """Functions of one step at a time, built from the bare layers."""
    for b, length in enumerate(batch.steps.valid.sum(0).tolist()):
        obs = batch.observed.obs[0][0][: length + 1, b]  # [T + 1, N, D]

        def q_of(team, t, obs=obs):
            return torch.cat([net([obs[:, [i]]], None)[0][t] for i, net in enumerate(team.agents.networks)])

        def joint(team, t, action, obs=obs, q_of=q_of):
            own = q_of(team.joint, t)[[0, 1], action]
            inputs = torch.cat([own, torch.eye(3)[action].flatten(), obs[t].flatten()])
            return own.sum() + team.joint.mixer(inputs)[0]

        def best(t, b=b, q_of=q_of):
            return q_of(policy.online, t).masked_fill(~batch.observed.mask[0][t, b], -np.inf).argmax(-1)

        for t in range(length):  # every episode is truncated, so every step bootstraps
            y = batch.steps.reward[t, b].sum() + 0.99 * joint(policy.target, t + 1, best(t + 1))
            taken = batch.steps.action[0][t, b, :, 0]
            values = [joint(policy.online, t, action) for action in (taken, best(t))]
            yield y, q_of(policy.online, t), taken, best(t), *values, obs[t].flatten()


@pytest.mark.parametrize("weighting", ["optimistic", "central"])
def test_weighted_qmix(tmp_path, weighting):
    policy, batch = scrambled(tmp_path, "wqmix", {"policy.learn.weighting": weighting})
    terms = []
    with torch.no_grad():
        for y, q, taken, best, joint, best_joint, state in each_step(policy, batch):
            mixed = policy.online.mixer(q[[0, 1], taken][None], state[None])[0]
            full = mixed < y if weighting == "optimistic" else best_joint < y or torch.equal(taken, best)
            terms.append([bool(full), (1 if full else 0.1) * (mixed - y) ** 2, (joint - y) ** 2])
    share, *expected = np.mean(terms, 0)
    metrics = policy.update(batch).metrics
    assert 0 < share < 1
    assert [metrics["loss"], metrics["joint_loss"]] == pytest.approx(expected, rel=1e-3)


def test_qtran(tmp_path):
    policy, batch = scrambled(tmp_path, "qtran", {"policy.learn.nopt_weight": 0.3})
    terms = []
    with torch.no_grad():
        for y, q, taken, best, joint, best_joint, state in each_step(policy, batch):
            v = policy.online.correction([state])[0]
            at_best, gap = q[[0, 1], best].sum() - best_joint + v, q[[0, 1], taken].sum() - joint + v
            terms.append([bool(gap < 0), (joint - y) ** 2, at_best**2, 0.3 * min(gap, 0) ** 2])
    share, *expected = np.mean(terms, 0)
    assert 0 < share < 1

    _, losses = policy.loss(policy.unroll(batch), torch.zeros(1))
    constraints = (losses["opt_loss"] + losses["nopt_loss"]).sum()
    gradients = torch.autograd.grad(constraints, list(policy.online.joint.parameters()), allow_unused=True)
    assert set(gradients) == {None}
    metrics = policy.update(batch).metrics
    assert [metrics[name] for name in ("loss", "opt_loss", "nopt_loss")] == pytest.approx(expected, rel=1e-3)


def test_the_agents_best_legal_actions_are_the_best_for_qplex_too(tmp_path):
    policy, _ = scrambled(tmp_path, "qplex", {})
    q, mask = torch.randn(1, 200, 2, 3), torch.rand(1, 200, 2, 3) < 0.7
    mask[..., 1] = True
    where = TeamState([mask], torch.ones(1, 200, 2, dtype=torch.bool), [3 * torch.randn(1, 200, 1, 6)])
    best = q.masked_fill(~mask, -np.inf).argmax(-1, keepdim=True)
    top = policy.target([q], [best], where)
    for pair in itertools.product(range(3), repeat=2):
        action = torch.tensor(pair).view(2, 1).expand_as(best)
        worse = mask.gather(-1, action).all(2) & (action != best).any(2)
        assert worse.any() and (policy.target([q], [action], where) < top + 1e-5)[worse].all()


@pytest.mark.parametrize("task", [tasks.Ragged, tasks.Task])
def test_pqn_targets_follow_each_episode_to_its_true_end(tmp_path, task):
    settings = {"policy.obs_norm": False, "policy.learn.value_norm": False, "policy.collect.n_sample": 44}
    settings["policy.learn.learning_rate"] = 1e-30  # so that the weights stay those that collected
    policy, (batch,) = rollouts(brief("pqn", settings), tmp_path, env_fn=task)
    batch, (network,) = tensors(batch), policy.acting.network.networks
    _, target, counted = policy.targets(batch)
    assert counted.all() and network.encoder.mlp[1].normalized_shape == (64,)
    following = batch.next_observed().obs[0][0]
    for b in range(4):
        later = None
        for t in reversed(range(11)):
            history = batch.observed.obs[0][0][t - batch.observed.clock[t, b] : t + 1, b]
            history = torch.cat([history, following[t, b][None]])
            q, _ = network([torch.cat([history, torch.eye(2).expand(len(history), 2, 2)], -1)], None)
            value = q[-1].amax(-1).sum().item()
            if batch.steps.done[t, b]:
                value *= task.truncates
            elif later is not None:
                value = 0.35 * value + 0.65 * later
            later = batch.steps.team_reward[t, b].item() + 0.99 * value
            assert target[t, b, 0].item() == pytest.approx(later, abs=1e-4)


def test_pqn_learns_each_decision_once_however_short_the_rollout(tmp_path):
    """With one step in a rollout, the other side's reply always lies in the next."""
    settings = {"env.team": ["first"], "policy.collect.n_sample": 4, "policy.learn.value_norm": False}
    policy, batches = rollouts(brief("pqn", settings), tmp_path, 30, env_fn=tasks.Nim)
    policy.pending.held = []
    learned = []
    for batch in batches:
        _, target, counted = policy.targets(tensors(batch))
        learned += target[counted].tolist()
    decisions = sum(batch.observed.acts[:-1].sum() for batch in batches)
    waiting = (~batches[-1].observed.acts[-1]).sum()
    losses = sum((batch.steps.team_reward == -1).sum() for batch in batches)
    assert len(learned) == decisions - waiting and learned.count(-1) == losses > 0
