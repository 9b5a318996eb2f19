"""Losses that a user's model or mixer returns beside its output.

Within `collecting_losses` they wait, out of the way of every policy's code, until the optimiser of that
module takes a step. Outside it they are dropped.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.data.meter import Meter
from ding_marl.errors import RunError


class WithLosses(NamedTuple):
    """Return this from a model or mixer in place of its output, to add named scalars to the loss."""

    output: Any
    losses: Mapping[str, Tensor]


class _Scope(NamedTuple):
    waiting: dict[object, tuple[nn.Module, Mapping[str, Tensor]]]  # an entry for each call
    meter: Meter


_scope: ContextVar[_Scope | None] = ContextVar("auxiliary losses", default=None)


@contextlib.contextmanager
def collecting_losses(meter: Meter | None = None) -> Iterator[None]:
    """Losses that are descended go to `meter`, by default the enclosing scope's. The rest end with it."""
    outer = _scope.get()
    token = _scope.set(_Scope({}, meter or (outer.meter if outer else Meter())))
    try:
        yield
    finally:
        _scope.reset(token)


def set_aside_losses(module: nn.Module, result: Any) -> Any:
    """The plain output in what `module` returned."""
    if not isinstance(result, WithLosses):
        return result
    if not isinstance(result.losses, Mapping) or not all(
        isinstance(name, str) and isinstance(loss, Tensor) and loss.ndim == 0
        for name, loss in result.losses.items()
    ):
        raise RunError(
            f"The losses of {type(module).__name__} must be a dict from names to tensors with no axes. "
            "Take each one's .mean()."
        )
    scope = None if torch.compiler.is_compiling() else _scope.get()
    if scope and any(loss.requires_grad for loss in result.losses.values()):
        scope.waiting[object()] = module, result.losses
    return result.output


def take_losses(parameters: Iterable[Tensor]) -> list[Tensor]:
    """The waiting losses of the modules that hold any of `parameters`, each a mean over its calls."""
    scope = _scope.get()
    if not scope or not scope.waiting:
        return []
    own, taken = set(parameters), defaultdict(list)
    for call, (module, losses) in list(scope.waiting.items()):
        if not own.isdisjoint(module.parameters()):
            del scope.waiting[call]
            for name, loss in losses.items():
                taken[f"auxiliary/{name}"].append(loss)
    means = {name: torch.stack(losses).mean() for name, losses in taken.items()}
    scope.meter.add(**means)
    return list(means.values())
