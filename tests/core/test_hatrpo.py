"""HATRPO's step, against direct solves and PyTorch's own distributions."""

import copy

import pytest
import torch
from gymnasium import spaces
from torch import distributions, nn

from ding_marl import ConfigError, RunError, load_metrics, serial_pipeline
from ding_marl.model.auxiliary import WithLosses, set_aside_losses
from ding_marl.policy.on_policy.hatrpo import HATRPO, fisher_product
from ding_marl.rl.losses import kl_divergence
from ding_marl.rl.trust_region import conjugate_gradient, natural_step
from tests import tasks
from tests.helpers import brief, rollouts, same_weights, tensors

TINY = {"policy.model.encoder_hidden_size_list": [3], "policy.model.activation": "tanh"}


def parts(output, mask, branches):
    """The output as independent distributions of PyTorch's, in float64."""
    output, choices = output.double(), sum(branches)
    scores = output[..., :choices] if mask is None else output[..., :choices].masked_fill(~mask, -1e4)
    found = (
        [distributions.Categorical(logits=each) for each in scores.split(list(branches), -1)]
        if choices
        else []
    )
    if output.shape[-1] > choices:
        mean, log_sigma = output[..., choices:].chunk(2, -1)
        found.append(distributions.Independent(distributions.Normal(mean, log_sigma.exp()), 1))
    return found


def divergence(old, new, mask, branches):
    return sum(map(distributions.kl_divergence, parts(old, mask, branches), parts(new, mask, branches)))


def spied_steps(monkeypatch):
    """Each step's actor before and after it, its samples and its group."""
    steps, original = [], HATRPO.take_step

    def take_step(policy, actor, samples, groups):
        before = copy.deepcopy(actor)
        original(policy, actor, samples, groups)
        steps.append((before, copy.deepcopy(actor), samples, groups[0]))

    monkeypatch.setattr(HATRPO, "take_step", take_step)
    return steps


def output_of(actor, samples):
    return actor(samples.inputs, samples.hidden[0])[0][0]


def ratio(before, after, samples, group):
    def log_prob(actor):
        found = parts(output_of(actor, samples), samples.mask[0], group.action.branches)
        action, count = samples.action[0], len(group.action.branches)
        return sum(
            each.log_prob(value)
            for each, value in zip(found, [*action.unbind(-1)[:count], action[..., count:]])
        )

    return torch.where(samples.counted, (log_prob(after) - log_prob(before)).exp(), 1).float()


def test_conjugate_gradient_and_the_step_match_a_direct_solve():
    torch.manual_seed(0)
    root, gradient = torch.randn(12, 12, dtype=torch.float64), torch.randn(12, dtype=torch.float64)
    matrix = root @ root.T + torch.eye(12)
    solved = torch.linalg.solve(matrix, gradient)
    torch.testing.assert_close(conjugate_gradient(matrix.mv, gradient, 50), solved, atol=1e-5, rtol=0)
    for size in (1, 1e-200):
        step = natural_step(size * gradient, matrix.mv, 0.02, 50)
        torch.testing.assert_close(
            step, solved * (0.04 / solved.dot(matrix @ solved)).sqrt(), atol=1e-5, rtol=0
        )
    rough = natural_step(gradient, matrix.mv, 0.02, 2)
    assert rough.dot(matrix @ rough).item() / 2 == pytest.approx(0.02)
    assert not natural_step(0 * gradient, matrix.mv, 0.02, 5).any()


@pytest.mark.parametrize(("branches", "continuous"), [((4,), 0), ((2, 3), 0), ((), 2), ((3,), 1)])
def test_the_divergence_equals_pytorchs(branches, continuous):
    torch.manual_seed(0)
    old, new = torch.randn(2, 50, sum(branches) + 2 * continuous, dtype=torch.float64)
    mask = torch.rand(50, sum(branches)) < 0.6
    mask[:, :1] = mask[:, -1:] = True
    torch.testing.assert_close(kl_divergence(old, new, mask, branches), divergence(old, new, mask, branches))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("task", [tasks.Nested, tasks.Steering])
def test_the_product_is_the_hessian_of_the_divergence(tmp_path, monkeypatch, task, fused):
    steps = spied_steps(monkeypatch)
    settings = TINY | {"policy.collect.unroll_len": 2, "policy.collect.n_sample": 16, "policy.fused": fused}
    rollouts(brief("hatrpo", settings), tmp_path, env_fn=task)
    for _, actor, samples, group in steps:
        assert bool(actor.fused) == fused
        product = fisher_product(actor, samples, group, 0.1)
        plain = copy.deepcopy(actor)
        for module in plain.modules():
            module.fused = None
        output = output_of(plain, samples)
        mean = divergence(output.detach(), output, samples.mask[0], group.action.branches)[
            samples.counted
        ].mean()
        slope = flat(torch.autograd.grad(mean, plain.parameters(), create_graph=True))
        for vector in torch.randn(3, len(slope)):
            expected = flat(torch.autograd.grad(slope, plain.parameters(), vector, retain_graph=True))
            torch.testing.assert_close(product(vector), expected + 0.1 * vector, atol=1e-5, rtol=1e-3)


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def test_a_small_step_is_the_natural_gradient_of_a_direct_solve(tmp_path, monkeypatch):
    """With a linear actor the Fisher matrix is small enough to write out, from the score's outer products."""
    steps = spied_steps(monkeypatch)
    learn = dict(kl_threshold=1e-4, cg_iters=50, cg_damping=0.01, entropy_weight=0)
    rollouts(
        brief("hatrpo", {"policy.learn": learn}), tmp_path, env_fn=tasks.Task, model=nn.Linear(3, 3, False)
    )
    for before, after, samples, _ in steps:
        (weight,), x = before.parameters(), samples.inputs.obs[0][0].flatten(0, 2)
        p = (x @ weight.T).softmax(-1).detach()
        scores = ((torch.eye(3) - p[:, None])[..., None] * x[:, None, None]).flatten(2)  # [rows, action, 9]
        fisher = torch.einsum("ra,rai,raj->ij", p, scores, scores) / len(x) + 0.01 * torch.eye(9)
        gradient = (scores[range(len(x)), samples.action[0].flatten()] * samples.advantage.view(-1, 1)).mean(
            0
        )
        solved = torch.linalg.solve(fisher, gradient)
        expected = solved * (2e-4 / solved.dot(fisher @ solved)).sqrt()
        torch.testing.assert_close(
            flat(after.parameters()) - weight.flatten(), expected, atol=1e-5, rtol=1e-2
        )


