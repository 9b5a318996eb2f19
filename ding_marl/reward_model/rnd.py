"""Random network distillation (Burda et al., 2019).

    bonus = loss = |predictor(o') - target(o')|^2 / 2

The target is a fixed random network, so the error is small only for observations that were trained on.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from ding_marl.model.layers import MLP, Embedding, Encoder, initialize_orthogonally
from ding_marl.model.shapes import InputShape, OutputShape
from ding_marl.registry import REWARD_MODEL_REGISTRY
from ding_marl.reward_model.base import CuriosityOptions, Surprise


@REWARD_MODEL_REGISTRY.register("rnd")
class RND(nn.Module):
    Options = CuriosityOptions

    def __init__(self, inputs: InputShape, actions: Sequence[OutputShape], options: CuriosityOptions) -> None:
        super().__init__()

        def network() -> nn.Module:
            encoder = Encoder(inputs, options.feature_hidden_size_list, options.feature_activation)
            head = MLP([encoder.output_size], options.feature_dim)
            initialize_orthogonally(built := Embedding(encoder, head), head[0], 1.0)
            return built

        self.predictor, self.target = network(), network().requires_grad_(False)

    def forward(
        self, obs: list[Tensor], actions: list[Tensor], acted: Tensor, next_obs: list[Tensor]
    ) -> Surprise:
        error = 0.5 * (self.predictor(next_obs) - self.target(next_obs)).square().sum(-1)
        return Surprise(error, error.mean(), {"forward_loss": error.mean()})
