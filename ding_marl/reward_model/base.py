"""What every reward model has in common.

A reward model is a module built as `Model(inputs, actions, options)`, from the shape of what it
watches and the shapes of the actions that move it. Called on R transitions, as
`model(obs, actions, acted, next_obs)`, it returns a Surprise.
"""

from typing import Literal, NamedTuple, Self

from pydantic import model_validator
from torch import Tensor

from ding_marl.config import Component, option
from ding_marl.model.layers import ActivationName
from ding_marl.model.options import Sizes


class Surprise(NamedTuple):
    bonus: Tensor  # [R]
    loss: Tensor
    metrics: dict[str, Tensor]


class CuriosityOptions(Component):
    scope: Literal["agent", "team"] = option(
        "agent",
        "Each agent is curious about its own observation, or the team about the global state and joint "
        "action.",
    )
    weight: float = option(0.01, "What the bonus is multiplied by before it joins the reward.", ge=0)
    weight_end: float = option(0.0, "The weight after `decay` steps.", ge=0)
    decay: int | None = option(
        None, "Steps over which the weight moves to `weight_end`. Default: it stays.", ge=1
    )
    normalize: bool = option(
        True, "Divide the bonus by its running root mean square, so that `weight` is its usual size."
    )
    obs_norm: bool = option(True, "Standardise what the model watches.")
    learning_rate: float = option(1e-3, "Of the model's own Adam.", gt=0)
    batch_size: int = option(256, "Transitions in a gradient step. Each rollout is passed over once.", ge=1)
    feature_dim: int = option(64, "The number of features.", ge=1)
    feature_hidden_size_list: Sizes = option([128], "Hidden layers of the feature network.")
    feature_activation: ActivationName = option("relu", "Their activation.")

    @model_validator(mode="after")
    def _no_unused(self) -> Self:
        if self.decay is None:
            self.refuse_unused("decay is not set", "weight_end")
        return self

    def weight_at(self, env_step: int) -> float:
        progress = 0.0 if self.decay is None else min(env_step / self.decay, 1.0)
        return self.weight + progress * (self.weight_end - self.weight)
