"""Losses that a user's model or mixer returns beside its output.

They wait here, out of the way of every policy's code, until the optimiser of that module takes a step.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.errors import RunError


class WithLosses(NamedTuple):
    """Return this from a model or mixer in place of its output, to add named scalars to the loss."""

    output: Any
    losses: Mapping[str, Tensor]


class _Waiting(threading.local):
    def __init__(self) -> None:
        self.calls: list[tuple[nn.Module, Mapping[str, Tensor]]] = []


_waiting = _Waiting()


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
    if any(loss.requires_grad for loss in result.losses.values()) and not torch.compiler.is_compiling():
        _waiting.calls.append((module, result.losses))
    return result.output


def take_losses(parameters: Iterable[Tensor] | None = None) -> dict[str, Tensor]:
    """The waiting losses of the modules that hold any of `parameters`, or of all; each a mean over calls."""
    if not _waiting.calls:
        return {}
    own = None if parameters is None else set(parameters)
    calls, _waiting.calls = _waiting.calls, []
    taken = defaultdict(list)
    for module, losses in calls:
        if own is None or not own.isdisjoint(module.parameters()):
            for name, loss in losses.items():
                taken[name].append(loss)
        else:
            _waiting.calls.append((module, losses))
    return {name: torch.stack(losses).mean() for name, losses in taken.items()}
