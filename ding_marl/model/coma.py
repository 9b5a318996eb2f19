"""COMA's critic: the team's value for each choice of one agent, given what the others did."""

import itertools
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from ding_marl.config import option
from ding_marl.envs import EnvSpec
from ding_marl.model.layers import MLP, Encoder, initialize_orthogonally
from ding_marl.model.options import ModelOptions, Sizes
from ding_marl.model.q_agent import QAgentOptions
from ding_marl.model.role import Role
from ding_marl.model.shapes import InputShape
from ding_marl.model.team import joint_action, joint_action_size
from ding_marl.registry import MODEL_REGISTRY
from ding_marl.rl.distributions import join
from ding_marl.rl.normalizers import ValueNormalizer

# Q is a part common to all choices, plus this times a part for each. One choice usually moves the value far
# less than the state does, and the errors of fitting the state would otherwise drown the differences.
_DIFFERENCE_SCALE = 0.2
_LOCAL_SCALE = 0.05


class COMAModelOptions(ModelOptions):
    roles = ("categorical", "counterfactual")
    actor_keys = ("actor_hidden_size_list", "use_lstm", "lstm_type", "res_link", "agent_id")

    actor_hidden_size_list: Sizes = option(
        [64, 64], "Widths of an actor's hidden layers; the recurrent layer has the last.", min_length=1
    )
    critic_hidden_size_list: Sizes = option([64, 64], "Widths of the critic's hidden layers.", min_length=1)
    critic_local_hidden_size_list: Sizes = option(
        [],
        "Widths of a second network in the critic, which adds each choice's worth from the agent's own view. "
        "Empty: none.",
    )

    def build(self, role: Role) -> nn.Module:
        if role.is_critic:
            return COMACritic(role.spec, role.state, role.memory_size, self, role.value_norm)
        # An actor is a Q agent whose scores are read as logits.
        shared = {key: getattr(self, key) for key in ModelOptions.model_fields}
        return QAgentOptions.parse(
            shared | {"type": "q_agent", "hidden_size_list": self.actor_hidden_size_list}
        ).build(role)


class COMAInput(NamedTuple):
    """What the critic takes. The leading axes are [T, B]."""

    state: list[Tensor]  # its parts [..., 1, ...]
    obs: list[list[Tensor]]  # per group, normalised
    memory: Tensor  # [..., N, H] the actors' recurrent state before the step
    acts: Tensor  # [..., N]
    action: list[Tensor]


class Branch(NamedTuple):
    """One discrete branch of a group's actions. Each is a decision with a baseline of its own."""

    group: int
    span: slice  # of the team's agents
    column: slice  # of an action
    choices: slice  # of an output or a mask


class CounterfactualCritic(nn.Module):
    """Called on a COMAInput, it gives for each of `branches` [T, B, n, A]: the value, in the units of
    `scale`, had this choice alone been another.
    """

    def __init__(self, spec: EnvSpec, normalize: bool) -> None:
        super().__init__()
        self._groups, self._joint_size = spec.groups, joint_action_size(spec.groups)
        self.scale = ValueNormalizer(1, 0.9, normalize)
        self.branches = [
            Branch(number, group.span, slice(column, column + 1), slice(*edges))
            for number, group in enumerate(spec.groups)
            for column, edges in enumerate(
                itertools.pairwise(itertools.accumulate(group.action.branches, initial=0))
            )
        ]

    def taken(self, inputs: COMAInput) -> Tensor:
        """[T, B, D] the value of the joint action taken, as each branch of each agent has it."""
        return join(
            [
                values.gather(-1, inputs.action[branch.group][..., branch.column]).squeeze(-1)
                for branch, values in zip(self.branches, self(inputs))
            ],
            2,
        )

    def per_decision(self, flags: Tensor) -> Tensor:
        """[T, B, N] as [T, B, D], in the order of `taken`."""
        return join([flags[:, :, branch.span] for branch in self.branches], 2)

    def columns(self, branch: Branch) -> list[slice]:
        """Where each member's choices of `branch` are in the joint action."""
        group, first = self._groups[branch.group], joint_action_size(self._groups[: branch.group])
        starts = range(first, first + group.size * group.action.choices, group.action.choices)
        return [slice(start + branch.choices.start, start + branch.choices.stop) for start in starts]

    def _others(self, branch: Branch, device: torch.device) -> Tensor:
        """[n, J] 0 at each member's own choices of `branch` in the joint action, and 1 elsewhere."""
        others = torch.ones(self._groups[branch.group].size, self._joint_size)
        for row, own in zip(others, self.columns(branch)):
            row[own] = 0
        return others.to(device)


@MODEL_REGISTRY.register("coma")
class COMACritic(CounterfactualCritic):
    """Q(s, history of i, actions of the others, .), with an MLP for each branch."""

    Options = COMAModelOptions

    def __init__(
        self, spec: EnvSpec, state: InputShape, memory_size: int, options: COMAModelOptions, normalize: bool
    ) -> None:
        super().__init__(spec, normalize)
        self.encode_state = Encoder(state, activation=options.activation)
        self.encode_obs = nn.ModuleList(
            Encoder(
                InputShape.of(group.observation.parts, group.entities).read_like(state).without_actions(),
                activation=options.activation,
            )
            for group in spec.groups
        )
        self.heads, self.local_heads = nn.ModuleList(), nn.ModuleList()
        for branch in self.branches:
            encoder = cast(Encoder, self.encode_obs[branch.group])
            choices = branch.choices.stop - branch.choices.start
            own = encoder.output_size + memory_size + spec.groups[branch.group].size + 1
            sizes = [self.encode_state.output_size + own + self._joint_size, *options.critic_hidden_size_list]
            self.heads.append(_head(sizes, 1 + choices, options))
            if local := options.critic_local_hidden_size_list:
                self.local_heads.append(_head([own, *local], choices, options))

    def forward(self, inputs: COMAInput) -> list[Tensor]:
        state, acts = self.encode_state.features(inputs.state), inputs.acts
        joint = joint_action(self._groups, inputs.action, acts)[:, :, None]
        obs = [encoder.features(parts) for encoder, parts in zip(self.encode_obs, inputs.obs)]  # type: ignore[operator]
        values = []
        for number, (branch, head) in enumerate(zip(self.branches, self.heads)):
            own = obs[branch.group]
            view = _side_by_side(
                own.shape[:3],
                own,
                inputs.memory[:, :, branch.span],
                torch.eye(own.shape[2], device=own.device),
                acts[:, :, branch.span, None].float(),
            )
            output = head(_side_by_side(own.shape[:3], state, view, joint * self._others(branch, own.device)))
            value = torch.add(output[..., :1], output[..., 1:], alpha=_DIFFERENCE_SCALE)
            if self.local_heads:
                value = torch.add(value, self.local_heads[number](view), alpha=_LOCAL_SCALE)
            values.append(value)
        return values


def _head(sizes: list[int], outputs: int, options: COMAModelOptions) -> MLP:
    head = MLP(sizes, outputs, options.activation, options.norm_type)
    initialize_orthogonally(head, list(head)[-1], 0.01)  # no choice starts with an advantage
    return head


def _side_by_side(leading: torch.Size, *parts: Tensor) -> Tensor:
    """Joined on the last axis, with the others broadcast to `leading`."""
    return torch.cat([part.expand(*leading, -1) for part in parts], -1)
