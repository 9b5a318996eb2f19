"""One gradient step, with clipping and a guard against non-finite gradients."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ding_marl.errors import RunError


class Optimizer:
    def __init__(
        self, parameters: Iterable[nn.Parameter], learning_rate: float, clip: float | None, kind: str = "adam"
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._learning_rate, self._clip = learning_rate, clip
        if kind == "adam":
            self._inner: torch.optim.Optimizer = torch.optim.Adam(
                self.parameters, learning_rate, eps=1e-5, fused=True
            )
        else:
            self._inner = torch.optim.RMSprop(self.parameters, learning_rate, alpha=0.99, eps=1e-5)

    def step(self, loss: Tensor, rate_factor: float = 1.0) -> float:
        """Descend `loss`, and return the gradient's norm before clipping."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = float(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))))
        if not math.isfinite(norm):
            raise RunError(
                f"The gradient is not finite (the loss is {float(loss.detach())}), so the weights were left as they "
                "were. Lower the learning rate, or check a model of your own."
            )
        if self._clip is not None and norm > self._clip:
            torch._foreach_mul_(gradients, self._clip / norm)
        self._inner.param_groups[0]["lr"] = self._learning_rate * rate_factor
        self._inner.step()
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {str(number): state for number, state in self._inner.state_dict()["state"].items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        groups = self._inner.state_dict()["param_groups"]
        self._inner.load_state_dict(
            {"state": {int(number): each for number, each in state.items()}, "param_groups": groups}
        )
