"""One gradient step, with clipping and a guard against non-finite gradients."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from ding_marl.errors import RunError


class Optimizer:
    """Adam or RMSprop. It calls PyTorch's functions, since its optimiser classes take seconds to import."""

    def __init__(
        self, parameters: Iterable[nn.Parameter], learning_rate: float, clip: float | None, kind: str = "adam"
    ) -> None:
        self.parameters: list[Tensor] = [parameter for parameter in parameters if parameter.requires_grad]
        self._learning_rate, self._clip, self._kind = learning_rate, clip, kind
        self._state = {
            "mean": [torch.zeros_like(parameter) for parameter in self.parameters if kind == "adam"],
            "square": [torch.zeros_like(parameter) for parameter in self.parameters],
            "steps": [torch.zeros((), device=parameter.device) for parameter in self.parameters],
        }

    def step(self, loss: Tensor, rate_factor: float = 1.0) -> float:
        """Descend `loss`, and return the gradient's norm before clipping."""
        if not self.parameters:  # a frozen partner or critic
            return 0.0
        gradients = [
            # The fused step pairs elements by their place in memory, so the layouts must agree.
            gradient
            if gradient.stride() == parameter.stride()
            else torch.empty_like(parameter).copy_(gradient)
            for parameter, gradient in zip(
                self.parameters, torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            )
        ]
        norm = float(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))))
        if not math.isfinite(norm):
            raise RunError(
                f"The gradient is not finite (the loss is {float(loss.detach())}), so the weights were left "
                "as they were. Lower the learning rate, or check a model of your own."
            )
        if self._clip is not None and norm > self._clip:
            gradients = list(torch._foreach_mul(gradients, self._clip / norm))
        mean, square, steps = self._state.values()
        shared: Any = dict(lr=self._learning_rate * rate_factor, eps=1e-5, weight_decay=0.0, maximize=False)
        with torch.no_grad():
            if self._kind == "adam":
                shared |= dict(fused=True, amsgrad=False, beta1=0.9, beta2=0.999)
                adam(self.parameters, gradients, mean, square, [], steps, **shared)
            else:
                shared |= dict(foreach=True, alpha=0.99, momentum=0.0, centered=False)
                rmsprop(self.parameters, gradients, square, [], [], steps, **shared)
        return norm

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensors in self._state.items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(torch.as_tensor(saved))
