"""Distributions, losses, normalisers and the optimiser, against literals and PyTorch's own."""

import copy
import math

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from ding_marl import RunError
from ding_marl.model.backend import Backend
from ding_marl.policy.parts.optimizer import Optimizer
from ding_marl.rl.distributions import chosen_value, greedy, log_prob_and_entropy
from ding_marl.rl.losses import (
    clipped_surrogate,
    clipped_value_error,
    floor_shortfall,
    signalling,
    standardize,
)
from ding_marl.rl.normalizers import Standardizer, ValueNormalizer


def test_mixed_actions_match_torch_distributions():
    torch.manual_seed(0)
    output, real = torch.randn(6, 9), torch.randn(6, 2)
    mask = torch.tensor([1, 0, 1, 1, 1]).bool().expand(6, 5)
    first, second = 2 * torch.randint(2, (6,)), torch.randint(2, (6,))
    parts = (
        Categorical(logits=output[:, [0, 2]]),
        Categorical(logits=output[:, 3:5]),
        Normal(output[:, 5:7], output[:, 7:].exp()),
    )
    log_prob, entropy = log_prob_and_entropy(output, mask, torch.column_stack([first, second, real]), (3, 2))
    torch.testing.assert_close(
        log_prob, parts[0].log_prob(first // 2) + parts[1].log_prob(second) + parts[2].log_prob(real).sum(-1)
    )
    torch.testing.assert_close(entropy, parts[0].entropy() + parts[1].entropy() + parts[2].entropy().sum(-1))


def test_an_empty_mask_gives_finite_values_and_gradients():
    output = torch.ones(1, 3, requires_grad=True)
    log_prob, entropy = log_prob_and_entropy(output, torch.zeros(1, 3).bool(), torch.zeros(1, 1).long(), (3,))
    (log_prob + entropy).backward()
    assert torch.cat([log_prob, entropy, output.grad[0]]).isfinite().all()


def test_each_branch_has_its_own_best_legal_choice():
    q = torch.tensor([[9.0, 1, 2, 4, 3]])
    best = greedy(q, torch.tensor([[0, 1, 1, 1, 1]]).bool(), (3, 2))
    assert best.tolist() == [[2, 0]]
    assert chosen_value(q, best, (3, 2)).tolist() == [3]


def test_clipped_objectives():
    ratio, advantage = torch.tensor([1.5, 1.5, 0.5, 0.5]), torch.tensor([2.0, -2, 2, -2])
    assert clipped_surrogate(ratio, advantage, 0.2).tolist() == pytest.approx([2.4, -3, 1, -1.6])
    value, old, target = torch.tensor([[1.0], [0.0], [2.0]])
    assert clipped_value_error(value, old, target, None).item() == 0.5
    assert clipped_value_error(value, old, target, 0.5).item() == 1.125


def test_advantages_are_standardised_over_real_steps_only():
    values = torch.tensor([[1.0, 7], [3, 7], [1e9, 7]])[:, None]
    mask = torch.tensor([[1, 1], [1, 1], [0, 1]]).bool()[:, None]
    assert standardize(values, mask)[:, 0].numpy() == pytest.approx(
        np.array([[-1, 0], [1, 0], [0, 0]]), abs=1e-5
    )


def test_running_statistics_equal_those_of_all_the_data():
    data = np.random.default_rng(0).normal([1e4, 0, 5], [1, 1e-5, 0], (300, 3)).astype(np.float32)
    standardizer = Standardizer((3,))
    for part in np.split(data, [1, 40]):
        standardizer.update(torch.tensor(part))
    exact = data.astype(np.float64)
    expected = (exact - exact.mean(0)) / np.where(exact.std(0) > 0, exact.std(0), 1)
    assert standardizer(torch.tensor(data)).numpy() == pytest.approx(expected, abs=2e-3)


def test_value_scale_reads_zero_at_first_and_then_follows_the_targets():
    scale = ValueNormalizer(1, 0.9)
    assert scale.denormalize(torch.tensor([5.0])).item() == pytest.approx(0, abs=1e-9)
    scale.update(torch.tensor([8.0, 12, 1e6]).view(3, 1, 1), torch.tensor([1, 1, 0]).bool().view(3, 1, 1))
    assert scale.normalize(torch.tensor([14.0])).item() == pytest.approx(2)


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
def test_optimiser_matches_torch_with_clipping(kind):
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.Flatten(), torch.nn.Linear(12, 1))
    theirs, x = copy.deepcopy(ours), torch.randn(5, 2, 3, 3).contiguous(memory_format=torch.channels_last)
    optimizer = Optimizer(ours.parameters(), 0.02, 0.1, kind)
    reference = (torch.optim.Adam if kind == "adam" else torch.optim.RMSprop)(
        theirs.parameters(), 0.01, eps=1e-5
    )
    for _ in range(4):
        optimizer.step(ours(x).square().sum(), rate_factor=0.5)
        reference.zero_grad()
        theirs(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.1)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=1e-4)


def test_a_non_finite_gradient_never_reaches_the_weights():
    weight = torch.nn.Parameter(torch.ones(1))
    with pytest.raises(RunError, match="not finite"):
        Optimizer([weight], 0.1, None).step((weight * float("inf")).sum())
    assert weight.item() == 1


def test_the_floor_pulls_only_on_legal_choices_that_are_under_it():
    logits = torch.tensor([[0.0, -100.0, -200.0, math.log(0.98), math.log(0.02)]], requires_grad=True)
    mask = torch.tensor([[True, True, False, True, True]])
    shortfall = floor_shortfall(logits, mask, (3, 2), 0.1)
    assert shortfall.item() == pytest.approx((math.log(0.05) + 100) / 2 + math.log(0.05 / 0.02) / 2)
    assert torch.autograd.grad(shortfall, logits)[0][0].tolist() == pytest.approx([0.5, -0.5, 0, 0.49, -0.49])
    assert floor_shortfall(logits[:, 3:], None, (2,), 0.03).item() == 0


def test_signalling_is_what_a_choice_tells_of_the_step():
    sure = torch.eye(3) * 100
    agents = [sure[[0, 1, 2, 0]], sure[[0, 0, 1, 2]], sure[[1, 1, 1, 0]], torch.zeros(4, 3)]
    counted = torch.tensor([True, True, True, False])[:, None, None].expand(4, 1, 4)
    told = signalling(torch.stack(agents, 1)[:, None], None, (3,), counted)
    assert told.tolist() == pytest.approx([math.log(3), math.log(3) - 2 / 3 * math.log(2), 0, 0], abs=1e-6)


@pytest.mark.parametrize("fused", [False, True])
def test_weight_decay_shrinks_the_named_weights_by_the_rate_of_the_step(fused):
    matrix, bias = (torch.nn.Parameter(torch.full((2,), 3.0)) for _ in range(2))
    optimizer = Optimizer([matrix, bias], 0.5, None, "adam", Backend(False, fused), 0.8, [matrix])
    optimizer.step(0 * (matrix + bias).sum(), rate_factor=0.25)
    assert matrix.tolist() == pytest.approx([2.714512] * 2) and bias.tolist() == [3, 3]  # 3 / e^0.1
