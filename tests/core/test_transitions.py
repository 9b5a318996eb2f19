"""Transition replay and n-step returns, on rollouts whose observations name their copy, episode and step."""

from collections import Counter

import numpy as np
import pytest
import torch

from ding_marl.data import tree
from ding_marl.data.replay import PrioritizedReplay, Replay, ReplayOptions, samples_of
from ding_marl.data.sum_tree import SumTree
from ding_marl.data.transition_store import TransitionSpec
from ding_marl.policy.acting import to_device
from ding_marl.rl.returns import n_step_returns
from tests.core.test_replay import filled, sequences, stream


@pytest.mark.parametrize("rollout_len", [1, 2, 7, 14])
@pytest.mark.parametrize("nstep", [1, 3])
def test_every_step_is_drawn_equally_with_the_steps_that_follow_it(rollout_len, nstep):
    """The last episodes are still running, and their newest steps reach only as far as is known."""
    lengths = [3, 5, 10**6]
    found = Counter(
        sequences(filled(lengths, rollout_len, 14 // rollout_len, TransitionSpec(nstep)).sample(4200, 0))
    )
    assert set(found) == {
        (copy, t // length, t % length, min(nstep, length - t % length, 14 - t), 0)
        for copy, length in enumerate(lengths)
        for t in range(14)
    }
    assert 60 < min(found.values()) < max(found.values()) < 140


@pytest.mark.parametrize("rollout_len", [1, 4, 12])
def test_a_chunk_has_its_burn_in_before_it_and_its_returns_after_it(rollout_len):
    replay = filled([10], rollout_len, 12 // rollout_len, TransitionSpec(2, 4), burn_in=3)
    batch = replay.sample(300, 0)
    assert len(batch.weight) == 100  # 12 steps are in 4 chunks
    # The first is followed as far as the longest sample needs.
    assert set(sequences(batch)) == {(0, 0, 0, 8, 0), (0, 0, 1, 8, 3), (0, 0, 5, 5, 3), (0, 1, 0, 2, 0)}


def test_steps_on_which_nobody_acts_are_passed_through_and_not_drawn():
    replay = filled([11], 2, 6, TransitionSpec(2), period=3)
    assert {sample[1:4] for sample in sequences(replay.sample(100, 0))} == {
        *[(0, 0, 6), (0, 3, 6), (0, 6, 5), (0, 9, 2)],
        (1, 0, 1),
    }


def test_an_episode_that_a_restart_abandons_is_not_joined_to_the_next():
    replay = filled([10], 4, 1, TransitionSpec(3))
    replay.add(next(stream([10], 2, 1)))
    assert {sample[2:4] for sample in sequences(replay.sample(200, 0))} == {
        *[(0, 3), (1, 3), (2, 2), (3, 1)],
        *[(0, 2), (1, 1)],
    }


@pytest.mark.parametrize("item", [TransitionSpec(), TransitionSpec(6), TransitionSpec(3, 4), 5])
@pytest.mark.parametrize(("count", "size"), [(30, 1), (30, 3), (5, 7000)])
def test_batches_drawn_ahead_are_those_drawn_in_turn(item, count, size):
    """Small batches differ in length, and large ones are drawn in several goes."""
    ahead, in_turn = (filled([2, 9, 13], 7, 6, item, period=2) for _ in range(2))
    np.testing.assert_equal(
        [tree.arrays(batch) for batch in samples_of(ahead, count, size, 0)],
        [tree.arrays(in_turn.sample(size, 0)) for _ in range(count)],
    )
    assert ahead.state_dict()["rng"] == in_turn.state_dict()["rng"]


def test_batches_drawn_ahead_follow_a_replay_that_is_added_to_meanwhile():
    first, *later = stream([4], 20, 4)
    replay = Replay(ReplayOptions(replay_buffer_size=20), first, TransitionSpec(3), np.random.SeedSequence(0))
    replay.add(first)
    for number, batch in enumerate(samples_of(replay, 3, 200, 0)):
        assert max(episode for _, episode, *_ in sequences(batch)) == 5 * number + 4
        replay.add(later[number])
    assert number == 2


def test_each_prioritized_batch_follows_the_errors_of_the_one_before():
    replay = filled([10], 10, 1, TransitionSpec(), kind=PrioritizedReplay, alpha=1.0)
    batches = samples_of(replay, 2, 200, 0)
    times = torch.tensor([first for _, _, first, *_ in sequences(next(batches))])
    replay.report(1e6 * (times == 3))
    assert len(times.unique()) == 10
    assert {first for _, _, first, *_ in sequences(next(batches))} == {3}


def test_a_copy_that_idles_after_its_episode_adds_nothing():
    rollout = next(stream([2, 5], 5, 1))
    rollout.steps.valid[2:, 0] = rollout.steps.done[2:, 0] = False
    rollout = rollout._replace(final=tree.index(rollout.final, [0, 2]))
    replay = Replay(ReplayOptions(), rollout, TransitionSpec(9), np.random.SeedSequence(0))
    replay.add(rollout)
    assert set(sequences(replay.sample(200, 0))) == {
        (copy, 0, t, length - t, 0) for copy, length in enumerate([2, 5]) for t in range(length)
    }


@pytest.mark.parametrize("kind", [Replay, PrioritizedReplay])
@pytest.mark.parametrize("seed", range(8))
def test_a_full_replay_forgets_the_oldest_and_tears_nothing(seed, kind):
    rng = np.random.default_rng(seed)
    lengths, rollout_len = rng.integers(1, 20, 3), int(rng.integers(1, 60))
    wanted = TransitionSpec(int(rng.integers(1, 6)), [None, 4][seed % 2])
    replay = filled(lengths, rollout_len, 300 // rollout_len, wanted, kind=kind, replay_buffer_size=40)
    times = [episode * lengths[copy] + first for copy, episode, first, *_ in sequences(replay.sample(300, 0))]
    assert min(times) >= 300 // rollout_len * rollout_len - 20
    assert len(set(times)) > 2


@pytest.mark.parametrize("device", ["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
@pytest.mark.parametrize("kind", [Replay, PrioritizedReplay])
def test_a_resumed_replay_kept_as_tensors_gives_the_same_samples(kind, device):
    *early, last = stream([3, 20], 7, 12)
    plain, resumed = (
        kind(kind.Options(replay_buffer_size=50), last, TransitionSpec(3, 4), np.random.SeedSequence(seed))
        for seed in range(2)
    )
    for rollout in early:
        plain.add(rollout)
        plain.report(torch.rand(len(plain.sample(8, 0).weight)))
    resumed.keep_on(lambda record: to_device(record, torch.device(device)))
    resumed.load_state_dict(plain.state_dict())
    plain.add(last)
    resumed.add(last)
    np.testing.assert_equal(
        [tensor.cpu().numpy() for tensor in tree.arrays(resumed.sample(90, 0))],
        tree.arrays(plain.sample(90, 0)),
    )
    store = plain._store
    held = [*tree.arrays(store.rows), store.memories, *store.links.values(), *store.items.values()]
    assert 0.8 * plain.nbytes <= sum(array.nbytes for array in held) <= plain.nbytes


@pytest.mark.parametrize("size", [1, 16, 17, 5000])
def test_the_sum_tree_agrees_with_a_running_sum(size):
    rng = np.random.default_rng(size)
    weights, sums = rng.random(size), SumTree(size)
    sums.set(np.arange(size), weights)
    dropped = rng.integers(size, size=size // 2)
    weights[dropped] = 0
    sums.set(dropped, 0.0)
    masses = rng.random(500) * weights.sum()
    assert sums.find(masses).tolist() == weights.cumsum().searchsorted(masses, "right").tolist()
    assert sums.before(size // 2) == pytest.approx(weights[: size // 2].sum())
    assert (weights[sums.find(np.array([0, sums.total, 2 * sums.total]))] > 0).all()


@pytest.mark.parametrize(
    ("start", "nstep", "terminated", "valid", "decides", "expected"),
    [
        (0, 1, "0000", "1111", "11111", (1, 0.5, 1, True)),
        (1, 2, "0000", "1111", "11111", (10 + 50, 0.25, 3, True)),
        (0, 3, "0001", "1111", "11110", (1 + 5 + 25, 0.125, 3, True)),
        (2, 3, "0001", "1111", "11110", (100 + 500, 0, 4, True)),
        (0, 3, "0000", "1100", "11111", (1 + 5, 0.25, 2, True)),
        (0, 1, "0000", "1111", "10011", (111, 0.5, 3, True)),
        (0, 2, "0001", "1111", "10100", (11 + 550, 0, 4, True)),
        (0, 1, "0000", "1111", "10000", (1111, 0.5, 4, False)),
    ],
    ids=[
        "one",
        "two",
        "just_before_the_end",
        "terminated",
        "truncated",
        "waits",
        "waits_to_the_end",
        "still_waits",
    ],
)
def test_n_step_returns(start, nstep, terminated, valid, decides, expected):
    flags = (torch.tensor([[flag == "1"] for flag in column]) for column in (terminated, valid, decides))
    returns = n_step_returns(
        torch.tensor([[1.0], [10], [100], [1000]]), *flags, torch.tensor([start]), 0.5, nstep
    )
    assert tuple(each.item() for each in returns) == expected