@pytest.mark.parametrize("task", [tasks.Nested, tasks.Mortal, tasks.Steering, tasks.Branches])
@pytest.mark.parametrize(("limit", "settings"), [(0.01, {}), (0.3, {"cg_batch_size": 8, "cg_damping": 1e-3})])
def test_each_accepted_step_is_within_the_limit_and_gains(tmp_path, monkeypatch, task, limit, settings):
    """The second case misjudges the curvature, so there the line search must hold the limit."""
    steps = spied_steps(monkeypatch)
    learn = dict(kl_threshold=limit, entropy_weight=0, accept_ratio=0, ls_step=20, cg_iters=4) | settings
    values = {
        "policy.learn": learn,
        "policy.model.encoder_hidden_size_list": [16],
        "policy.collect.unroll_len": 2,
    }
    policy, _ = rollouts(brief("hatrpo", values), tmp_path, 2, env_fn=task)
    moved = []
    for number, (before, after, samples, group) in enumerate(steps):
        old, new = output_of(before, samples), output_of(after, samples)
        moved.append(
            divergence(old, new, samples.mask[0], group.action.branches)[samples.counted].mean().item()
        )
        weighted = (ratio(before, after, samples, group) * samples.advantage).detach()
        assert same_weights(before, after) or (weighted - samples.advantage)[samples.counted].mean() > 0
        if (number + 1) % policy.spec.agent_num:  # the next agent allows for this one
            torch.testing.assert_close(steps[number + 1][2].advantage, weighted, atol=1e-4, rtol=1e-3)
    assert limit / 2 < max(moved) <= limit * 1.001


def test_a_refused_step_leaves_the_weights_exactly(tmp_path, monkeypatch):
    steps = spied_steps(monkeypatch)
    settings = {"policy.learn": dict(kl_threshold=1e4, ls_step=1)}
    rollouts(brief("hatrpo", settings), tmp_path, env_fn=tasks.Task)
    assert len(steps) == 2 and all(same_weights(before, after) for before, after, *_ in steps)


def test_a_frozen_partner_stays_and_the_other_moves(tmp_path):
    model = nn.ModuleList([nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 3)])
    before = copy.deepcopy(model)
    rollouts(brief("hatrpo"), tmp_path, env_fn=tasks.Task, model=model)
    assert list(map(same_weights, before, model)) == [True, False]


def test_a_models_own_losses_are_refused(tmp_path):
    class Penalised(nn.Linear):
        def forward(self, x):
            return set_aside_losses(
                self, WithLosses(super().forward(x), {"size": self.weight.square().mean()})
            )

    with pytest.raises(RunError, match="WithLosses"):
        rollouts(brief("hatrpo"), tmp_path, env_fn=tasks.Task, model=Penalised(3, 3))


def test_a_gradient_that_is_not_finite_stops_the_run(tmp_path):
    policy, (batch,) = rollouts(brief("hatrpo"), tmp_path, env_fn=tasks.Task)
    batch, before = tensors(batch), copy.deepcopy(policy.acting)
    batch.steps.team_reward[0, 0] = torch.nan
    with pytest.raises(RunError, match="not finite"):
        policy.update(batch)
    assert same_weights(before, policy.acting)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy.share_params": True}, "HATRPO updates agents one by one"),
        ({"policy.learn.clip_ratio": 0.1}, "Unknown or unused key"),
        ({"policy.learn.critic_learning_rate": 0.1}, "Unknown or unused key"),
    ],
)
def test_what_it_cannot_use_is_refused(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(brief("hatrpo", settings), env_fn=tasks.Task, out_dir=tmp_path)


class Extremes(tasks.Task):
    """A wider spread always pays, and so, much less, does a larger second action."""

    possible_agents, length = ["a"], 1

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,))

    def pay(self, agent, actions):
        return abs(float(actions[agent][0])) + 0.1 * float(actions[agent][1])


def test_a_deviation_at_its_bound_does_not_stop_the_means(tmp_path):
    settings = {"policy.model.use_lstm": False, "policy.collect.n_sample": 1024, "log.every_steps": 1024}
    policy = serial_pipeline(
        brief("hatrpo", settings), env_fn=Extremes, max_env_step=12_288, out_dir=tmp_path
    )
    assert policy.acting.network.networks[0].head[1].raw_sigma[0] > -0.05
    assert sum(row["accepted"] for row in load_metrics(tmp_path)[-5:]) >= 4
