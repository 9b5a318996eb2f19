"""A slow copy of a network, for the targets that it learns from."""

import copy
from typing import Generic, Self, TypeVar

import torch
from pydantic import model_validator
from torch import Tensor, nn

from ding_marl.config import Options, option
from ding_marl.model.torch_private import lerp_each

Module = TypeVar("Module", bound=nn.Module)


class TargetOptions(Options):
    """Keys of `policy.learn`."""

    target_update_theta: float = option(
        0.05, "How far the target moves to the online network after each update.", gt=0, le=1
    )
    target_update_steps: int | None = option(
        None,
        "In place of `target_update_theta`: copy the network whole every so many environment steps.",
        ge=1,
    )

    @model_validator(mode="after")
    def _one_target_update(self) -> Self:
        if self.target_update_steps is not None:
            self.refuse_unused("target_update_steps is set", "target_update_theta")
        return self


class Target(Generic[Module]):
    """Made by `Policy.add_target`."""

    def __init__(self, online: Module, options: TargetOptions) -> None:
        self.network = copy.deepcopy(online).requires_grad_(False)
        self.copied_at = 0
        self._online, self._options = online, options
        self._tensors: list[list[Tensor]] = []  # listed at the first update, once they are on their device

    @torch.no_grad()
    def update(self, env_step: int) -> None:
        """Call after each gradient step."""
        share, interval = self._options.target_update_theta, self._options.target_update_steps
        if interval is not None:
            if env_step - self.copied_at < interval:
                return
            share, self.copied_at = 1.0, env_step
        self._tensors = self._tensors or [
            [*each.parameters(), *(buffer for buffer in each.buffers() if buffer.dtype == torch.float32)]
            for each in (self.network, self._online)
        ]
        lerp_each(self._tensors[0], self._tensors[1], share)
