"""Agents that talk: each hears the sum of the others' messages, and pays a little for speaking."""

import torch
from torch import nn

from ding_marl.model import TeamNetwork, WithLosses
from ding_marl.registry import MODEL_REGISTRY


@MODEL_REGISTRY.register("talking")
class Talking(TeamNetwork):
    def __init__(self, spec, message_size=8, cost=0.01):
        super().__init__()
        (group,), self.cost = spec.groups, cost
        size = group.observation.size
        self.speak = nn.Linear(size, message_size)
        self.decide = nn.Sequential(
            nn.Linear(size + message_size, 32), nn.Tanh(), nn.Linear(32, group.action.choices)
        )

    def forward(self, inputs, hidden):
        own = inputs.obs[0][0]  # the first group's vectors, [T, B, n, D]
        said = self.speak(own) * inputs.acts[..., None]
        heard = said.sum(2, keepdim=True) - said
        outputs = [self.decide(torch.cat([own, heard], -1))]
        return WithLosses((outputs, None), {"speech": self.cost * said.square().mean()})
