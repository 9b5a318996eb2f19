"""Curiosity about observations that an autoencoder cannot yet rebuild."""

from torch import nn

from ding_marl.registry import REWARD_MODEL_REGISTRY
from ding_marl.reward_model import CuriosityOptions, Surprise


@REWARD_MODEL_REGISTRY.register("autoencoder")
class Autoencoder(nn.Module):
    Options = CuriosityOptions

    def __init__(self, inputs, actions, options):
        super().__init__()
        code = options.feature_dim
        self.rebuild = nn.Sequential(
            nn.Linear(inputs.vector, code), nn.Tanh(), nn.Linear(code, inputs.vector)
        )

    def forward(self, obs, actions, acted, next_obs):
        vector = next_obs[0]  # [R, D]; any images follow it
        error = (self.rebuild(vector) - vector).square().sum(-1)
        return Surprise(bonus=error, loss=error.mean(), metrics={"rebuild_loss": error.mean()})
