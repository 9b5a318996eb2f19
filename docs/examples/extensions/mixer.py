"""A sum with positive weights from the state, which an auxiliary loss keeps near 1."""

from torch import nn

from ding_marl.model import WithLosses
from ding_marl.registry import MIXER_REGISTRY


@MIXER_REGISTRY.register("weighted_sum")
class WeightedSum(nn.Module):
    def __init__(self, agent_num, state_size, pull=0.01):
        super().__init__()
        self.weights, self.bias, self.pull = nn.Linear(state_size, agent_num), nn.Linear(state_size, 1), pull

    def forward(self, q, state):  # [T, B, N] and [T, B, S] to [T, B]
        log_weights = self.weights(state)
        value = (q * log_weights.exp()).sum(-1) + self.bias(state).squeeze(-1)
        return WithLosses(value, {"unevenness": self.pull * log_weights.square().mean()})
