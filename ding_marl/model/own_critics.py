"""A user's module or TeamNetwork, in the forms in which policies call their critics."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_marl.data import tree
from ding_marl.model.coma import COMAInput, CounterfactualCritic
from ding_marl.model.role import Role
from ding_marl.model.shapes import InputShape
from ding_marl.model.team import CriticInput, TeamInput, TeamNetwork, joint_action, mean_over_acting
from ding_marl.rl.distributions import join
from ding_marl.rl.normalizers import ValueNormalizer


class TeamCritic(TeamNetwork):
    """Gives values [T, B, width, 1]: each agent's own or, with a width of 1, their mean."""

    def __init__(self, network: TeamNetwork, width: int) -> None:
        super().__init__()
        self.network, self.width, self.hidden_size = network, width, network.hidden_size

    def forward(self, inputs: TeamInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None]:
        outputs, states = self.network(inputs, hidden)
        values = join(outputs, 2)[..., 0].expand_as(inputs.acts)
        return [(mean_over_acting(values, inputs.acts) if self.width == 1 else values)[..., None]], states


class JointQ(nn.Module):
    """Q(s, a). What it reads beside the action is packed in one row, which can be picked and repeated."""

    def __init__(self, network: Any, role: Role) -> None:
        """`network` is a TeamCritic, or a plain module as a Network."""
        super().__init__()
        self.network, self._reads_team = network, isinstance(network, TeamCritic)
        groups = [(group.size, InputShape.of(group.observation.parts)) for group in role.spec.groups]
        state, *obs = [
            [torch.Size((size, *part)) for part in ((shape.vector,), *shape.images)]
            for size, shape in [(1, role.state), *groups]
        ]
        self._layout = [len(state), *map(len, obs)]
        self._shapes = (
            [*state, *(s for group in obs for s in group), (role.spec.agent_num,)]
            if self._reads_team
            else state
        )

    def pack(self, state: Sequence[Tensor], obs: list[list[Tensor]], acts: Tensor) -> Tensor:
        """[T, B, W]"""
        parts = tree.arrays((state, obs, acts.float())) if self._reads_team else state
        return torch.cat([part.flatten(2) for part in parts], -1)

    def forward(self, packed: Tensor, action: Tensor) -> Tensor:
        """[...] from `packed` [..., W] and the joint `action` [..., A], which broadcast together."""
        leading = torch.broadcast_shapes(packed.shape[:-1], action.shape[:-1])
        packed, action = (
            each.expand(*leading, -1).reshape(1, -1, each.shape[-1]) for each in (packed, action)
        )
        pieces = packed.split([math.prod(shape) for shape in self._shapes], -1)
        parts = iter(piece.unflatten(-1, shape) for piece, shape in zip(pieces, self._shapes))
        state = [next(parts) for _ in range(self._layout[0])]
        if not self._reads_team:
            return self.network([torch.cat([state[0], action[:, :, None]], -1), *state[1:]], None)[0].view(
                leading
            )
        obs = [[next(parts) for _ in range(count)] for count in self._layout[1:]]
        acts = next(parts).bool()
        inputs = CriticInput(obs, acts, None, None, state, action)
        return self.network(inputs, packed.new_zeros(*acts.shape[1:], 0))[0][0].view(leading)


class OwnJointCritics(nn.Module):
    """Has the methods of `JointCritics`."""

    hidden_size = 0

    def __init__(self, critics: Sequence[JointQ], normalize: bool) -> None:
        super().__init__()
        self.critics, self.scale = nn.ModuleList(critics), ValueNormalizer(1, 0.99, normalize)

    def encode(self, state: Sequence[Tensor], team: TeamInput) -> Tensor:
        packed = self.critics[0].pack(state, team.obs, team.acts)  # type: ignore[operator]
        return packed[:, :, None].expand(-1, -1, len(self.critics), -1)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return torch.stack([critic(packed, action) for critic, packed in zip(self.critics, features)])

    @torch.no_grad()
    def each_choice(self, features: Tensor, action: Tensor, branches: Sequence[slice]) -> list[Tensor]:
        return [self(features, _alternatives(action, columns)) for columns in branches]


class OwnCounterfactualCritic(CounterfactualCritic):
    """Runs a critic of the joint action once for every choice of every agent."""

    def __init__(self, critic: JointQ, role: Role) -> None:
        super().__init__(role.spec, role.value_norm)
        self.critic = critic

    def forward(self, inputs: COMAInput) -> list[Tensor]:
        packed, joint = self._read(inputs)
        return [
            torch.stack(
                [self.critic(packed, _alternatives(joint, own)) for own in self.columns(branch)]
            ).permute(2, 3, 0, 1)
            for branch in self.branches
        ]

    def taken(self, inputs: COMAInput) -> Tensor:
        return self.per_decision(self.critic(*self._read(inputs))[..., None].expand_as(inputs.acts))

    def _read(self, inputs: COMAInput) -> tuple[Tensor, Tensor]:
        packed = self.critic.pack(inputs.state, inputs.obs, inputs.acts)
        return packed, joint_action(self._groups, inputs.action, inputs.acts)


def _alternatives(action: Tensor, columns: slice) -> Tensor:
    """[choices, ..., A] the joint `action` [..., A] with each choice in turn in the one-hot `columns`."""
    choices = columns.stop - columns.start
    tried = action.expand(choices, *action.shape).clone()
    tried[..., columns] = torch.eye(choices, device=action.device).view(
        choices, *[1] * (action.ndim - 1), choices
    )
    return tried
