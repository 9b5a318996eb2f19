"""One gradient step, with clipping and a guard against non-finite gradients."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.data import tree
from ding_marl.errors import RunError
from ding_marl.model.auxiliary import take_losses
from ding_marl.model.backend import Backend
from ding_marl.model.tape import as_tensor, descending, each_time, recorder
from ding_marl.model.torch_private import adam, add_each, copy_each

_RMSPROP_EPSILON, _RMSPROP_DECAY = 1e-5, 0.99


class Optimizer:
    """Adam or RMSprop, on one flat vector.

    PyTorch's optimiser classes take seconds to import, and on small networks most of their step goes on
    handling the tensors one by one.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: float,
        clip: float | None,
        kind: str = "adam",
        backend: Backend | None = None,
        weight_decay: float = 0.0,
        decayed: Iterable[Tensor] = (),
    ) -> None:
        """After each step, the `decayed` parameters shrink by the factor exp(-rate * `weight_decay`)."""
        self._weight_decay, self._decayed = weight_decay, [each for each in decayed if each.requires_grad]
        self.parameters: list[Tensor] = [parameter for parameter in parameters if parameter.requires_grad]
        self._learning_rate, self._clip, self._kind = learning_rate, clip, kind
        sizes = [parameter.numel() for parameter in self.parameters]
        device = self.parameters[0].device if self.parameters else None
        self._flat = [torch.zeros(sum(sizes), device=device) for _ in range(4)]
        self._steps = torch.zeros((), device=device)
        self._gradients, self._changes, mean, square = (
            [part.view_as(parameter) for part, parameter in zip(flat.split(sizes or 1), self.parameters)]
            for flat in self._flat
        )
        self._state = {"mean": mean * (kind == "adam"), "square": square, "steps": [self._steps] * len(sizes)}
        self._faster = None
        if backend is not None and kind == "adam":
            self._faster = backend.adam(self.parameters, self._flat[2], self._flat[3], self._steps)

    def step(self, loss: Tensor, rate_factor: float | Callable[[], float] = 1.0) -> Any:
        """Descend `loss`, and return the gradient's norm before clipping: a float, or on a tape a tensor."""
        if not self.parameters:  # a frozen partner or critic
            return 0.0
        loss = sum(take_losses(self.parameters), loss)
        with descending(frozenset(map(id, self.parameters))):
            gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        faster = None if self._faster is None else self._faster(gradients, self._clip)
        loss, norm = loss.detach(), np.zeros(())

        def apply() -> None:
            rate = self._learning_rate * (rate_factor() if callable(rate_factor) else rate_factor)
            found = None if faster is None else faster(rate)
            norm[...] = found = self._apply(gradients, rate) if found is None else found
            if not math.isfinite(found):
                raise RunError(
                    f"The gradient is not finite (the loss is {float(loss)}), so the weights were left "
                    "as they were. Lower the learning rate, or check a model of your own."
                )
            for each in self._decayed:
                each.detach().mul_(math.exp(-rate * self._weight_decay))

        each_time(apply)
        return float(norm) if recorder.get() is None else as_tensor(norm)

    def _apply(self, gradients: Sequence[Tensor], rate: float) -> float:
        gradient, change, mean, square = self._flat
        copy_each(self._gradients, gradients)
        norm = float(torch.linalg.vector_norm(gradient))
        if not math.isfinite(norm):
            return norm
        if self._clip is not None and norm > self._clip:
            gradient.mul_(self._clip / norm)
        self._steps.add_(1)
        change.zero_()
        if self._kind == "adam":
            adam(change, gradient, mean, square, self._steps, rate)
        else:
            square.lerp_(gradient.square(), 1 - _RMSPROP_DECAY)
            change.addcdiv_(gradient, square.sqrt().add_(_RMSPROP_EPSILON), value=-rate)
        with torch.no_grad():
            add_each(self.parameters, self._changes)
        return norm

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensors in self._state.items():
            tree.restore(tensors, [torch.as_tensor(saved) for saved in state[name]])
