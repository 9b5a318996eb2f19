"""MAQAC: an actor on each agent's observation, and the team's critics of the state and the joint action."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from ding_marl.config import option
from ding_marl.model.layers import MLP, Activation, Encoder, Network, RNNLayer, make_activation
from ding_marl.model.options import ModelOptions, Sizes
from ding_marl.model.role import Role
from ding_marl.model.shapes import InputShape, OutputShape
from ding_marl.model.team import AgentNetworks, AgentSlice, TeamInput, TeamNetwork
from ding_marl.model.utilities import CriticsWithUtilities
from ding_marl.registry import MODEL_REGISTRY
from ding_marl.rl.distributions import LOG_SIGMA_BOUNDS
from ding_marl.rl.normalizers import ValueNormalizer


class MAQACOptions(ModelOptions):
    roles = ("squashed", "joint_action", "local")
    actor_keys = ("hidden_size_list", "agent_id")

    use_lstm: bool = option(False, "Give actors and critics a recurrent layer, so that they can remember.")
    hidden_size_list: Sizes = option(
        [64, 64], "Widths of an actor's hidden layers; the recurrent layer has the last.", min_length=1
    )
    critic_encoder_hidden_size_list: Sizes = option(
        [64], "Widths of a critic's layers before the actions join the state. May be empty."
    )
    critic_head_hidden_size: int = option(64, "Width of a critic's layers after the actions join.", ge=1)
    critic_head_layer_num: int = option(
        1,
        "Layers of a critic after the actions join. With discrete actions, each past the first "
        "runs for every choice.",
        ge=1,
    )
    critic_utilities: bool = option(
        False,
        "Add to the critics a value for each agent's discrete choice, from a network that is shaped as its "
        "actor and sees what that sees.",
    )
    twin_critic: bool | None = option(
        None, "Learn two critics, and trust the lower. Default: for all but `maddpg`."
    )

    @model_validator(mode="after")
    def _a_width_to_remember_in(self) -> Self:
        if self.use_lstm and not self.critic_encoder_hidden_size_list:
            raise ValueError(
                "A critic's recurrent layer takes its width from critic_encoder_hidden_size_list, which is "
                "empty. Give it a layer"
            )
        return self

    def build(self, role: Role) -> nn.Module:
        if role.kind == "joint_action":
            return self._joint_critics(role)
        slices = role.slices(self.agent_id)
        if role.is_critic:
            return AgentNetworks([self._local_critic(role.shapes(served)[0]) for served in slices], slices)
        return AgentNetworks(
            [MAQACActor(*role.shapes(served), **self.arguments()) for served in slices], slices
        )

    def _joint_critics(self, role: Role) -> nn.Module:
        critics = JointCritics(role.state, role.action_size, role.count, self, role.value_norm)
        if not self.critic_utilities:
            return critics
        if not any(group.action.branches for group in role.spec.groups):
            self.refuse_unused("no agent has discrete actions", "critic_utilities")
        utilities: Any = self.build(dataclasses.replace(role, kind="squashed"))
        return CriticsWithUtilities(critics, utilities, role.spec.groups)

    def _local_critic(self, inputs: InputShape) -> Network:
        """Any action joins at the first layer."""
        sizes = [
            *self.critic_encoder_hidden_size_list,
            *[self.critic_head_hidden_size] * self.critic_head_layer_num,
        ]
        return Network(Encoder(inputs, sizes, self.activation, self.norm_type), None, MLP(sizes[-1:], 1))

    def arguments(self) -> dict[str, Any]:
        """The actor's."""
        return {key: value for key, value in super().arguments().items() if "critic" not in key}


@MODEL_REGISTRY.register("maqac")
class MAQACActor(Network):
    """An observation to a logit for each choice, then the means and log deviations before tanh."""

    Options = MAQACOptions

    def __init__(
        self,
        inputs: InputShape,
        outputs: OutputShape,
        hidden_size_list: Sequence[int],
        use_lstm: bool,
        lstm_type: str,
        res_link: bool,
        activation: Activation,
        norm_type: str | None,
    ) -> None:
        width = hidden_size_list[-1]
        super().__init__(
            Encoder(inputs, hidden_size_list, activation, norm_type),
            RNNLayer(lstm_type, width, width, res_link) if use_lstm else None,
            MLP([width], sum(outputs.branches) + 2 * outputs.continuous),
        )
        for parameter in self.head.parameters():  # so that every action starts about equally likely
            parameter.data.mul_(0.01)


