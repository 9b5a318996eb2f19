"""A critic for any family, in which the agents attend to each other."""

import torch
from torch import nn

from ding_marl.model import TeamNetwork
from ding_marl.registry import MODEL_REGISTRY


@MODEL_REGISTRY.register("attentive")
class Attentive(TeamNetwork):
    def __init__(self, spec, role, width=32):
        super().__init__()
        (group,) = spec.groups
        self.embed = nn.Linear(group.observation.size + role.action_size + group.size, width)
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, inputs, hidden):
        own = inputs.obs[0][0]  # [T, B, n, D]
        parts = [own, torch.eye(own.shape[2], device=own.device)]
        if inputs.action is not None:  # the policy values the joint action
            parts.append(inputs.action[:, :, None])
        tokens = self.embed(torch.cat([part.expand(*own.shape[:3], -1) for part in parts], -1)).relu()
        heard = nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)
        return [self.head(torch.cat([tokens, heard], -1))], None  # each agent's estimate of the value
