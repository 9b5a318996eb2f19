import numpy as np
import pytest
import torch

from ding_marl.rl.returns import closes_after, lambda_returns


def returns(reward, next_value, terminated=(), truncated=(), waiting=(), discount=0.9, trace=0.5):
    def flags(steps):
        return torch.tensor([t in steps for t in range(len(reward))])

    result = lambda_returns(
        torch.tensor(reward, dtype=torch.float32), torch.tensor(next_value, dtype=torch.float32),
        flags(terminated), flags(truncated), ~flags(waiting), discount, trace,
    )  # fmt: skip
    return result.value.tolist(), result.known.tolist()


def test_worked_example():
    # 3 + 0.9 * 30;  2 + 0.9 * (20 + 30) / 2;  1 + 0.9 * (10 + 24.5) / 2
    assert returns([1, 2, 3], [10, 20, 30])[0] == pytest.approx([16.525, 24.5, 30])


def test_termination_drops_the_bootstrap_and_truncation_keeps_it():
    assert returns([1, 100], [10, 0], terminated=[0])[0][0] == 1
    assert returns([1, 100], [10, 0], truncated=[0])[0][0] == pytest.approx(10)


def test_a_value_after_termination_is_never_read():
    assert returns([1], [float("nan")], terminated=[0])[0] == [1]


def test_rewards_while_waiting_go_to_the_last_decision():
    value, known = returns([0, 2, 0, -1], [99, 10, 99, 99], terminated=[3], waiting=[0, 2, 3], trace=0)
    assert (value[0], value[2]) == (pytest.approx(2 + 0.9 * 10), -1)
    assert all(known)


def test_a_decision_still_waiting_at_the_edge_is_unknown_and_is_not_traced_into():
    value, known = returns([1, 5, 5], [10, 99, 99], waiting=[1, 2], trace=1)
    assert known == [True, False, False]
    assert value[0] == pytest.approx(10)


@pytest.mark.parametrize("seed", range(10))
def test_equals_the_weighted_sum_of_n_step_returns(seed):
    rng = np.random.default_rng(seed)
    length, discount, trace = 9, 0.95, rng.random()
    reward, value = rng.normal(size=(2, length))
    terminated, truncated = (set(rng.choice(length, 2).tolist()) for _ in range(2))
    expected = []
    for start in range(length):
        end = min(t for t in [*terminated, *truncated, length - 1] if t >= start)
        n_step = [
            sum(discount ** (k - start) * reward[k] for k in range(start, t + 1))
            + (t not in terminated) * discount ** (t + 1 - start) * value[t]
            for t in range(start, end + 1)
        ]
        weights = [(1 - trace) * trace**n for n in range(len(n_step) - 1)] + [trace ** (len(n_step) - 1)]
        expected.append(np.dot(weights, n_step))
    assert returns(reward, value, terminated, truncated, (), discount, trace)[0] == pytest.approx(
        expected, abs=1e-5
    )


def test_burn_in_keeps_only_decisions_that_close_after_it():
    closes = torch.tensor([[1, 1], [1, 0], [1, 0], [1, 1]]).bool()[:, None]  # the second agent waits
    assert closes_after(closes, torch.tensor([2]))[:, 0].int().tolist() == [[0, 0], [0, 1], [1, 1], [1, 1]]
