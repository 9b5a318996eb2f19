"""The intrinsic curiosity module (Pathak et al., 2017).

    bonus = eta * |forward(phi(o), a) - phi(o')|^2 / 2
    loss  = (1 - beta) * inverse + beta * forward

The inverse loss, for predicting a from phi(o) and phi(o'), keeps in phi only what actions affect.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ding_marl.config import option
from ding_marl.model.layers import MLP, ActivationName, Embedding, Encoder
from ding_marl.model.options import Sizes
from ding_marl.model.shapes import InputShape, OutputShape
from ding_marl.registry import REWARD_MODEL_REGISTRY
from ding_marl.reward_model.base import CuriosityOptions, Surprise
from ding_marl.rl import masked_mean
from ding_marl.rl.distributions import one_hot


class ICMOptions(CuriosityOptions):
    eta: float = option(1.0, "Scales the bonus, as `weight` does.", gt=0)
    beta: float = option(0.2, "The forward loss's share of the loss.", ge=0, le=1)
    detach_features: bool = option(False, "Train the features by the inverse loss alone.")
    inverse_hidden_size_list: Sizes = option([128], "Hidden layers of the inverse network.")
    inverse_activation: ActivationName = option("relu", "Their activation.")
    forward_hidden_size_list: Sizes = option([128], "Hidden layers of the forward network.")
    forward_activation: ActivationName = option("relu", "Their activation.")


@REWARD_MODEL_REGISTRY.register("icm")
class ICM(nn.Module):
    Options = ICMOptions

    def __init__(self, inputs: InputShape, actions: Sequence[OutputShape], options: ICMOptions) -> None:
        super().__init__()
        self.options, self.actions = options, actions
        self.sizes = [sum(shape.branches) + shape.continuous for shape in actions]
        width = options.feature_dim
        encoder = Encoder(inputs, options.feature_hidden_size_list, options.feature_activation)
        self.features = Embedding(encoder, MLP([encoder.output_size], width))
        self.inverse = MLP(
            [2 * width, *options.inverse_hidden_size_list], sum(self.sizes), options.inverse_activation
        )
        self.dynamics = MLP(
            [width + sum(self.sizes), *options.forward_hidden_size_list], width, options.forward_activation
        )
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)  # type: ignore[arg-type]

    def forward(
        self, obs: list[Tensor], actions: list[Tensor], acted: Tensor, next_obs: list[Tensor]
    ) -> Surprise:
        """`actions` has [R, K] for each agent that can move `obs`; `acted` [R, agents] says which did."""
        options = self.options
        now, after = self.features(obs), self.features(next_obs)
        taken = [
            one_hot(action, shape.branches) * acted[:, i, None]
            for i, (action, shape) in enumerate(zip(actions, self.actions))
        ]
        start, goal = (now.detach(), after.detach()) if options.detach_features else (now, after)
        error = 0.5 * (self.dynamics(torch.cat([start, *taken], -1)) - goal).square().sum(-1)
        if not torch.is_grad_enabled():  # only the bonus is wanted
            return Surprise(options.eta * error, error.mean(), {})

        losses, hits = [], []
        for guess, action, shape, did in zip(
            self.inverse(torch.cat([now, after], -1)).split(self.sizes, -1), actions, self.actions, acted.T
        ):
            *branches, mean = guess.split([*shape.branches, shape.continuous], -1)
            for branch, logits in enumerate(branches):
                chosen = action[:, branch].long()
                losses.append(masked_mean(nn.functional.cross_entropy(logits, chosen, reduction="none"), did))
                hits.append(masked_mean((logits.argmax(-1) == chosen).float(), did))
            if shape.continuous:
                losses.append(
                    masked_mean(0.5 * (mean - action[:, len(branches) :].clamp(-1, 1)).square().sum(-1), did)
                )
        inverse_loss, forward_loss = torch.stack(losses).mean(), error.mean()
        metrics = {"inverse_loss": inverse_loss, "forward_loss": forward_loss}
        if hits:
            metrics["inverse_accuracy"] = torch.stack(hits).mean()
        return Surprise(
            options.eta * error, (1 - options.beta) * inverse_loss + options.beta * forward_loss, metrics
        )
