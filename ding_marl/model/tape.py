"""Playing an update again from a tape of its tensor operations.

On small networks most of an update's time goes on Python, autograd and allocation. A tape holds the
operations of one call, backward pass included, and the tensors that they wrote. Playing it runs the same
operations on the same memory, so the result is the same to the last bit.

A tape holds no Python. A branch on a tensor's value is checked each time, and leads to another tape; any
other work in Python must go through `each_time` or `fresh`.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_marl.data.meter import Meter

recorder: ContextVar[Any] = ContextVar("the tape recorder", default=None)
_descended: ContextVar[frozenset[int] | None] = ContextVar("ids of the weights being stepped", default=None)


class Diverged(Exception):
    """The tensors lead down another branch than the tape's. Nothing has been changed yet."""


def each_time(job: Callable[[], object], changes_state: bool = True) -> None:
    """Run `job` now, and at this point of each playing of a tape."""
    if (taping := recorder.get()) is None:
        job()
    else:
        taping.add_job(job, changes_state)


def fresh(make: Callable[[], Any], device: torch.device, changes_state: bool = False) -> Tensor:
    """A float32 tensor of the number or array that `make` gives each time."""
    if (taping := recorder.get()) is None:
        return torch.as_tensor(make(), dtype=torch.float32, device=device)
    held: list[np.ndarray] = []

    def fill() -> None:
        if held:
            held[0][...] = make()
        else:
            held.append(np.array(make(), np.float32))

    taping.add_job(fill, changes_state)
    return taping.adopt(held[0])


def as_array(tensor: Tensor) -> np.ndarray:
    """A contiguous array of `tensor`, for a job of `each_time` to read."""
    tensor = tensor.detach().contiguous()
    return tensor.numpy() if (taping := recorder.get()) is None else taping.lend(tensor)


def as_tensor(array: np.ndarray) -> Tensor:
    """For an array that a job of `each_time` fills."""
    return torch.from_numpy(array) if (taping := recorder.get()) is None else taping.adopt(array)


def workspace(rows: int, floats: int) -> np.ndarray:
    """Unfilled float32, for jobs that are done with it when the call ends. A function's tapes share it."""
    if (taping := recorder.get()) is None:
        return np.empty((rows, floats), np.float32)
    return taping.workspace(rows * floats).reshape(rows, floats)


class TapedMeter(Meter):
    def add(self, /, **metrics: Any) -> None:
        if recorder.get() is None:
            super().add(**metrics)
        else:
            kept = {
                name: each.detach() if isinstance(each, Tensor) else each for name, each in metrics.items()
            }
            each_time(lambda: Meter.add(self, **kept))


@contextlib.contextmanager
def descending(ids: frozenset[int]) -> Iterator[None]:
    """Around a backward pass that wants the gradients of these weights alone."""
    token = _descended.set(ids)
    try:
        yield
    finally:
        _descended.reset(token)


def is_any_descended(weights: Iterable[Tensor]) -> bool:
    """Autograd does not tell a function of ours which of its gradients will be used."""
    ids = _descended.get()
    return ids is None or not ids.isdisjoint(map(id, weights))
