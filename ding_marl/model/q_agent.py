"""The Q family's agent network."""

from collections.abc import Sequence

from ding_marl.config import option
from ding_marl.model.layers import MLP, Activation, Encoder, Network, RNNLayer
from ding_marl.model.options import ModelOptions, Sizes
from ding_marl.model.role import Role
from ding_marl.model.shapes import InputShape, OutputShape
from ding_marl.model.team import AgentNetworks
from ding_marl.registry import MODEL_REGISTRY


class QAgentOptions(ModelOptions):
    roles = ("q", "categorical")

    hidden_size_list: Sizes = option(
        [64, 64], "Widths of the hidden layers; the recurrent layer has the last.", min_length=1
    )

    def build(self, role: Role) -> AgentNetworks:
        slices = role.slices(self.agent_id)
        return AgentNetworks([QAgent(*role.shapes(served), **self.arguments()) for served in slices], slices)


@MODEL_REGISTRY.register("q_agent")
class QAgent(Network):
    """An observation to a Q value for each choice of each action branch."""

    Options = QAgentOptions

    def __init__(
        self,
        inputs: InputShape,
        outputs: OutputShape,
        hidden_size_list: Sequence[int] = (64, 64),
        use_lstm: bool = True,
        lstm_type: str = "gru",
        res_link: bool = True,
        activation: Activation = "relu",
        norm_type: str | None = None,
    ) -> None:
        width = hidden_size_list[-1]
        super().__init__(
            Encoder(inputs, hidden_size_list, activation, norm_type),
            RNNLayer(lstm_type, width, width, res_link) if use_lstm else None,
            MLP([width], sum(outputs.branches)),
        )
