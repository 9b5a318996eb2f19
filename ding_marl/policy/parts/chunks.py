"""Cutting a rollout into recurrent chunks, and those into minibatches."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_marl.data import Batch, tree
from ding_marl.model.team import team_input


def chunk(record: tree.Tree, length: int) -> tree.Tree:
    """[T, B, ...] as [L, M, ...]. The last chunks are padded with zeros, so flags there are False."""

    def cut(tensor: Tensor) -> Tensor:
        size = min(length, len(tensor))
        if padding := -len(tensor) % size:
            tensor = torch.cat([tensor, tensor.new_zeros(padding, *tensor.shape[1:])])
        return tensor.unflatten(0, (len(tensor) // size, size)).transpose(0, 1).flatten(1, 2)

    return tree.map_arrays(cut, record)


def chunk_starts(states: Tensor, length: int) -> Tensor:
    """[1, M, ...] the recurrent state before each chunk, from that before each step [T, B, ...]."""
    return states[::length].flatten(0, 1)[None]


def actor_chunks(rollout: Batch, obs: list[list[Tensor]], unroll_len: int, *per_step: Any) -> tuple[Any, ...]:
    """In chunks: the actors' inputs, starting states, masks and actions, then each of `per_step` [T, B, ...].

    `obs` is the rollout's observations, normalised.
    """
    observed = tree.index(rollout.observed._replace(obs=obs), slice(len(rollout.steps.done)))
    recurrent = rollout.memory.shape[-1]
    length = unroll_len if recurrent else 1
    joined = tree.index(rollout.joined(), slice(-1)) if recurrent else None
    inputs = team_input(observed.obs, observed.acts, observed.clock, recurrent, joined)
    rest = chunk((observed.mask, rollout.steps.action, *per_step), length)
    return chunk(inputs, length), chunk_starts(rollout.memory[:-1], length), *rest


def count_minibatches(steps: int, batch_size: int) -> int:
    return max(round(steps / batch_size), 1)


def minibatches(samples: tree.Tree, count: int, epochs: int, rng: np.random.Generator) -> Iterator[tree.Tree]:
    """In each epoch, the chunks shuffled into `count` parts, or one part for each if they are fewer."""
    first = tree.arrays(samples)[0]
    count = min(count, first.shape[1])
    if count == 1:
        yield from [samples] * epochs
        return
    selectors = tree.map_arrays(_selector, samples)
    for _ in range(epochs):
        for chosen in np.array_split(rng.permutation(first.shape[1]), count):
            yield tree.map_arrays(lambda select: select(chosen), selectors)  # noqa: B023


def _selector(tensor: Tensor) -> Callable[[np.ndarray], Tensor]:
    """What takes some chunks of `tensor` [L, M, ...]. On a CPU, NumPy does so in a third of the time."""
    if tensor.device.type != "cpu" or tensor.requires_grad:
        return lambda chosen: tensor.index_select(1, torch.from_numpy(chosen).to(tensor.device))
    array = tensor.contiguous().numpy()
    return lambda chosen: torch.from_numpy(array.take(chosen, 1))
