"""The replay, fed rollouts in which every observation names its own copy, episode and step."""

from collections import Counter

import numpy as np
import pytest
import torch

from ding_marl.data import Batch, Observed, Steps, tree
from ding_marl.data.replay import PrioritizedOptions, PrioritizedReplay, Replay, ReplayOptions
from ding_marl.policy.acting import to_device


def observed(names, period):
    """`names` is [..., (copy, episode, step)]. The one agent acts on every `period`-th step."""
    names = np.array(names, np.float32)
    clock = names[..., 2].astype(np.int32)
    return Observed(
        [[names[..., None, :]]],
        [None],
        [],
        np.ones((*clock.shape, 1), bool),
        clock[..., None] % period == 0,
        clock,
    )


def stream(lengths, rollout_len, count, period=1):
    """Rollouts in which copy b's episodes all last `lengths[b]` steps."""
    lengths = np.array(lengths)
    for first in range(0, count * rollout_len, rollout_len):
        time = np.arange(first, first + rollout_len + 1)[:, None]
        names = np.stack(np.broadcast_arrays(np.arange(len(lengths)), time // lengths, time % lengths), -1)
        done = names[1:, :, 2] == 0
        reward = names[:-1, :, 2].astype(np.float32)
        steps = Steps(
            [names[:-1, :, None, 2:]],
            reward[..., None],
            reward,
            np.zeros_like(done)[..., None],
            done[..., None],
            done,
            np.ones_like(done),
        )
        final = observed(names[:-1][done] + [0, 0, 1], period) if done.any() else None
        memory = (names[..., None, :] * (names[..., None, 2:] > 0)).astype(np.float32)
        yield Batch(observed(names, period), steps, memory, final=final)


def filled(lengths, rollout_len, count, chunk_len=50, period=1, kind=Replay, **options):
    batches = list(stream(lengths, rollout_len, count, period))
    replay = kind(kind.Options(**options), batches[0], chunk_len, np.random.SeedSequence(0))
    for batch in batches:
        replay.add(batch)
    return replay


def sequences(batch):
    """Each sample as (copy, episode, first step, steps, burn-in), having checked that it is whole."""
    found = []
    for b, length in enumerate(batch.steps.valid.sum(0).tolist()):
        names = batch.observed.obs[0][0][: length + 1, b, 0].astype(int)
        copy, episode, first = names[0].tolist()
        assert names.tolist() == [[copy, episode, first + t] for t in range(length + 1)]
        assert batch.steps.team_reward[:length, b].tolist() == list(range(first, first + length))
        assert batch.memory[0, b, 0].tolist() == ([copy, episode, first] if first else [0, 0, 0])
        found.append((copy, episode, first, length, int(batch.burn_in[b])))
    return found


@pytest.mark.parametrize("rollout_len", [1, 2, 5, 10])
def test_episodes_are_whole_and_end_with_their_true_final_observation(rollout_len):
    replay = filled([3, 5], rollout_len, 10 // rollout_len)
    assert set(sequences(replay.sample(200, 0))) == {(0, e, 0, 3, 0) for e in range(3)} | {
        (1, e, 0, 5, 0) for e in range(2)
    }


@pytest.mark.parametrize("rollout_len", [1, 4, 12])
def test_long_and_endless_episodes_are_cut_into_chunks_with_burn_in(rollout_len):
    replay = filled([10, 10**6], rollout_len, 12 // rollout_len, chunk_len=4, burn_in=2)
    finite, endless = [(0, 4, 0), (2, 6, 2), (6, 4, 2)], [(0, 4, 0), (2, 6, 2), (6, 6, 2)]
    assert set(sequences(replay.sample(200, 0))) == {(0, 0, *chunk) for chunk in finite} | {
        (1, 0, *chunk) for chunk in endless
    }


def test_a_chunk_reaches_back_to_the_decision_that_the_last_one_left_open():
    replay = filled([10**6], 2, 6, chunk_len=4, period=5, burn_in=0)
    assert {chunk[2:] for chunk in sequences(replay.sample(100, 0))} == {(0, 4, 0), (0, 8, 4), (5, 7, 3)}


@pytest.mark.parametrize("seed", range(10))
def test_a_full_replay_forgets_the_oldest_and_tears_nothing(seed):
    rng = np.random.default_rng(seed)
    lengths, rollout_len = rng.integers(1, 20, 3), int(rng.integers(1, 60))
    replay = filled(
        lengths, rollout_len, 600 // rollout_len, int(rng.integers(1, 9)), replay_buffer_size=40, burn_in=3
    )
    times = [
        episode * lengths[copy] + first for copy, episode, first, _, _ in sequences(replay.sample(300, 0))
    ]
    assert min(times) > 600 // rollout_len * rollout_len - 70


def test_priorities_set_the_draws_and_weights_undo_them():
    replay = filled([2, 2], 2, 1, kind=PrioritizedReplay, alpha=0.5, beta=0.5, anneal_step=100)
    replay.report(torch.tensor([9.0 if copy else 1.0 for copy, *_ in sequences(replay.sample(50, 0))]))
    for env_step, weight in ((0, 3**-0.5), (100, 1 / 3)):
        batch = replay.sample(4000, env_step)
        copies = np.array([copy for copy, *_ in sequences(batch)])
        assert Counter(copies.tolist())[1] / 4000 == pytest.approx(0.75, abs=0.025)
        assert batch.weight == pytest.approx(np.where(copies, weight, 1), rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "options"), [(Replay, ReplayOptions), (PrioritizedReplay, PrioritizedOptions)]
)
def test_the_stated_size_is_what_is_allocated(kind, options):
    replay = kind(options(replay_buffer_size=5000), next(stream([3], 2, 1)), 10, np.random.SeedSequence(0))
    store = replay._store
    held = [*tree.arrays(store.rows), store.memories, *store.items.values()]
    assert 0.7 * replay.nbytes <= sum(array.nbytes for array in held) <= replay.nbytes


@pytest.mark.parametrize("device", ["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def test_a_replay_kept_as_tensors_gives_the_same_samples(device):
    batches = list(stream([3, 20], 7, 20))
    plain, placed, resumed = (
        Replay(ReplayOptions(replay_buffer_size=50), batches[0], 4, np.random.SeedSequence(0))
        for _ in range(3)
    )
    for replay in (placed, resumed):
        replay.keep_on(lambda record: to_device(record, torch.device(device)))
    for batch in batches:
        plain.add(batch)
        placed.add(batch)
    resumed.load_state_dict(plain.state_dict())
    expected = tree.arrays(plain.sample(30, 0))
    for replay in (placed, resumed):
        np.testing.assert_equal(
            [tensor.cpu().numpy() for tensor in tree.arrays(replay.sample(30, 0))], expected
        )
