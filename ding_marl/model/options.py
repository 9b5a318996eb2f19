"""The base of the built-in models' sections. Each builds its model for any role that it serves."""

from typing import Any, ClassVar, Literal, Self

from pydantic import PositiveInt, model_validator
from torch import nn

from ding_marl.config import Component, option
from ding_marl.model.layers import ActivationName, NormName
from ding_marl.model.role import Role

Sizes = list[PositiveInt]
CHECKED = ("agent_num", "agent_obs_shape", "obs_shape", "global_obs_shape", "action_shape", "action_space")
_CHECKED = "Never needed; if given, it is checked against the environment."


class ModelOptions(Component):
    roles: ClassVar[tuple[str, ...]]  # the kinds of Role that it serves
    actor_keys: ClassVar[tuple[str, ...]] = ()  # those that no critic reads

    use_lstm: bool = option(True, "Give the networks a recurrent layer, so that they can remember.")
    lstm_type: Literal["gru", "lstm"] = option("gru", "The kind of recurrent layer.")
    res_link: bool = option(True, "Add the recurrent layer's input to its output.")
    activation: ActivationName = option("relu", "The activation of hidden layers.")
    norm_type: NormName = option(None, "`LN` for layer normalisation in hidden layers.")
    agent_id: bool = option(True, "Tell a shared network which agent it is serving.")
    communication: Literal["attention"] | None = option(
        None, "`attention`: before they choose, agents hear each other's messages."
    )
    neighbours: str | dict[str | int, list[str | int]] | None = option(
        None,
        "Whom each agent hears: a list for each, or a set of entities that lists the team. Default: all.",
    )
    agent_num: Any = option(None, _CHECKED)
    agent_obs_shape: Any = option(None, _CHECKED)
    obs_shape: Any = option(None, _CHECKED)
    global_obs_shape: Any = option(None, _CHECKED)
    action_shape: Any = option(None, _CHECKED)
    action_space: Any = option(None, _CHECKED)

    @model_validator(mode="after")
    def _no_unused(self) -> Self:
        if not self.use_lstm:
            self.refuse_unused("use_lstm is false", "lstm_type", "res_link")
        if self.communication is None:
            self.refuse_unused("communication is not set", "neighbours")
        return self

    def build(self, role: Role) -> nn.Module:
        raise NotImplementedError

    def whole(self, actor: Any, critic: Any, roles: tuple[Role, Role]) -> nn.Module:
        """The model as its users know it, when this section has built both halves."""
        return actor

    def arguments(self) -> dict[str, Any]:
        of_team = ("agent_id", "communication", "neighbours")
        return {key: value for key, value in super().arguments().items() if key not in (*CHECKED, *of_team)}
