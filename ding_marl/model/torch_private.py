"""The private functions of PyTorch that save time on small networks, each with a twin in public terms.

Any release may remove or change one, so each is tried against its twin before its first use.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_marl.errors import notice

ADAM_EPSILON = 1e-5
ADAM_BETAS = _BETA1, _BETA2 = 0.9, 0.999
InPlace = Callable[..., Any]


def _or_faster(name: str, private: InPlace, example: Callable[..., Any]) -> Callable[[InPlace], InPlace]:
    """`example` makes arguments out of four vectors, which both functions must change alike."""

    def decorate(public: InPlace) -> InPlace:
        return lambda *arguments: _working(name, private, public, example)(*arguments)

    return decorate


@functools.cache
def _working(name: str, private: InPlace, public: InPlace, example: Callable[..., Any]) -> InPlace:
    def outcome(function: InPlace) -> Tensor:
        vectors = torch.linspace(1, 2, 12, dtype=torch.float32, device="cpu").view(4, 3)
        function(*example(*vectors))
        return vectors

    try:
        if torch.allclose(outcome(private), outcome(public)):
            return private
        fault = "it gives other numbers"
    except Exception as error:
        fault = f"{type(error).__name__}: {str(error)[:100]}"
    _note_change(name, fault)
    return public


@functools.cache
def _note_change(name: str, fault: str) -> None:
    notice(f"PyTorch {torch.__version__} has changed its {name} ({fault}), so a slower way is used.")


@_or_faster("_foreach_copy_", lambda *each: torch._foreach_copy_(*each), lambda a, b, c, d: ([a, b], [c, d]))
def copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources):
        target.copy_(source)


@_or_faster("_foreach_add_", lambda *each: torch._foreach_add_(*each), lambda a, b, c, d: ([a, b], [c, d]))
def add_each(targets: Sequence[Tensor], changes: Sequence[Tensor]) -> None:
    for target, change in zip(targets, changes):
        target.add_(change)


@_or_faster(
    "_foreach_lerp_", lambda *each: torch._foreach_lerp_(*each), lambda a, b, c, d: ([a, b], [c, d], 0.3)
)
def lerp_each(targets: Sequence[Tensor], ends: Sequence[Tensor], share: float) -> None:
    for target, end in zip(targets, ends):
        target.lerp_(end, share)


def _fused_adam(
    weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, steps: Tensor, rate: float
) -> None:
    settings: Any = dict(beta1=_BETA1, beta2=_BETA2, weight_decay=0.0, amsgrad=False, maximize=False)
    torch._fused_adam_(
        [weights], [gradient], [mean], [square], [], [steps], lr=rate, eps=ADAM_EPSILON, **settings
    )


@_or_faster("_fused_adam_", _fused_adam, lambda *four: (*four, four[0].new_tensor(3), 10.0))
def adam(weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, steps: Tensor, rate: float) -> None:
    """One step, which `steps` already counts."""
    mean.lerp_(gradient, 1 - _BETA1)
    square.lerp_(gradient.square(), 1 - _BETA2)
    deviation = (square / (1 - _BETA2 ** float(steps))).sqrt()
    weights.addcdiv_(mean, deviation + ADAM_EPSILON, value=-rate / (1 - _BETA1 ** float(steps)))


def may_have_hooks(module: nn.Module) -> bool:
    """No public call lists a module's hooks."""
    try:
        return bool(module._forward_hooks or module._forward_pre_hooks)
    except AttributeError:
        _note_change("Module._forward_hooks", "it is gone")
        return True