class Squashed(TeamNetwork):
    """A team's actors as they act: with each mean passed through tanh, and so the greedy action."""

    def __init__(self, actors: TeamNetwork, outputs: Sequence[OutputShape]) -> None:
        super().__init__()
        self.actors, self.hidden_size = actors, actors.hidden_size
        self._sizes = [[sum(shape.branches), shape.continuous, shape.continuous] for shape in outputs]

    def forward(self, inputs: TeamInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None]:
        outputs, states = self.actors(inputs, hidden)
        return self.squash(outputs), states

    def squash(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        squashed = []
        for output, (choices, continuous, _) in zip(outputs, self._sizes):
            if continuous:
                mean, log_sigma = output[..., choices:].chunk(2, -1)
                scores = [output[..., :choices]] if choices else []
                output = torch.cat([*scores, mean.tanh(), log_sigma.clamp(*LOG_SIGMA_BOUNDS)], -1)
            squashed.append(output)
        return squashed


class JointCritics(nn.Module):
    """K critics Q(s, a) = head(encoder(s) + W a), in the units of `scale`.

    The joint action `a` [A] is every agent's one-hot choices and continuous values, and zeros for those
    that do not act. Since it enters as a sum, trying another action runs only the head again.
    """

    def __init__(
        self, state: InputShape, action_size: int, count: int, options: MAQACOptions, normalize: bool
    ) -> None:
        super().__init__()
        sizes, width = options.critic_encoder_hidden_size_list, options.critic_head_hidden_size
        style = options.activation, options.norm_type

        def encoder() -> Network:
            first = Encoder(state, sizes, *style)
            rnn = (
                RNNLayer(options.lstm_type, sizes[-1], sizes[-1], options.res_link)
                if options.use_lstm
                else None
            )
            return Network(first, rnn, MLP([first.output_size], width))

        slices = [AgentSlice(0, slice(k, k + 1), slice(k, k + 1)) for k in range(count)]
        self.encoders = AgentNetworks([encoder() for _ in slices], slices)
        self.hidden_size = self.encoders.hidden_size
        self.action_weight = nn.Parameter(
            torch.empty(count, action_size, width).uniform_(-1, 1) / action_size**0.5
        )
        norm = [nn.LayerNorm(width, elementwise_affine=False)] if options.norm_type else []
        self.activation = nn.Sequential(*norm, make_activation(options.activation))
        self.heads: Any = nn.ModuleList(
            MLP([width] * options.critic_head_layer_num, 1, *style) for _ in slices
        )
        self.scale = ValueNormalizer(1, 0.99, normalize)
        self.fused: Callable[[Tensor, Tensor], Tensor | None] | None = None

    def encode(self, state: Sequence[Tensor], team: TeamInput) -> Tensor:
        """[T, B, K, W] from the state's parts [T, B, 1, ...], with any memory empty at the first row."""
        shape = (*state[0].shape[:2], len(self.heads))
        parts = [part.expand(*shape, *part.shape[3:]) for part in state]
        inputs = TeamInput([parts], parts[0].new_ones(shape, dtype=torch.bool), None, None)
        return self.encoders(inputs, parts[0].new_zeros(*shape[1:], self.encoders.hidden_size))[0][0]

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """[K, R] from the first K encoders' `features` [K, R, W] and the joint `action` [R, A]."""
        if self.fused is not None and (value := self.fused(features, action)) is not None:
            return value
        return self._finish(self._add(features, action))

    @torch.no_grad()
    def each_choice(self, features: Tensor, action: Tensor, branches: Sequence[slice]) -> list[Tensor]:
        """For each branch, as its columns of `action`, the values [K, choices, R] of changing it alone."""
        summed = self._add(features, action)
        return [
            self._finish(self._add(summed, -action[:, own], own)[:, None] + self.action_weight[:, own, None])
            for own in branches
        ]

    def _add(self, features: Tensor, action: Tensor, columns: slice = slice(None)) -> Tensor:
        count = len(features)
        return torch.baddbmm(features, action.expand(count, -1, -1), self.action_weight[:count, columns])

    def _finish(self, summed: Tensor) -> Tensor:
        # A lone linear layer is less work than a call into the kernels.
        heads = [head if len(head) > 1 else head.plain for head in self.heads]
        return torch.stack([head(each) for head, each in zip(heads, self.activation(summed))])[..., 0]
